//go:build blind

package blind

import "testing"

// TestSet1 is a trading company on 1C, with a shop and a reporting database beside it.
func TestSet1(t *testing.T) {
	var (
		trade   = actor{"торговля", "usr1cv8", ""}
		books   = actor{"бухгалтерия", "usr1cv8", ""}
		loader  = actor{"торговля", "обмен", "exchange"}
		dba     = actor{"торговля", "dba_oleg", "psql"}
		shop    = actor{"shop", "storefront", "php-fpm"}
		analyst = actor{"dwh", "metabase", "Metabase"}
	)
	score(t, []load{
		guilty("1C churns flat out beside a quiet base of the same role", trade.named("temp-on-disk"),
			books.repeats(every(1000, 3), oneC), trade.repeats(flatOut(8), oneC)),
		guilty("every commit truncates a temp table", shop.named("temp-on-disk"),
			trade.keep(5, "CREATE TEMP TABLE tt1"+keyed), shop.repeats(flatOut(4), onCommitDelete)),
		guilty("one endless DO block churns", loader.named("temp-on-disk"),
			shop.repeats(every(50, 2), orders), loader.sure(blockRuns),
			loader.running("CREATE TEMP TABLE batch"+keyed, endless(fill("batch", 20)+"; TRUNCATE batch"))),
		guilty("pg_attribute is 900 MB of nothing", books.in("catalog-bloat"),
			books.bloated("pg_attribute", 900), books.repeats(every(200, 3), oneC), trade.repeats(every(500, 2), oneC)),
		guilty("a dead logical slot pins bloated catalogs", trade.in("vacuum-held-back"),
			conf("wal_level = logical"), dba.once("SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')"),
			trade.bloated("pg_attribute", 700), trade.repeats(every(10, 3), oneC)),
		guilty("an open REINDEX of pg_type stops every CREATE TEMP", dba.named("blocked-sessions"),
			shop.repeats(every(50, 2), orders), dba.blocks("REINDEX TABLE pg_type", trade, 25, "CREATE TEMP TABLE tt1"+keyed), lasting(4)),
		guilty("month closing has nearly all lock slots", books.named("lock-table-filling"),
			conf("max_connections = 30"), shop.repeats(every(100, 2), orders), books.keep(1, "BEGIN", hoard(0.93)), books.sure(locks(0.9))),
		guilty("temp-table commits queue for a slow WAL disk", trade.in("wal-flush-waits"),
			slowWAL(20), trade.repeats(crowd(16), oneC), waiting(8, "^WAL")),
		guilty("450 idle sessions wake for the churn of two", trade.in("idle-pool-cost"),
			conf("max_connections = 500"), trade.keep(450), trade.repeats(flatOut(2), newNames)),
		guilty("a temp queue of 250 MB is nearly all dead rows and always scanned", loader.named("temp-table-neglected"),
			loader.repeats(every(100, 1), does(transactions, "UPDATE queue SET id = id WHERE id = {k}").
				after(table("TEMP", "queue", 250), "ANALYZE queue", "DELETE FROM queue WHERE id > 500")), loader.sure(tempMiB(240))),
		guilty("a pooled session's table is near wraparound", books.in("temp-table-age"),
			conf("autovacuum = off"), trade.keep(3, "CREATE TEMP TABLE tt1"+keyed),
			books.keep(1, "CREATE TEMP TABLE tt7"+keyed), books.aged("tt7", 1800)),
		guilty("an orphan from a crash is near wraparound", trade.in("orphaned-temp-tables temp-table-age"),
			conf("autovacuum = off"), trade.crashesWith(times(40, "CREATE TEMP TABLE tt#"+keyed)), trade.aged("tt3", 1600)),
		guilty("a sort has taken the data disk to 95%", analyst.named("disk-filling"),
			smallDisk(500), shop.repeats(every(200, 2), orders), analyst.once(),
			fillsDisk(0.95, func(mib int) step { return analyst.running("SET work_mem = '32MB'", grinding(mib)) })),
		guilty("dashboards sort 120 MB on disk without a break", analyst.named("spilling"),
			trade.repeats(every(500, 2), oneC), analyst.repeats(flatOut(3), does(spilledMiB, sorting(120)))),
		guilty("parallel hash joins spill without a break", analyst.named("spilling"),
			oneCore, analyst.once(table("UNLOGGED", "sales", 60), "ANALYZE sales"),
			analyst.repeats(flatOut(1), does(spilledMiB, hashJoin).after(parallel)), analyst.sure(workersRun)),
		guilty("reports keep dying on temp_file_limit", books.in("temp-space-failures"),
			conf("temp_file_limit = '20MB'"), trade.repeats(every(500, 2), oneC),
			books.repeats(dyingEvery(400, 3), does(failures, sorting(60))), lasting(2)),
		guilty("one import has filled the RAM disk to 95%", loader.named("ram-disk-filling"),
			loader.once(), trade.ramDisk(), trade.repeats(every(200, 2), oneC), loader.keep(1, table("TEMP", "prices", 30)), ramFill(0.92, 1)),
		guilty("a role's own setting keeps its churn off the RAM disk", loader.named("role-on-disk"),
			loader.once(), trade.ramDisk(), dba.once(`ALTER ROLE обмен IN DATABASE торговля SET temp_tablespaces = ''`),
			trade.repeats(every(200, 2), oneC), loader.repeats(flatOut(2), lsFusion), loader.sure(tempOnDisk)),
		guilty("a permanent table lies on the RAM disk", trade.in("permanent-in-ram"),
			trade.ramDisk(), dba.once(table("", "_AccumRg512", 2), unguarded("ALTER TABLE _AccumRg512 SET TABLESPACE {ram}")),
			dba.sure(permanentInRAM)),
		guilty("the RAM disk is no longer mounted", trade.in("setup-drift"),
			trade.ramDisk(), unmount, trade.repeats(every(10, 3), oneC)),
	}, []load{
		innocent("three bases make a few temp tables a second",
			trade.repeats(every(400, 6), oneC), books.repeats(every(700, 4), oneC), shop.repeats(every(20, 4), orders)),
		innocent("brisk churn on its RAM disk",
			trade.ramDisk(), trade.repeats(every(5, 4), lsFusion), ramFill(0, 0.3)),
		innocent("a restore creates permanent tables flat out", dba.repeats(flatOut(1), migration)),
		innocent("a one-off script makes 150 temp tables and leaves",
			shop.repeats(every(50, 2), orders), dba.meanwhile(times(150, "CREATE TEMP TABLE fix#"+keyed+"; DROP TABLE fix#"))),
		innocent("a restarted pool makes its tables once",
			trade.refills(20, times(10, "CREATE TEMP TABLE tt#"+keyed)), trade.sure(tempTables(200))),
		innocent("a large configuration has a large, live catalog",
			books.once(times(300, "CREATE TABLE _Document# ("+columns(600)+")")), books.sure("pg_relation_size('pg_attribute') > 20e6")),
		innocent("pg_dump holds a snapshot over clean catalogs",
			dba.keep(1, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "SELECT count(*) FROM pg_class"), trade.repeats(every(500, 3), oneC)),
		innocent("a standby worker waits for an advisory lock",
			shop.blocks("SELECT pg_advisory_lock(42)", shop, 1, "SELECT pg_advisory_lock(42)"), trade.repeats(every(500, 2), oneC), lasting(4)),
		innocent("thousands of locks in a lock table sized for them",
			conf("max_locks_per_transaction = 1024"), books.keep(1, "BEGIN", hoard(0.03)), books.sure(locks(0.03))),
		innocent("orders wait for the WAL, with no temp table in sight",
			slowWAL(2), shop.repeats(crowd(6), orders), waiting(2, "^WAL")),
		innocent("300 idle sessions and next to no churn",
			conf("max_connections = 500"), trade.keep(300), trade.repeats(every(1000, 2), oneC)),
		innocent("temp_buffers is 256MB as 1C advises, and tables are small",
			conf("temp_buffers = '256MB'"), trade.repeats(every(400, 12), oneC)),
		innocent("an analyzed temp table of 100 MB is read by its index",
			analyst.repeats(every(50, 1), does(transactions, "SELECT pad FROM cohort WHERE id = {n}").
				after(table("TEMP", "cohort", 100), "CREATE INDEX ON cohort (id)", "ANALYZE cohort"))),
		innocent("a temp table is 30 million transactions old",
			books.keep(1, "CREATE TEMP TABLE tt7"+keyed), books.aged("tt7", 30)),
		innocent("a crash has just left two orphans to autovacuum",
			trade.crashesWith(times(2, "CREATE TEMP TABLE tt#"+keyed)), trade.sure(tempTables(2))),
		innocent("one report spills 80 MB once",
			shop.repeats(every(50, 2), orders), analyst.meanwhile(sorting(80)), analyst.sure("temp_bytes > 7e7"+thisDatabase)),
		innocent("a small sort spills 6 MB every two seconds", analyst.repeats(every(2000, 2), does(spilledMiB, sorting(6)))),
		innocent("statements fail all the time, on duplicate keys that they catch",
			shop.repeats(every(20, 2), does(failures, "BEGIN",
				"DO $$ BEGIN INSERT INTO seen VALUES (1), (1); EXCEPTION WHEN unique_violation THEN END $$", "ROLLBACK").
				after("SET work_mem = '1MB'", "CREATE TABLE IF NOT EXISTS seen (id int PRIMARY KEY)"))),
		innocent("the RAM disk is steadily a third full",
			trade.ramDisk(), trade.keep(5, table("TEMP", "tt9", 2)), trade.repeats(every(200, 2), oneC), ramFill(0.28, 0.4)),
		innocent("a quiet second base has no RAM disk",
			trade.ramDisk(), trade.repeats(every(50, 3), oneC), books.repeats(every(1000, 2), oneC), books.sure(tempTables(1))),
	})
}
