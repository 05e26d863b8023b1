//go:build verdicts

package verdicts

import (
	"fmt"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
)

func busy(pause time.Duration, first string, statements ...string) func(*cluster) {
	return churn(pause, after(first, statements...))
}

const permanent = "CREATE TABLE t " + keyed

var innocent = []trial{
	{name: "nothing but the bystander", plant: func(*cluster) {}},
	{name: "an idle pool with a few temp tables", plant: func(c *cluster) {
		for range 20 {
			c.session(repeat(5, "CREATE TEMP TABLE t%s AS SELECT 1"))
		}
	}},
	{name: "a temp table now and then", plant: churn(500*ms, storm.CreateAndDrop)},
	{name: "a temp table reused with DELETE", plant: busy(5*ms, "CREATE TEMP TABLE t "+keyed, insert, "DELETE FROM t")},
	{name: "commits beside temp tables that they do not touch", plant: func(c *cluster) {
		c.session(repeat(200, "CREATE TEMP TABLE t%s (id int) ON COMMIT DELETE ROWS"))
		busy(5*ms, permanent, insert, "DELETE FROM t")(c)
	}},
	{name: "short transactions", plant: busy(ms, permanent+"; "+insert, "BEGIN", "UPDATE t SET note = 'x'", "SELECT * FROM t", "COMMIT")},
	{name: "pgbench beside a large idle pool", configuration: []string{"max_connections = 300"}, plant: func(c *cluster) {
		for range 200 {
			c.session()
		}
		c.Run("pgbench", "-i", "-q", c.ConnString(small, pgtest.App))
		pgbench := c.Command(c.t.Context(), "pgbench", "-n", "-c", "8", "-R", "300", "-T", "600", c.ConnString(small, pgtest.App))
		pgtest.Must(c.t, pgbench.Start())
		c.t.Cleanup(func() { _ = pgbench.Wait() }) // it is killed
		c.await("select count(*) = 8 from pg_stat_activity where application_name = 'pgbench'")
	}},
	{name: "a long statement that waits for a moment now and then", plant: func(c *cluster) {
		busy(5*ms, permanent+"; "+insert, "BEGIN", "UPDATE t SET note = 'x'", "SELECT pg_sleep(0.1)", "COMMIT")(c)
		batch := c.session()
		batch.Background("DO $$ BEGIN LOOP UPDATE t SET note = 'y'; COMMIT; PERFORM pg_sleep(0.01); END LOOP; END $$")
		c.await("select clock_timestamp() - query_start > '5s' from pg_stat_activity where pid = $1", batch.PID)
	}},
	{name: "TRUNCATE of a permanent table", plant: busy(15*ms, permanent, insert, "TRUNCATE t")},
	{name: "TRUNCATE of a permanent table beside an idle temp table",
		plant: busy(15*ms, permanent+"; CREATE TEMP TABLE idle (id int)", insert, "TRUNCATE t")},
	{name: "TRUNCATE of an unlogged table", plant: busy(15*ms, "CREATE UNLOGGED TABLE t "+keyed, insert, "TRUNCATE t")},
	{name: "a restore", plant: churn(15*ms, func(round int) []string { return []string{fmt.Sprintf("CREATE TABLE t%d %s", round, keyed)} })},
	{name: "ANALYZE of a permanent table", plant: busy(5*ms, permanent+"; "+insert, "ANALYZE t")},
	{name: "VACUUM FULL of a permanent table", plant: busy(20*ms, permanent+"; "+insert, "VACUUM FULL t")},
	{name: "GRANT and REVOKE", plant: busy(5*ms, permanent, "GRANT SELECT ON t TO PUBLIC", "REVOKE SELECT ON t FROM PUBLIC")},
	{name: "DISCARD ALL with no temp table", plant: busy(2*ms, "SELECT 1", "SELECT 1", "DISCARD ALL")},
	{name: "a dump's locks", plant: func(c *cluster) {
		c.session(repeat(500, "CREATE TABLE t%s (id int)"), "BEGIN ISOLATION LEVEL REPEATABLE READ", repeat(500, "LOCK t%s IN ACCESS SHARE MODE"))
	}},
	{name: "an idle transaction and no bloat",
		plant: func(c *cluster) { c.session("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT txid_current()") }},
	{name: "a lock on a permanent table", plant: func(c *cluster) { c.session(permanent, "BEGIN", "LOCK t") }},
	{name: "large catalogs of live rows", plant: func(c *cluster) {
		c.session(repeat(5000, "CREATE FUNCTION f%s() RETURNS int LANGUAGE sql AS 'SELECT 1"+strings.Repeat(" ", 1500)+"'"),
			"SELECT lo_from_bytea(0, string_agg(sha512(g::text::bytea), '')) FROM generate_series(1, 100000) g")
	}},
	{name: "bloat that was rewritten", plant: func(c *cluster) { c.bloat(); c.sql(small, "VACUUM FULL pg_attribute") }},
	{name: "an old permanent table", configuration: noAutovacuum, plant: func(c *cluster) {
		c.session(permanent, "CREATE TEMP TABLE young (id int)")
		c.Age(small, "t")
	}},
	{name: "a disk full of permanent data", configuration: []string{pgtest.LittleWAL}, plant: func(c *cluster) {
		disk := c.MoveToSmallDisk(160, 8192)
		c.session("CREATE TEMP TABLE few AS "+rowsOf(0.1), "CREATE TABLE ledger AS "+rowsOf(float64(pgtest.RoomUpTo(c.t, disk, 0.9))/(1<<20)))
	}},
	{name: "a RAM disk in light use", plant: func(c *cluster) {
		c.setup()
		c.session("CREATE TEMP TABLE kept AS " + rowsOf(4))
		c.load(small, "import", 500*ms, storm.CreateAndDrop)
	}},
	{name: "a table made LIKE a temp table in RAM", plant: func(c *cluster) {
		c.setup()
		c.session("CREATE TEMP TABLE t "+keyed, "CREATE TABLE kept (LIKE t INCLUDING ALL)")
	}},
	{name: "a temp sequence beside a RAM disk", plant: func(c *cluster) { c.setup(); c.session("CREATE TEMP TABLE t (id serial)") }},
	{name: "a script that makes 300 tables once", harmless: true, plant: func(c *cluster) {
		c.session().Background("SELECT pg_sleep(2); " + repeat(300, "CREATE TEMP TABLE t%s "+keyed))
	}},
	{name: "a script that makes and drops 300 tables once", harmless: true, plant: func(c *cluster) {
		c.session().Background("SELECT pg_sleep(2); " + repeat(300, "CREATE TEMP TABLE t%s "+keyed+"; DROP TABLE t%1$s"))
	}},
	{name: "a pool that restarts", harmless: true, plant: func(c *cluster) {
		tables, lifetime := repeat(60, "CREATE TEMP TABLE t%s "+keyed), 4*time.Second
		for range 12 {
			lifetime += 500 * ms
			c.reconnectOnce(lifetime, tables)
		}
	}},
	{name: "bloat that was vacuumed and does not grow", harmless: true, plant: func(c *cluster) { c.bloat(); c.sql(small, "VACUUM") }},
	{name: "a job that scans its own table, never analyzed", harmless: true, plant: busy(10*ms, unanalyzed, "SELECT sum(id) FROM t")},
	{name: "statements of three seconds beside some bloat", harmless: true, plant: func(c *cluster) {
		c.bloat()
		c.load(small, "reports", 0, each("SELECT pg_sleep(3)"))
	}},
	{name: "a small database that was left on disk", harmless: true, plant: func(c *cluster) {
		c.setup()
		c.load(other, "payroll", 300*ms, storm.CreateAndDrop)
	}},
	{name: "a role that was left on disk", harmless: true, plant: func(c *cluster) {
		c.sql(small, "CREATE ROLE favourite")
		c.setup("--role", "favourite")
		c.session("CREATE TEMP TABLE t AS " + rowsOf(20))
	}},
	{name: "from another host, nothing", remote: true, plant: func(*cluster) {}},
	{name: "from another host, permanent tables inside a function", remote: true, plant: busy(5*ms, function(""), "SELECT post()")},
	{name: "a RAM disk that has grown", plant: func(c *cluster) {
		pgtest.Must(c.t, safedir.Remount(c.setup(), safedir.Limits{Size: 64 << 20, Inodes: 1 << 15}))
	}},
}
