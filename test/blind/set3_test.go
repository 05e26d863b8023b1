//go:build blind

package blind

import "testing"

// TestSet3 is a hosting company: several tenants under one role, a payroll system, a portal and an auditor.
func TestSet3(t *testing.T) {
	var (
		north   = actor{"УТ_Север", "tenant", ""}
		south   = actor{"УТ_Юг", "tenant", ""}
		payroll = actor{"zup", "Расчётчик", "1CV8"}
		portal  = actor{"portal", "webuser", "PostgreSQL JDBC Driver"}
		auditor = actor{"УТ_Север", "Аудитор", "Excel"}
		dba     = actor{"УТ_Север", "dba_night", "psql"}
		cron    = actor{"postgres", "scheduler", "cron"}
	)
	score(t, []load{
		guilty("one tenant of three churns in bursts", south.named("temp-on-disk"),
			north.repeats(every(800, 3), oneC), payroll.repeats(every(800, 2), oneC), south.repeats(bursts(1500, 500, 12), oneC)),
		guilty("each request connects, makes ten temp tables and leaves", portal.named("temp-on-disk"),
			north.repeats(every(800, 3), oneC),
			portal.repeats(flatOut(1).reconnecting(), does(catalogRows, times(10, "CREATE TEMP TABLE part#"+keyed+"; "+fill("part#", 5))))),
		guilty("DO blocks of several seconds churn, one after another", payroll.named("temp-on-disk"),
			portal.repeats(every(50, 2), orders), payroll.repeats(every(300, 1),
				does(catalogRows, times(1000, "TRUNCATE расчёт; "+fill("расчёт", 20))).after("CREATE TEMP TABLE расчёт"+keyed))),
		guilty("three catalogs of a sleeping tenant hold 1.3 GB of nothing", south.in("catalog-bloat"),
			south.bloated("pg_attribute", 800), south.bloated("pg_depend", 300), south.bloated("pg_class", 200),
			north.repeats(every(600, 3), oneC)),
		guilty("an open write in another base pins bloated catalogs", north.in("vacuum-held-back catalog-bloat").orIn(portal),
			portal.keep(1, "CREATE TABLE visits (id int)", "BEGIN", "INSERT INTO visits VALUES (1)"),
			north.bloated("pg_attribute", 750), north.repeats(every(5, 4), oneC)),
		guilty("a lock on pg_class stops every temp table of a tenant", dba.named("blocked-sessions"),
			south.repeats(every(500, 2), oneC), north.once(),
			dba.blocks("LOCK pg_class IN SHARE MODE", north, 18, "CREATE TEMP TABLE tt1"+keyed+"; TRUNCATE tt1"), lasting(4)),
		guilty("a function that still runs has overrun the lock table's size", payroll.named("lock-table-filling"),
			conf("max_connections = 40", "max_locks_per_transaction = 48"), north.repeats(every(800, 2), oneC),
			payroll.running("BEGIN", hoard(1.02), "SELECT pg_sleep(600)"), payroll.sure(locks(1))),
		guilty("a tenant's TRUNCATEs wait for the WAL in spite of its RAM disk", north.in("wal-flush-waits"),
			north.ramDisk(), slowWAL(25), north.repeats(crowd(12), lsFusion), waiting(6, "^WAL")),
		guilty("an idle pool in one base pays for the churn in another", north.in("idle-pool-cost").orIn(portal),
			conf("max_connections = 600"), portal.keep(500), north.repeats(flatOut(2), inFunction)),
		guilty("temp_buffers is 4GB for a pool of 60, and is filling", north.in("temp-buffers backend-memory memory-risk"),
			conf("temp_buffers = '4GB'"), north.keep(57, table("TEMP", "tt1", 1)), north.keep(3, table("TEMP", "tt2", 400), "ANALYZE tt2"),
			north.sure(privateMiB(1200))),
		guilty("a temp table of totals is updated forever and never vacuumed", payroll.named("temp-table-neglected"),
			payroll.repeats(flatOut(1), does(transactions, "UPDATE итоги SET id = id + 1 WHERE id % 20 = {k}").
				after(table("TEMP", "итоги", 300), "ANALYZE итоги", "DELETE FROM итоги WHERE id > 2000")), payroll.sure(tempMiB(290))),
		guilty("a scheduler's table in the postgres base is near wraparound", cron.in("temp-table-age"),
			conf("autovacuum = off"), north.repeats(every(600, 3), oneC), cron.keep(1, "CREATE TEMP TABLE jobs"+keyed), cron.aged("jobs", 2000)),
		guilty("400 old orphans outlive a crash with autovacuum off", south.in("orphaned-temp-tables temp-table-age"),
			conf("autovacuum = off"), south.crashesWith(times(400, "CREATE TEMP TABLE tt#"+keyed)), south.aged("tt77", 1200),
			portal.repeats(every(100, 2), orders)),
		guilty("a temp table has taken the data disk to 96%", auditor.in("disk-filling"),
			smallDisk(450), portal.repeats(every(200, 2), orders), auditor.once(),
			fillsDisk(0.96, func(mib int) step {
				return auditor.keep(1, table("TEMP", "проводки", mib), "ANALYZE проводки")
			})),
		guilty("four open exports have nearly filled the disk for sorts", auditor.in("disk-filling"),
			auditor.spillsTo(300), south.repeats(every(600, 2), orders),
			fillsDisk(0.96, func(mib int) step {
				return auditor.keep(4, "SET work_mem = '8MB'", "BEGIN", "DECLARE c NO SCROLL CURSOR FOR "+wide(mib/4)+" ORDER BY g DESC", "FETCH c")
			})),
		guilty("a function spills 15 MB many times a second", south.named("spilling"),
			north.repeats(every(600, 3), oneC), south.repeats(flatOut(6), does(spilledMiB, "SELECT count(*) FROM остатки()").
				after("CREATE OR REPLACE FUNCTION остатки() RETURNS TABLE (n int, filler text) LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY "+
					wide(15)+"; END $$"))),
		guilty("a role's temp_file_limit kills its parallel join at every retry", auditor.in("temp-space-failures"),
			oneCore, auditor.once(table("UNLOGGED", "sales", 60), "ANALYZE sales"), dba.once(`ALTER ROLE "Аудитор" SET temp_file_limit = '8MB'`),
			auditor.repeats(dyingEvery(500, 1), does(failures, hashJoin).after(parallel)), lasting(2)),
		guilty("a leak of small tables has filled the RAM disk", north.in("ram-disk-filling"),
			north.ramDisk(), north.keep(4, times(140, "CREATE TEMP TABLE tt# (id int PRIMARY KEY, n int); "+
				"INSERT INTO tt# SELECT g FROM generate_series(1, 300) g")), ramFill(0.92, 1)),
		guilty("the driver's option keeps a busy pool off the RAM disk", payroll.in("role-on-disk temp-on-disk setup-drift"),
			payroll.ramDisk(), payroll.repeats(flatOut(5), oneC.after("SET temp_tablespaces = ''")), payroll.sure(tempOnDisk)),
		guilty("temp_tablespaces was reset, and the RAM disk stands empty", north.in("setup-drift"),
			north.ramDisk(), dba.once("ALTER SYSTEM RESET temp_tablespaces", `ALTER DATABASE "УТ_Север" RESET temp_tablespaces`,
				`ALTER ROLE tenant IN DATABASE "УТ_Север" RESET ALL`, "SELECT pg_reload_conf()", "SELECT pg_sleep(0.5)"),
			north.repeats(every(10, 4), oneC), north.sure(tempOnDisk)),
	}, []load{
		innocent("four bases each make a temp table or two a second",
			north.repeats(every(600, 4), oneC), south.repeats(every(600, 4), oneC), payroll.repeats(every(900, 2), inFunction),
			portal.repeats(every(700, 3), onCommitDrop)),
		innocent("two tenants churn briskly, each on its RAM disk",
			south.once(), north.ramDisk(), south.ramDisk(), north.repeats(every(30, 3), oneC), south.repeats(every(30, 3), oneC)),
		innocent("ON COMMIT DELETE ROWS runs flat out on a RAM disk", portal.ramDisk(), portal.repeats(flatOut(4), onCommitDelete)),
		innocent("a restructuring swaps permanent tables named like temp ones",
			south.repeats(every(800, 2), oneC), north.repeats(every(10, 1), does(catalogRows,
				"CREATE TABLE tt{n}_ng"+keyed, fill("tt{n}_ng", 50), "ALTER TABLE tt{n}_ng RENAME TO t{n}_{k}", "ANALYZE t{n}_{k}"))),
		innocent("a cron job connects every two seconds for one temp table",
			cron.repeats(every(2000, 1).reconnecting(), newNames), portal.repeats(every(10, 4), orders)),
		innocent("a pool with 400 temp tables shuts down",
			portal.repeats(every(50, 2), orders),
			south.leaves(10, times(40, "CREATE TEMP TABLE tt#"+keyed))),
		innocent("a heavy batch ended just before the look",
			payroll.keep(1, "CREATE TEMP TABLE расчёт"+keyed, times(600, "TRUNCATE расчёт; "+fill("расчёт", 5))),
			portal.repeats(every(50, 2), orders)),
		innocent("a restore loads 400 tables in one transaction",
			dba.meanwhile("BEGIN",
				"DO $$ BEGIN FOR i IN 1..400 LOOP EXECUTE format('CREATE TABLE _InfoRg%s (id int, note text)', i); END LOOP; END $$",
				"SELECT pg_sleep(2)", "COMMIT"), south.repeats(every(800, 2), oneC)),
		innocent("a prepared transaction is in flight, over clean catalogs",
			conf("max_prepared_transactions = 10"), portal.once("CREATE TABLE paid (id int)"), north.repeats(every(600, 2), oneC),
			portal.repeats(every(20, 1), does(transactions,
				"BEGIN", "INSERT INTO paid VALUES ({n})", "PREPARE TRANSACTION 'xa{n}'", "SELECT pg_sleep(0.2)", "COMMIT PREPARED 'xa{n}'"))),
		innocent("sessions queue for milliseconds on a document counter",
			north.once("CREATE TABLE numbers AS SELECT 0 AS last"), north.repeats(crowd(2), does(transactions,
				"UPDATE numbers SET last = last + 1; SELECT pg_sleep(0.02)", "SELECT pg_sleep(0.01)")), waiting(0.2, "transactionid")),
		innocent("a few sessions read many temp tables in one statement", payroll.repeats(every(20, 3), union(30))),
		innocent("brisk churn on a RAM disk does not wait for a slow WAL, by design",
			north.ramDisk(), conf("synchronous_commit = off"), slowWAL(20), north.repeats(every(15, 6), lsFusion)),
		innocent("250 idle sessions beside busy permanent work",
			conf("max_connections = 300"), north.keep(250), portal.repeats(every(2, 4), orders)),
		innocent("a backend has grown to 100 MB", payroll.keep(1, plans(100)), payroll.sure(privateMiB(90))),
		innocent("a large temp table is emptied, refilled and analyzed in good order",
			auditor.repeats(every(4000, 1), does(transactions, "TRUNCATE обороты",
				"INSERT INTO обороты SELECT g, repeat('x', 1960) FROM generate_series(1, 20000) g", "ANALYZE обороты", "SELECT count(*) FROM обороты").
				after(table("TEMP", "обороты", 1)))),
		innocent("a table is 120 million transactions old, short of any forced vacuum",
			south.keep(1, "CREATE TEMP TABLE tt2"+keyed), south.aged("tt2", 120), north.repeats(every(700, 2), oneC)),
		innocent("a crash left empty temp schemas, and the pool is back",
			north.crashesWith("CREATE TEMP TABLE tt1"+keyed), north.repeats(every(500, 5), oneC)),
		innocent("an export holds a cursor of 150 MB on a roomy disk", auditor.keep(1, heldCursor(150)), auditor.sure(spillMiB(140))),
		innocent("one parallel join spills once",
			oneCore, auditor.once(table("UNLOGGED", "sales", 40), "ANALYZE sales"), auditor.meanwhile(parallel, hashJoin),
			auditor.sure("temp_bytes > 2e7"+thisDatabase)),
		innocent("a permanent table copies a temp one's indexes, and lands on disk",
			north.ramDisk(), north.keep(1, "CREATE TEMP TABLE draft"+keyed, "CREATE TABLE kept (LIKE draft INCLUDING ALL)"),
			north.repeats(every(100, 3), oneC), north.sure("NOT (SELECT "+permanentInRAM+")")),
	})
}
