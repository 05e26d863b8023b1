//go:build blind

package blind

import (
	"fmt"
	"slices"
	"strings"
)

// A habit is what a session does first, and then in each round. In a round's
// statements {n} is the round's number, and {k} goes round from 1 to 5.
type habit struct {
	counter      string // a query whose result grows while the habit works
	first, round []string
}

const (
	thisDatabase = " FROM pg_stat_database WHERE datname = current_database()"
	catalogRows  = "SELECT n_tup_ins + n_tup_upd FROM pg_stat_sys_tables WHERE relname = 'pg_class'"
	spilledMiB   = "SELECT temp_bytes / 1048576.0" + thisDatabase
	transactions = "SELECT xact_commit + xact_rollback" + thisDatabase
	failures     = "SELECT xact_rollback" + thisDatabase
)

func does(counter string, round ...string) habit { return habit{counter: counter, round: round} }

func (h habit) after(first ...string) habit {
	h.first = slices.Concat(first, h.first)
	return h
}

const keyed = " (id int PRIMARY KEY, name text, amount numeric)"

func fill(table string, rows int) string {
	return fmt.Sprintf("INSERT INTO %s SELECT g, 'item ' || g, g FROM generate_series(1, %d) g", table, rows)
}

var (
	oneC = does(catalogRows,
		"drop table if exists tt{k} cascade;create temporary table tt{k} (_Q_000_F_000RRef bytea, _Q_000_F_001 numeric(15,2)) without oids",
		"create index tmpind_{k} on pg_temp.tt{k} (_Q_000_F_000RRef)",
		"INSERT INTO pg_temp.tt{k} SELECT int4send(g), g FROM generate_series(1, 40) g",
		"ANALYZE pg_temp.tt{k}", "SELECT sum(_Q_000_F_001) FROM pg_temp.tt{k}")
	lsFusion = does(catalogRows, fill("t_{k}", 50), "SET default_statistics_target=10;ANALYZE t_{k};SET default_statistics_target=100",
		"SELECT count(*) FROM t_{k}", "TRUNCATE TABLE t_{k}").after(times(5, "CREATE TEMP TABLE t_#"+keyed))
	deleting = does(transactions, fill("t_{k}", 10), "SELECT count(*) FROM t_{k}", "DELETE FROM t_{k}").
			after(times(5, "CREATE TEMP TABLE t_#"+keyed))
	onCommitDelete = does(transactions, fill("basket", 3)).after("CREATE TEMP TABLE basket" + keyed + " ON COMMIT DELETE ROWS")
	onCommitDrop   = does(catalogRows, "BEGIN", "CREATE TEMP TABLE lines"+keyed+" ON COMMIT DROP", fill("lines", 10), "COMMIT")
	newNames       = does(catalogRows, "CREATE TEMP TABLE tmp_{n}"+keyed, fill("tmp_{n}", 10), "DROP TABLE tmp_{n}")
	discarding     = does(catalogRows, "CREATE TEMP TABLE params"+keyed, "CREATE TEMP TABLE result"+keyed, fill("result", 5), "DISCARD ALL")
	inFunction     = does(catalogRows, "SELECT провести({n})").after(`CREATE OR REPLACE FUNCTION провести(int) RETURNS void AS $$ BEGIN
		CREATE TEMP TABLE движения` + keyed + "; " + fill("движения", 10) + "; TRUNCATE движения; DROP TABLE движения; END $$ LANGUAGE plpgsql")
	orders = does(transactions, "INSERT INTO orders VALUES ({n}, 'order')", "SELECT count(*) FROM orders WHERE id = {n}").
		after("CREATE TABLE IF NOT EXISTS orders (id int, note text)", "CREATE INDEX IF NOT EXISTS orders_id ON orders (id)")
	permanentStaging = does(catalogRows, "TRUNCATE staging", fill("staging", 50), "ANALYZE staging").
				after("CREATE UNLOGGED TABLE IF NOT EXISTS staging" + keyed)
	migration = does(catalogRows, "CREATE TABLE _Reference{n}"+keyed, "CREATE INDEX ON _Reference{n} (name)", fill("_Reference{n}", 20))
)

// endless is one DO block that never returns, so the statistics never hear of its work.
func endless(body string) string { return "DO $$ BEGIN LOOP " + body + "; COMMIT; END LOOP; END $$" }

// times is a DO block that runs a statement with # as 1, 2 and so on, and commits each.
func times(n int, statement string) string {
	return fmt.Sprintf("DO $$ BEGIN FOR i IN 1..%d LOOP EXECUTE replace($q$%s$q$, '#', i::text); COMMIT; END LOOP; END $$", n, statement)
}

func columns(n int) string {
	list := make([]string, n)
	for i := range list {
		list[i] = fmt.Sprintf("_fld%d int", i)
	}
	return strings.Join(list, ", ")
}

