//go:build verdicts

package verdicts

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
)

const (
	keyed  = "(id int PRIMARY KEY, note text)"
	insert = "INSERT INTO t VALUES (1, '" + secret + "')"
	ms     = time.Millisecond

	unanalyzed = "CREATE TEMP TABLE t AS SELECT g id FROM generate_series(1, 100000) g"
)

var (
	churnOnDisk  = churnIn(small)
	noAutovacuum = []string{"autovacuum = off"}
)

func churnIn(database string) []string {
	return append(in(database, "churn-pattern"), dependsOnTheHost(in(database, "temp-on-disk")[0]))
}

// function makes one that creates a table of some kind, and drops it.
func function(kind string) string {
	return "CREATE FUNCTION post() RETURNS void LANGUAGE plpgsql AS 'BEGIN CREATE " + kind + " TABLE t " + keyed + "; DROP TABLE t; END'"
}

func churn(pause time.Duration, habit storm.Habit) func(*cluster) {
	return func(c *cluster) { c.load(small, "import", pause, habit) }
}

var causes = []trial{
	{name: "sorts that spill", plant: busy(50*ms, "SET work_mem = '64kB'",
		"SELECT count(*) FROM (SELECT g FROM generate_series(1, 50000) g ORDER BY -g OFFSET 0) s"),
		want: []string{dependsOnTheHost("spilling in " + small)}},
	{name: "CREATE and DROP", plant: churn(15*ms, each("CREATE TEMP TABLE t "+keyed, insert, "DROP TABLE t")),
		want: churnOnDisk, blames: []string{"is CREATE and DROP, from import"}},
	{name: "CREATE and DROP with a CHECK", plant: churn(4*ms, each("CREATE TEMP TABLE t (k int CHECK (k > 0))", "DROP TABLE t")),
		want: churnOnDisk, blames: []string{"is CREATE and DROP, from import"}},
	{name: "TRUNCATE", plant: churn(15*ms, after("CREATE TEMP TABLE t "+keyed, insert, "TRUNCATE t")),
		want: churnOnDisk, blames: []string{"is TRUNCATE, from import", "TRUNCATE t"}},
	{name: "DISCARD ALL", plant: churn(15*ms, each("CREATE TEMP TABLE t "+keyed, insert, "DISCARD ALL")),
		want: churnOnDisk, blames: []string{"from import", "DISCARD ALL"}},
	{name: "ON COMMIT DROP", plant: churn(15*ms, each("BEGIN", "CREATE TEMP TABLE t "+keyed+" ON COMMIT DROP", insert, "COMMIT")),
		want: churnOnDisk, blames: []string{"is CREATE and DROP, from import"}},
	{name: "ON COMMIT DELETE ROWS at five commits a second",
		plant: churn(200*ms, after(repeat(200, "CREATE TEMP TABLE t%s "+keyed+" ON COMMIT DELETE ROWS"),
			"INSERT INTO t1 VALUES (1, '"+secret+"')")),
		want: churnOnDisk, blames: []string{"is ON COMMIT DELETE ROWS, from import"}},
	{name: "one DO block that never ends", plant: func(c *cluster) {
		c.session("SET application_name = 'import'").Background(
			"DO $$ BEGIN LOOP CREATE TEMP TABLE t " + keyed + "; DROP TABLE t; COMMIT; PERFORM pg_sleep(0.015); END LOOP; END $$")
	}, want: churnOnDisk, blames: []string{"is CREATE and DROP, from import"}},
	{name: "two databases, each with its own habit", plant: func(c *cluster) {
		c.load(small, "import", 15*ms, storm.CreateAndDrop)
		c.load(other, "billing", 15*ms, after("CREATE TEMP TABLE t "+keyed, "TRUNCATE t"))
	}, want: slices.Concat(churnOnDisk, churnIn(other)),
		blames: []string{"CREATE and DROP, from import", "TRUNCATE, from billing"}},
	{name: "churn in RAM", plant: func(c *cluster) { c.setup(); c.load(small, "import", 15*ms, storm.CreateAndDrop) },
		want: info(in(small, "churn-pattern")...), blames: []string{"from import"}},
	{name: "temp_buffers too large for the churn", configuration: []string{"temp_buffers = 512MB"},
		plant: churn(15*ms, after("CREATE TEMP TABLE t "+keyed, insert, "TRUNCATE t")),
		want:  append(churnIn(small), dependsOnTheHost("temp-buffers in "+small))},
	{name: "catalog bloat", configuration: noAutovacuum, plant: (*cluster).bloat,
		want: in(small, "catalog-bloat"), blames: []string{"pg_attribute"}},
	{name: "bloat from temp functions", configuration: noAutovacuum, plant: func(c *cluster) {
		replace := "CREATE OR REPLACE FUNCTION pg_temp.f() RETURNS int LANGUAGE sql AS 'SELECT %s" + strings.Repeat(" ", 1500) + "'"
		c.session("CREATE TEMP SEQUENCE s", repeat(5000, replace)).Close()
	}, want: info("catalog-bloat in " + small), blames: []string{"pg_proc"}},
	{name: "an idle transaction holds vacuum back", configuration: noAutovacuum, plant: func(c *cluster) {
		c.blame(c.session("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1"))
		c.bloat()
	}, want: in(small, "catalog-bloat", "vacuum-held-back")},
	{name: "a locked catalog", plant: func(c *cluster) {
		holder := c.Connect(small, pgtest.Superuser)
		holder.Exec("BEGIN", "LOCK pg_class")
		c.blame(holder)
	}, want: []string{notChecked}},
	{name: "one session fills the RAM disk", configuration: []string{"temp_buffers = 32MB"}, plant: func(c *cluster) {
		c.setup()
		c.blame(c.session("CREATE TEMP TABLE hog AS " + rowsOf(28)))
	}, want: in(small, "ram-disk-filling")},
	{name: "one session fills the data disk", configuration: []string{"temp_buffers = 128MB", pgtest.LittleWAL}, plant: func(c *cluster) {
		disk := c.MoveToSmallDisk(160, 8192)
		c.blame(c.session("CREATE TEMP TABLE hog AS " + rowsOf(float64(pgtest.RoomUpTo(c.t, disk, 0.9))/(1<<20))))
	}, want: []string{"disk-filling"}},
	{name: "an old temp table", configuration: noAutovacuum, plant: func(c *cluster) {
		c.blame(c.session("CREATE TEMP TABLE forgotten (id int)"))
		c.Age(small, "forgotten")
	}, want: in(small, "temp-table-age"), blames: []string{"forgotten"}},
	{name: "orphans after a crash", configuration: noAutovacuum, plant: func(c *cluster) {
		c.session("CREATE TEMP TABLE left_behind (id int)")
		c.sql(small, "CHECKPOINT")
		c.Stop(sandbox.Immediate)
		c.Up()
	}, want: in(small, "orphaned-temp-tables")},
	{name: "one transaction fills the lock table", configuration: []string{"max_locks_per_transaction = 10"}, plant: func(c *cluster) {
		c.blame(c.session("BEGIN", repeat(900, "CREATE TEMP TABLE t%s (id int)")))
	}, want: []string{"lock-table-filling"}},
	{name: "a permanent table in RAM", plant: func(c *cluster) {
		c.setup("--no-guard")
		c.session("CREATE TABLE ledger TABLESPACE temp_ram AS SELECT 1")
	}, want: in(small, "permanent-in-ram"), blames: []string{"ledger"}},
	{name: "the mount is gone", plant: func(c *cluster) { pgtest.Must(c.t, unix.Unmount(c.setup(), 0)) }, want: []string{"setup-drift"}},
	{name: "the guard is gone", plant: func(c *cluster) { c.setup(); c.sql(small, guard.RemoveByHand) }, want: []string{"setup-drift"}},
	{name: "a role without the grant", plant: func(c *cluster) {
		c.sql(small, "CREATE ROLE favourite")
		c.setup("--role", "favourite")
		c.session("CREATE TEMP TABLE t AS " + rowsOf(0.1))
		c.load(small, "import", 15*ms, storm.CreateAndDrop)
	}, want: append(info("churn-pattern in "+small), dependsOnTheHost("role-on-disk in "+small)),
		blames: []string{"no grant", "import (role"}},
	{name: "an old connection with an empty table", plant: func(c *cluster) { c.session("CREATE TEMP TABLE t (id int)"); c.setup() },
		want: info(in(small, "role-on-disk")...), blames: []string{"old connections"}},
	{name: "a database without a RAM disk", plant: func(c *cluster) {
		c.setup()
		c.Connect(other, pgtest.App).Exec("CREATE TEMP TABLE t AS " + rowsOf(0.1))
	}, want: info(in(other, "role-on-disk")...)},
	{name: "an idle transaction blocks an update", plant: func(c *cluster) {
		c.blame(c.session(permanent, insert, "BEGIN", "UPDATE t SET note = ''"))
		waiter := c.session()
		waiter.Background("UPDATE t SET note = '" + secret + "'")
		c.await("select clock_timestamp() - query_start > '2s' from pg_stat_activity where pid = $1", waiter.PID)
	}, want: in(small, "blocked-sessions")},
	{name: "a session keeps the names of old tables", plant: func(c *cluster) {
		c.blame(c.session("CREATE TEMP TABLE t (id int)", "SELECT count(to_regclass('tt' || g)) FROM generate_series(1, 400000) g"))
	}, want: info("backend-memory"), blames: []string{"the rest is caches"}},
	{name: "a temp table of dead rows", plant: func(c *cluster) {
		owner := c.session("CREATE TEMP TABLE t AS SELECT g id FROM generate_series(1, 2000) g", repeat(51, "UPDATE t SET id = %s"))
		c.blame(owner)
		pgtest.Until(c.t, "it reports", func() bool { return pgtest.Value[bool](owner, "select pg_stat_get_dead_tuples('t'::regclass) > 0") })
	}, want: info(in(small, "temp-table-neglected")...), blames: []string{"102,000 dead rows"}},
	{name: "a storm of 2 s in every 20 s", plant: func(c *cluster) {
		began := time.Now()
		c.load(small, "import", 5*ms, func(round int) []string {
			if time.Since(began)%(20*time.Second) > 2*time.Second {
				return []string{"SELECT pg_sleep(0)"}
			}
			return storm.CreateAndDrop(round)
		})
		pgtest.Until(c.t, "the first storm is over", func() bool { return time.Since(began) > 3*time.Second })
	}, want: churnOnDisk, blames: []string{"is CREATE and DROP, from import"}},
	{name: "a storm while the counters are reset", plant: func(c *cluster) {
		c.sql(small, "GRANT EXECUTE ON FUNCTION pg_stat_reset() TO PUBLIC")
		c.load(small, "janitor", time.Second, each("SELECT pg_stat_reset()"))
		c.load(small, "import", 10*ms, storm.CreateAndDrop)
	}, want: churnOnDisk, blames: []string{"from import"}},
	{name: "an idle transaction holds vacuum back, and the counters were reset", configuration: noAutovacuum, plant: func(c *cluster) {
		c.blame(c.session("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1"))
		c.bloat()
		c.sql(small, "SELECT pg_stat_reset()")
	}, want: in(small, "catalog-bloat", "vacuum-held-back")},
	{name: "a pool outweighs the largest session on the RAM disk", plant: func(c *cluster) {
		c.setup()
		for range 12 {
			c.session("SET application_name = 'pool'", "CREATE TEMP TABLE t AS "+rowsOf(2))
		}
		c.session("SET application_name = 'single'", "CREATE TEMP TABLE t AS "+rowsOf(4))
	}, want: in(small, "ram-disk-filling"), blames: []string{": pool (role erp_app", `"sessions": 12`}},
	{name: "a join on a table that was never analyzed", plant: churn(0, after(unanalyzed, "SELECT count(*) FROM t a JOIN t b USING (id)")),
		configuration: []string{"work_mem = 64MB"}, want: in(small, "temp-table-neglected"), blames: []string{"import (role", "JOIN t b"}},
	{name: "from another host, CREATE and DROP", remote: true, plant: churn(5*ms, storm.CreateAndDrop),
		want: in(small, "churn-pattern"), blames: []string{"from import", "an estimate"}},
	{name: "from another host, churn inside a function", remote: true, plant: churn(5*ms, after(function("TEMP"), "SELECT post()")),
		want: in(small, "churn-pattern"), blames: []string{"is CREATE and DROP, from import", "SELECT post()", "an estimate"}},
	{name: "a RAM disk larger than memory", plant: func(c *cluster) {
		pgtest.Must(c.t, safedir.Remount(c.setup(), safedir.Limits{Size: 1 << 46, Inodes: 1 << 20}))
	}, want: []string{"memory-risk"}},
}
