//go:build blind

package blind

import "testing"

// TestSet4 is a freight carrier: dispatch, warehouse scanners, billing, parcel tracking and a data mart.
// Its answers are model-labelled.
func TestSet4(t *testing.T) {
	var (
		dispatch = actor{"tms", "dispatch_app", "Npgsql"}
		planner  = actor{"tms", "route_planner", "optimizer"}
		dba      = actor{"tms", "dba_marta", "pgAdmin 4"}
		scanners = actor{"Склад-Казань", "терминал", ""}
		billing  = actor{"billing", "invoicer", "sidekiq"}
		tracking = actor{"tracking", "public_api", "gunicorn"}
		mart     = actor{"freight_mart", "tableau", "Tableau Server"}
	)
	const (
		churn = "temp-on-disk churn-pattern"
		leg   = "CREATE TEMP TABLE leg" + keyed
	)
	twice := func(mib int) string {
		return "WITH m AS MATERIALIZED (" + wide(mib) + ") SELECT (SELECT sum(octet_length(pad)) FROM m), (SELECT max(g) FROM m)"
	}
	score(t, []load{
		guilty("one of two roles in a base truncates three tables for every route", planner.named(churn),
			dispatch.repeats(every(900, 4), onCommitDrop), tracking.repeats(every(40, 3), orders),
			planner.repeats(flatOut(7), does(catalogRows, fill("stop1", 15), fill("stop2", 15), "TRUNCATE stop1, stop2, stop3").
				after(times(3, "CREATE TEMP TABLE stop#"+keyed)))),
		guilty("each scan fills one table and its commit truncates eight", scanners.named(churn),
			billing.repeats(every(800, 2), inFunction), scanners.repeats(flatOut(9), does(transactions, fill("bin{k}", 2)).
				after(times(8, "CREATE TEMP TABLE bin#"+keyed+" ON COMMIT DELETE ROWS")))),
		guilty("a procedure creates and drops without end, beside a base with a RAM disk", billing.named(churn+" catalog-bloat"),
			billing.once(), dispatch.ramDisk(), dispatch.repeats(every(250, 3), onCommitDrop),
			billing.running(endless(leg+"; "+fill("leg", 8)+"; DROP TABLE leg")), billing.sure(blockRuns)),
		guilty("pg_attribute and pg_type are 1.2 GB of nothing under a light load", scanners.in("catalog-bloat"),
			scanners.bloated("pg_attribute", 950), scanners.bloated("pg_type", 280),
			scanners.repeats(every(300, 4), discarding), tracking.repeats(every(60, 2), orders)),
		guilty("a forgotten snapshot pins a bloated pg_class while churn goes on", dispatch.in("vacuum-held-back catalog-bloat"),
			dba.keep(1, "BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT count(*) FROM pg_class"),
			dispatch.bloated("pg_class", 680), dispatch.repeats(every(6, 5), lsFusion), lasting(2)),
		guilty("a lock on pg_depend stops every dispatcher's temp table", dba.named("blocked-sessions"),
			billing.repeats(every(700, 2), onCommitDrop), dba.blocks("LOCK pg_depend IN EXCLUSIVE MODE", dispatch, 22, leg), lasting(5)),
		guilty("three invoice runs have taken nearly all lock slots between them", billing.named("lock-table-filling"),
			conf("max_connections = 35", "max_locks_per_transaction = 56"), tracking.repeats(every(150, 2), orders),
			billing.keep(1, "BEGIN", hoard(0.35)), billing.keep(1, "BEGIN", hoard(0.68)), billing.keep(1, "BEGIN", hoard(0.97)),
			billing.sure(locks(0.95))),
		guilty("lookups that only write temp tables queue for a slow WAL disk", tracking.in("wal-flush-waits churn-pattern"),
			slowWAL(40), billing.repeats(every(1000, 1), deleting), tracking.repeats(crowd(14), inFunction), waiting(7, "^WAL")),
		guilty("two oversized pools wake for the planner's churn", planner.in("idle-pool-cost").orIn(scanners),
			conf("max_connections = 650"), dispatch.keep(340), scanners.keep(200), planner.repeats(flatOut(3), onCommitDrop)),
		guilty("two workers hold 1.5 GB of plans each over their temp tables", billing.in("backend-memory memory-risk"),
			tracking.repeats(every(100, 2), orders), billing.keep(2, plans(1500)), billing.sure(privateMiB(2800))),
		guilty("a temp table of positions is 280 MB of dead rows, and polled all the time", planner.named("temp-table-neglected"),
			dispatch.repeats(every(800, 2), onCommitDrop),
			planner.repeats(every(50, 1), does(transactions, "INSERT INTO positions VALUES (-1, 'new')", "DELETE FROM positions WHERE id < 0").
				after(table("TEMP", "positions", 280), "ANALYZE positions", "DELETE FROM positions WHERE id % 400 <> 0")),
			planner.sure(tempMiB(270))),
		guilty("one scanner's table on a healthy RAM disk is near wraparound", scanners.in("temp-table-age"),
			conf("autovacuum = off"), scanners.ramDisk(), scanners.keep(6, leg),
			scanners.keep(1, "CREATE TEMP TABLE смена"+keyed), scanners.aged("смена", 1900)),
		guilty("the mart's extracts outlived a crash, and are 1.7 billion transactions old", mart.in("orphaned-temp-tables temp-table-age"),
			conf("autovacuum = off"), mart.crashesWith(table("TEMP", "lanes", 40), times(90, "CREATE TEMP TABLE extract#"+keyed)),
			mart.aged("lanes", 1700), tracking.repeats(every(80, 3), orders)),
		guilty("five workers' temp tables have taken the data disk to 96%", billing.in("disk-filling"),
			smallDisk(520), tracking.repeats(every(250, 2), orders), billing.once(),
			fillsDisk(0.96, func(mib int) step { return billing.keep(5, table("TEMP", "charges", mib/5), "ANALYZE charges") })),
		guilty("two roles' tables have together filled the RAM disk", dispatch.in("ram-disk-filling"),
			planner.once(), dispatch.ramDisk(), planner.keep(2, table("TEMP", "matrix", 9)), dispatch.keep(12, table("TEMP", "board", 1)),
			ramFill(0.92, 1)),
		guilty("workbooks spill a CTE of 90 MB without a break", mart.named("spilling"),
			mart.once(), dispatch.ramDisk(), dispatch.repeats(every(200, 3), lsFusion), mart.repeats(flatOut(4), does(spilledMiB, twice(90)))),
		guilty("a base's temp_file_limit kills every retry of a statement run", billing.in("temp-space-failures"),
			billing.once(), dba.once("ALTER DATABASE billing SET temp_file_limit = '14MB'"), mart.repeats(every(3000, 1), orders),
			billing.repeats(dyingEvery(350, 4), does(failures, twice(45))), lasting(2)),
		guilty("the RAM disk has room for bytes, but hardly an inode left", scanners.in("ram-disk-filling setup-drift"),
			scanners.ramDisk(), remount("nr_inodes=1000"), scanners.keep(8, times(121, "CREATE TEMP TABLE cell# (id int)")),
			scanners.sure(tempTables(968))),
		guilty("a busy pool's tables are older than the RAM disk, and stay on disk", dispatch.in("role-on-disk setup-drift "+churn),
			dispatch.repeats(flatOut(6), lsFusion), dispatch.ramDisk(), dispatch.sure(tempOnDisk)),
		guilty("a partition of the waybills was created on the RAM disk", dispatch.in("permanent-in-ram"),
			dispatch.ramDisk(), dba.once("CREATE TABLE waybills (id int, name text, amount numeric) PARTITION BY RANGE (id)",
				unguarded("CREATE TABLE waybills_new PARTITION OF waybills DEFAULT TABLESPACE {ram}"), fill("waybills", 20000)),
			dispatch.repeats(every(300, 3), onCommitDrop), dba.sure(permanentInRAM)),
	}, []load{
		innocent("five bases tick over, each with a habit of its own",
			dispatch.repeats(every(700, 5), lsFusion), scanners.repeats(every(600, 6), onCommitDelete), billing.repeats(every(1200, 2), newNames),
			tracking.repeats(every(15, 4), orders), mart.repeats(every(1500, 2), discarding)),
		innocent("eight ON COMMIT DELETE ROWS tables are truncated briskly on their RAM disk",
			scanners.ramDisk(), scanners.repeats(every(10, 9), does(transactions, fill("bin{k}", 2)).
				after(times(8, "CREATE TEMP TABLE bin#"+keyed+" ON COMMIT DELETE ROWS"))), ramFill(0, 0.3)),
		innocent("a small temp table of rates is read flat out, and never changed",
			billing.repeats(flatOut(7), does(transactions, "SELECT amount FROM rates WHERE id = {k}").
				after("CREATE TEMP TABLE rates"+keyed, fill("rates", 2000), "ANALYZE rates"))),
		innocent("a job adds permanent partitions, beside a trickle of temp tables",
			dispatch.repeats(every(900, 3), onCommitDrop), dba.once("CREATE TABLE pings"+keyed+" PARTITION BY LIST (id)"),
			dba.repeats(every(40, 1), does(catalogRows, "CREATE TABLE tmp_{n} PARTITION OF pings FOR VALUES IN ({n})"))),
		innocent("a shift ends and the next one signs in",
			scanners.leaves(9, times(12, "CREATE TEMP TABLE bin#"+keyed)), scanners.refills(9, times(12, "CREATE TEMP TABLE bin#"+keyed)),
			tracking.repeats(every(50, 2), orders)),
		innocent("a one-off repair truncates a temp table 120 times and leaves",
			billing.repeats(every(1000, 2), inFunction), dba.meanwhile(leg, times(120, fill("leg", 10)+"; TRUNCATE leg"))),
		innocent("the mart's catalog is large because of its wide, live tables",
			mart.once(times(420, "CREATE TABLE lane_week_# ("+columns(480)+")")), mart.repeats(every(1000, 2), onCommitDrop),
			mart.sure("pg_relation_size('pg_attribute') > 22e6")),
		innocent("reports hold snapshots for a second each, over clean catalogs",
			dispatch.repeats(every(500, 4), lsFusion), planner.repeats(every(200, 2), does(transactions,
				"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "SELECT count(*) FROM pg_class", "SELECT pg_sleep(1)", "COMMIT"))),
		innocent("two spare schedulers wait for the leader's advisory lock",
			planner.blocks("SELECT pg_advisory_xact_lock(7, 1)", planner, 2, "SELECT pg_advisory_xact_lock(7, 1)"),
			dispatch.repeats(every(800, 3), onCommitDrop), lasting(3)),
		innocent("an invoice run holds 8% of an enlarged lock table",
			conf("max_locks_per_transaction = 256"), billing.keep(1, "BEGIN", hoard(0.08)), billing.sure(locks(0.08)),
			tracking.repeats(every(100, 2), orders)),
		innocent("real writes wait for the WAL, while a pool's temp tables lie idle",
			slowWAL(3), tracking.keep(10, leg), tracking.repeats(crowd(5), orders), waiting(1.5, "^WAL")),
		innocent("two large pools sit idle, and a busy one reuses its tables with DELETE",
			conf("max_connections = 450"), dispatch.keep(170), scanners.keep(110), planner.repeats(every(10, 4), deleting)),
		innocent("one planner raises temp_buffers for its distance matrix",
			planner.keep(1, "SET temp_buffers = '192MB'", table("TEMP", "matrix", 80), "ANALYZE matrix"),
			dispatch.repeats(every(800, 6), lsFusion), planner.sure(tempMiB(78))),
		innocent("a temp table of positions is updated all the time, and vacuumed by its owner",
			planner.repeats(every(400, 1), does(transactions, "UPDATE positions SET id = id WHERE id % 20 = {k}", "VACUUM ANALYZE positions").
				after(table("TEMP", "positions", 24))), planner.sure(tempMiB(23))),
		innocent("a table on the RAM disk is 65 million transactions old",
			scanners.ramDisk(), scanners.keep(1, "CREATE TEMP TABLE смена"+keyed), scanners.aged("смена", 65),
			scanners.repeats(every(300, 4), onCommitDrop)),
		innocent("an export takes a fifth of the disk for sorts",
			mart.spillsTo(400), tracking.repeats(every(100, 2), orders),
			mart.keep(1, "BEGIN", "DECLARE c NO SCROLL CURSOR FOR "+wide(75)+" ORDER BY g DESC", "FETCH c")),
		innocent("workbooks build the same CTE all the time, within their work_mem",
			mart.repeats(every(150, 3), does(transactions, twice(20)).after("SET work_mem = '96MB'")), mart.sure("temp_bytes = 0"+thisDatabase)),
		innocent("a month-end report spills twice and is done",
			dispatch.repeats(every(700, 3), lsFusion), billing.meanwhile(twice(35), sorting(30)), billing.sure("temp_bytes > 5e7"+thisDatabase)),
		innocent("dry runs roll back all the time, under a generous temp_file_limit",
			conf("temp_file_limit = '4GB'"), billing.repeats(every(15, 3), does(failures, "BEGIN", fill("drafts", 3), "ROLLBACK").
				after("CREATE TABLE IF NOT EXISTS drafts"+keyed)), mart.repeats(every(3500, 1), does(spilledMiB, twice(7)))),
		innocent("the RAM disk was nearly full earlier, and is a quarter full now",
			planner.once(), dispatch.ramDisk(), planner.once(table("TEMP", "matrix", 29), "DROP TABLE matrix"),
			dispatch.keep(8, table("TEMP", "board", 1)), dispatch.repeats(every(150, 3), onCommitDrop), ramFill(0.22, 0.35)),
	})
}
