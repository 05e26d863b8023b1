//go:build verdicts

package verdicts

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/moby/sys/mountinfo"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
)

const (
	bystander = "web-shop" // an application that is always busy, and never to blame
	secret    = "s3cret"   // a literal in the planted statements
)

// A cluster has five databases. The busiest is the application's, where nothing is wrong.
type cluster struct {
	*pgtest.Cluster
	t      *testing.T
	blames []string
}

func newCluster(t *testing.T, configuration []string) *cluster {
	c := &cluster{Cluster: pgtest.Start(t, configuration...), t: t}
	for _, database := range []string{small, other, "hr", "archive"} {
		c.sql("postgres", "CREATE DATABASE "+database+" OWNER "+pgtest.App)
	}
	return c
}

// addBystanders comes after the planting, which may restart the server.
func (c *cluster) addBystanders() {
	for range 30 {
		c.App()
	}
	c.sql(pgtest.Database, "CREATE TABLE orders (id int)", "GRANT ALL ON orders TO PUBLIC")
	c.load(pgtest.Database, bystander, 20*time.Millisecond, each("INSERT INTO orders VALUES (1)", "SELECT count(*) FROM orders"))
}

func (c *cluster) sql(database string, statements ...string) {
	admin := c.Connect(database, pgtest.Superuser)
	defer admin.Close()
	admin.Exec(statements...)
}

// session runs statements as the application in the small database, and stays connected.
func (c *cluster) session(statements ...string) *pgtest.Session {
	s := c.Connect(small, pgtest.App)
	s.Exec(statements...)
	return s
}

// reconnectOnce has a session run a statement. After a while it ends, and a new one does the same.
func (c *cluster) reconnectOnce(after time.Duration, statement string) {
	old, ctx, done := c.session(statement), c.t.Context(), make(chan struct{})
	c.t.Cleanup(func() { <-done })
	time.AfterFunc(after, func() {
		defer close(done)
		old.Close()
		if conn, err := pgx.Connect(ctx, c.ConnString(small, pgtest.App)); err == nil { // else the trial is over
			_, _ = conn.Exec(ctx, statement)
			<-ctx.Done()
			_ = conn.Close(ctx)
		}
	})
}

func (c *cluster) await(query string, args ...any) {
	admin := c.Connect("postgres", pgtest.Superuser)
	defer admin.Close()
	pgtest.Until(c.t, query, func() bool { return pgtest.Value[bool](admin, query, args...) })
}

func (c *cluster) blame(s *pgtest.Session) { c.blames = append(c.blames, fmt.Sprint("pid ", s.PID)) }

// load runs a habit until the trial ends, and returns once it is under way.
func (c *cluster) load(database, application string, pause time.Duration, habit storm.Habit) {
	var rounds atomic.Int64
	counted := func(round int) []string { rounds.Store(int64(round)); return habit(round) }
	load := storm.Start(c.t.Context(), c.ConnString(database, pgtest.App), storm.Client{Name: application, Habit: counted, Pause: pause})
	c.t.Cleanup(func() {
		if failures := load.Stop(); len(failures) > 0 {
			c.t.Errorf("the load failed: %v", failures)
		}
	})
	pgtest.Until(c.t, "the load is under way", func() bool { return rounds.Load() > 1 })
}

func each(statements ...string) storm.Habit { return func(int) []string { return statements } }

// after is each, with other statements for the first round.
func after(first string, statements ...string) storm.Habit {
	return func(round int) []string {
		if round == 0 {
			return []string{first}
		}
		return statements
	}
}

// repeat runs a statement for each number from 1, which takes the place of %s.
func repeat(times int, statement string) string {
	return fmt.Sprintf("DO $do$ BEGIN FOR i IN 1..%d LOOP EXECUTE format($f$%s$f$, i); END LOOP; END $do$", times, statement)
}

func rowsOf(mib float64) string {
	return fmt.Sprintf("SELECT repeat('x', 1000) note FROM generate_series(1, %d)", int(7*128*mib))
}

// setup gives the small database a RAM disk of 32 MiB, and returns its path. No service repairs what is planted.
func (c *cluster) setup(flags ...string) string {
	args := append([]string{"setup", "--yes", "--no-service", "-d", small, "--size", "32M"}, flags...)
	result := pgtest.Finish(c.t, c.Pgtempest(args...))
	if result.Code != 0 {
		c.t.Fatalf("%+v", result)
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(c.Folder.Path))
	pgtest.Must(c.t, err)
	return mounts[0].Mountpoint
}

// bloat leaves about 20 MiB of dead catalog rows. Wide tables do that quickest.
func (c *cluster) bloat() {
	columns := make([]string, 1000)
	for i := range columns {
		columns[i] = fmt.Sprint("c", i, " int")
	}
	c.sql(small, repeat(100, "CREATE TEMP TABLE wide%s ("+strings.Join(columns, ",")+")"),
		repeat(100, "DROP TABLE wide%s"), "CREATE TABLE last_page (id int)")
	admin := c.Connect(small, pgtest.Superuser)
	defer admin.Close()
	pgtest.Until(c.t, "the dead rows are counted", func() bool {
		return pgtest.Value[bool](admin, "select pg_stat_get_dead_tuples('pg_attribute'::regclass) > 1000")
	})
}
