package monitor

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
)

// follow is await without the refresh, which would make the readers skip nothing.
func follow(t *testing.T, m *Monitor, check func(pgstat.Snapshot) error) {
	t.Helper()
	pgtest.Eventually(t, func() error { return check(<-m.Snapshots()) })
}

func TestAMonitorThatIsLeftAloneKeepsUp(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off", "log_statement = all")
	c.MountByHand("fast", "64m")
	var sessions []*pgtest.Session
	for range 20 {
		s, _ := holder(c, pgtest.Superuser, 10)
		sessions = append(sessions, s)
	}
	m := Watch(t.Context(), configOf(t, c.AdminString()))
	t.Cleanup(m.Close)
	follow(t, m, func(s pgstat.Snapshot) error { return holds(sessionOf(s, sessions[0].PID).TempKnown, s.Sessions) })

	random := rand.New(rand.NewPCG(1, 2))
	const grow = "INSERT INTO held SELECT g, 'x' FROM generate_series(1, 2000) g"
	for _, step := range []struct{ sql, state string }{
		{grow, "idle"}, {"TRUNCATE held", "idle"}, {grow, "idle"}, {"BEGIN", "idle in transaction"},
	} {
		session := sessions[random.IntN(len(sessions))]
		session.Exec(step.sql)
		size := "select pg_total_relation_size('held')"
		bytes := pgtest.Value[int64](session, size)
		follow(t, m, func(s pgstat.Snapshot) error {
			got := sessionOf(s, session.PID)
			return holds(got.TempBytes.InRAM == bytes && got.State == step.state && got.Statement == size, got)
		})
	}

	sessions[0].Close()
	newcomer, bytes := holder(c, pgtest.App, 500)
	newcomer.Exec("SELECT count(*) FROM held") // if the slot was not free yet, only an open file tells its own before 16
	follow(t, m, func(s pgstat.Snapshot) error {
		return errors.Join(holds(sessionOf(s, sessions[0].PID).PID == 0 && len(s.Sessions.Value) == len(sessions), s.Sessions),
			holds(sessionOf(s, newcomer.PID).TempBytes.OnDisk == bytes, sessionOf(s, newcomer.PID)),
			holds(len(s.Routes.Value) == 2, s.Routes), is("ownership", s.Ownership, pgstat.Ownership{}))
	})
	log := c.Log()
	all := strings.Count(log, "end from pg_stat_get_activity(null)")
	changed := strings.Count(log, "is distinct from 'ClientRead')")
	if all >= changed {
		t.Errorf("all sessions were asked for %d times, and the changed ones %d times", all, changed)
	}
}

func TestWaitsOutliveTheListOfSessions(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.Connect("postgres", pgtest.Superuser).Exec("ALTER FUNCTION pg_stat_get_activity(int4) RENAME TO renamed")
	c.App().Background("SELECT pg_sleep(600)")
	follow(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		return holds(
			strings.Contains(s.Sessions.Missing.Error(), "does not exist") && s.Server.Known() &&
				waiting(s.Waits.Value.Latest, "Timeout PgSleep") == 1,
			s,
		)
	})
}

// letFilesAge returns after a scan at which every directory was old enough for the next one to skip it.
func letFilesAge(t *testing.T, c *pgtest.Cluster, m *Monitor) {
	t.Helper()
	old := time.Now().Add(-time.Minute)
	pgtest.Must(t, filepath.WalkDir(c.Home, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			return os.Chtimes(path, old, old)
		}
		return nil // a file that the server has removed
	}))
	aged := time.Now()
	await(t, m, func(s pgstat.Snapshot) error {
		inRAM, onDisk := collect.RAMSizes.Latest(m.set).Value, collect.DiskSizes.Latest(m.set).Value
		return holds(s.Ownership.Known() && inRAM.Connected.At.After(aged) && onDisk.Connected.At.After(aged), s.Ownership)
	})
}

func TestABackendThatAPoolerLendsUsIsStillAWriter(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	shared, _ := holder(c, pgtest.Superuser, 10)
	shared.Exec("INSERT INTO held SELECT generate_series(1, 2000)", "SET application_name = 'pgtempest activity'")
	m := watch(t, c.AdminString())
	letFilesAge(t, c, m)
	shared.Exec("INSERT INTO held SELECT generate_series(1, 2000)")
	bytes := pgtest.Value[int64](shared, "select pg_total_relation_size('held')")
	follow(t, m, func(s pgstat.Snapshot) error { return is("bytes", s.TempBytes, pgstat.Split{OnDisk: bytes}) })
}

func TestAPermanentTableThatIsMovedOutIsNoLongerReported(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	c.MountByHand("fast", "8m")
	admin := c.Admin()
	admin.Exec("CREATE TABLE ledger (id int) TABLESPACE fast", "INSERT INTO ledger VALUES (1)")
	m := watch(t, c.AdminString())
	letFilesAge(t, c, m)
	await(t, m, func(s pgstat.Snapshot) error { return holds(len(s.Permanent.Value) == 1, s.Permanent) })
	admin.Exec("ALTER TABLE ledger SET TABLESPACE pg_default")
	await(t, m, func(s pgstat.Snapshot) error {
		return holds(s.Permanent.Known() && len(s.Permanent.Value) == 0, s.Permanent)
	})
}

func TestANewDatabasesFilesAreNeverTakenForNone(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	m := Watch(t.Context(), configOf(t, c.AdminString()))
	t.Cleanup(m.Close)
	letFilesAge(t, c, m)
	c.Admin().Exec("CREATE DATABASE fresh")
	session := c.Connect("fresh", pgtest.Superuser)
	session.Exec("CREATE TEMP TABLE held AS SELECT 1")
	made := time.Now()
	follow(t, m, func(pgstat.Snapshot) error {
		counts := collect.DiskSizes.Latest(m.set).Value
		if counts.Files() != 1 && counts.Connected.At.After(made) {
			t.Fatalf("a count that began after the table was made has %d files", counts.Files())
		}
		return holds(counts.Files() == 1, counts.Files())
	})
}

func TestListingLongStatementsSpillsNothing(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "work_mem = 64kB", "log_temp_files = 0", "track_activity_query_size = 65536")
	const sessions = 4
	for range sessions {
		c.App().Exec("SELECT /* " + strings.Repeat("padding ", 8000) + "*/")
	}
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error { return holds(len(s.Sessions.Value) == sessions, s.Sessions) })
	if strings.Contains(c.Log(), "temporary file") {
		t.Error("the monitor made a temp file")
	}
}