// union reads many temp tables with keys in each statement, and so overflows the fast-path locks.
func union(tables int) habit {
	parts := make([]string, tables)
	for i := range parts {
		parts[i] = fmt.Sprint("SELECT id FROM u", i+1)
	}
	return does(transactions, strings.Join(parts, " UNION ALL ")).after(times(tables, "CREATE TEMP TABLE u# (id int PRIMARY KEY)"))
}

// hoard makes temp tables until that share of the lock table is taken. It needs an open transaction.
func hoard(share float64) string {
	return fmt.Sprintf(`DO $$ BEGIN WHILE (SELECT count(*) FROM pg_locks) < %g * %s LOOP FOR i IN 1..10 LOOP
		EXECUTE format('CREATE TEMP TABLE %%I %s', gen_random_uuid()); END LOOP; END LOOP; END $$`, share, lockSlots, keyed)
}

// lockSlots counts the 22 background processes of a default server too.
const lockSlots = "current_setting('max_locks_per_transaction')::int * (current_setting('max_connections')::int + 22)"

// wide selects about that many MiB, in rows that take little CPU to make.
func wide(mib int) string {
	return fmt.Sprintf("SELECT g, repeat('x', 16360) || g AS pad FROM generate_series(1, %d) g", mib*64)
}

func sorted(mib int) string  { return "(" + wide(mib) + " ORDER BY g DESC OFFSET 0) s" }
func sorting(mib int) string { return "SELECT sum(octet_length(pad)) FROM " + sorted(mib) }

// grinding sorts, and then computes for hours with the files still open.
func grinding(mib int) string {
	return "SELECT max((SELECT max(md5(pad || i)) FROM generate_series(1, 100000) i)) FROM " + sorted(mib)
}

func heldCursor(mib int) string { return "DECLARE export CURSOR WITH HOLD FOR " + wide(mib) }

// table makes a table of about that many MiB, of a kind such as TEMP.
func table(kind, name string, mib int) string {
	return fmt.Sprintf("CREATE %s TABLE %s AS SELECT g AS id, repeat('x', 1960) AS pad FROM generate_series(1, %d) g", kind, name, mib*512)
}

const (
	hashJoin  = "SELECT max(a.pad || b.pad) FROM sales a JOIN sales b USING (id)"
	hashGroup = "SELECT count(*) FROM (SELECT DISTINCT repeat('x', 900) || g FROM generate_series(1, 100000) g) d"
	parallel  = "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET max_parallel_workers_per_gather = 2; SET enable_mergejoin = off"
)

// plans leaves that many MiB of cached plans over a temp table in a backend.
func plans(mib int) string {
	return times(mib/20, "CREATE TEMP TABLE p# (id int); PREPARE p# AS SELECT repeat(repeat('x', 20480), 1024) FROM p#; EXECUTE p#")
}

// Conditions that prove a load.

func tempTables(least int) string {
	return fmt.Sprintf("count(*) >= %d FROM pg_class WHERE relpersistence = 't' AND relkind = 'r'", least)
}

func tempMiB(least int) string {
	return fmt.Sprintf("sum(pg_relation_size(oid)) / 1048576 >= %d FROM pg_class WHERE relpersistence = 't'", least)
}

func spillMiB(least int) string {
	return fmt.Sprintf("sum(size) / 1048576 >= %d FROM pg_ls_tmpdir()", least)
}

func locks(share float64) string {
	return fmt.Sprintf("count(*) >= %g * %s FROM pg_locks", share, lockSlots)
}

func privateMiB(least int) string {
	return fmt.Sprintf(`sum(substring(pg_read_file('/proc/' || pid || '/status') FROM 'RssAnon:\s*(\d+)')::int) / 1024 >= %d
		FROM pg_stat_activity WHERE datname = current_database()`, least)
}

const (
	tempOnDisk     = "bool_or(reltablespace = 0) FROM pg_class WHERE relpersistence = 't' AND relkind = 'r'"
	permanentInRAM = "count(*) > 0 FROM pg_class WHERE relpersistence = 'p' AND reltablespace >= 16384"
	workersRun     = "count(*) > 0 FROM pg_stat_activity WHERE backend_type = 'parallel worker'"
	blockRuns      = "count(*) > 0 FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'DO %'"
)

// unguarded runs a statement as a DBA does who finds event triggers in the way, and puts them back.
func unguarded(statement string) string {
	return `DO $$ DECLARE saved pg_event_trigger[] := array(SELECT t FROM pg_event_trigger t); e pg_event_trigger; BEGIN
		FOREACH e IN ARRAY saved LOOP EXECUTE format('ALTER EVENT TRIGGER %I DISABLE', e.evtname); END LOOP; ` + statement + `;
		FOREACH e IN ARRAY saved LOOP
		EXECUTE format('ALTER EVENT TRIGGER %I ENABLE %s', e.evtname, CASE e.evtenabled WHEN 'A' THEN 'ALWAYS' END); END LOOP; END $$`
}
