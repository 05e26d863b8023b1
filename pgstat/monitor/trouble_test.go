package monitor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

func TestALockedCatalogCostsOnlyItsOwnSections(t *testing.T) {
	t.Parallel()
	for _, database := range []string{pgtest.Database, "postgres"} {
		t.Run(database, func(t *testing.T) {
			t.Parallel()
			c := pgtest.Start(t, "autovacuum = off")
			c.MountByHand("fast", "8m")
			_, bytes := holder(c, pgtest.Superuser, 100)
			connString := c.ConnString(database, pgtest.Superuser)
			early := watch(t, connString)
			await(t, early, func(s Snapshot) error { return holds(s.Catalogs.Known(), s.Catalogs) })

			locker := c.Connect(database, pgtest.Superuser)
			locker.Exec("BEGIN", "LOCK pg_class")
			named := fmt.Sprintf("pid %d holds an exclusive lock on pg_class", locker.PID)
			late := watch(t, connString)
			for _, m := range []*Monitor{early, late} {
				await(t, m, func(s Snapshot) error {
					return errors.Join(is("bytes", s.TempBytes, Split{InRAM: bytes}),
						holds(s.Waits.Known() && s.Sessions.Known() && len(s.RAMDisks.Value) == 1, s),
						holds(strings.Contains(s.CatalogLock, named) && strings.Contains(s.Catalogs.Missing, named), s.Catalogs))
				})
			}

			locker.Exec("COMMIT")
			for _, m := range []*Monitor{early, late} {
				await(t, m, func(s Snapshot) error { return holds(s.Catalogs.Known() && s.CatalogLock == "", s.Catalogs) })
			}
			pgtest.Eventually(t, func() error { return locker.Try("CREATE DATABASE unblocked") })
		})
	}
}

func TestHeldAndQueuedLocksStallNothingElse(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	truncating, _ := holder(c, pgtest.App, 100)
	truncating.Exec("BEGIN", "TRUNCATE held")
	c.Admin().Exec("BEGIN", "SELECT count(*) FROM pg_statistic")
	m := watch(t, c.AdminString())
	await(t, m, func(s Snapshot) error {
		return holds(s.Catalogs.Known() && sessionOf(s, truncating.PID).TempFiles.OnDisk > 0, s)
	})
	queued := c.Admin()
	queued.Background("VACUUM FULL pg_statistic")
	await(t, m, func(s Snapshot) error {
		return holds(strings.Contains(s.Catalogs.Missing, fmt.Sprintf("pid %d waits for an exclusive lock on pg_statistic", queued.PID)) &&
			waiting(s.Waits.Value.Latest, "Lock relation") == 1 && s.TempFiles.Known(), s)
	})
}

func TestTheHolderOfASharedCatalogIsNamed(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	locker := c.Connect("postgres", pgtest.Superuser)
	locker.Exec("BEGIN", "LOCK pg_shdepend")
	await(t, watch(t, c.AdminString()), func(s Snapshot) error {
		return holds(strings.Contains(s.CatalogLock, fmt.Sprintf("pid %d holds an exclusive lock on pg_shdepend", locker.PID)) && s.Waits.Known(), s)
	})
}

func TestACrashMarksDataStaleAndGivesNoAbsurdRate(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	load := storm.Start(t.Context(), c.AppString(), storm.Client{Name: "app", Habit: storm.CreateAndDrop})
	m := watch(t, c.AdminString())
	before := await(t, m, func(s Snapshot) error { return holds(s.Churn.Value.Created > 0 && s.Catalogs.Known(), s.Churn) })
	load.Stop()

	c.Stop(sandbox.Immediate)
	await(t, m, func(s Snapshot) error {
		return holds(strings.Contains(s.Server.Missing, "no PostgreSQL server") && !s.Waits.Known() && !s.TempFiles.Known() &&
			!s.Churn.Known() && !s.Catalogs.Known() && len(s.Catalogs.Value) > 0, s)
	})
	c.Up()
	_, bytes := holder(c, pgtest.App, 100)
	await(t, m, func(s Snapshot) error {
		if churn := s.Churn.Value; s.Churn.Known() && (churn.Created < 0 || churn.Created > 50) {
			t.Fatalf("churn after the crash is %+v", churn)
		}
		return errors.Join(is("bytes", s.TempBytes, Split{OnDisk: bytes}),
			holds(s.Server.Value.Started.After(before.Server.Value.Started) && s.Churn.Known(), s))
	})
}

func TestFilesShowWhenNoConnectionCanBeHad(t *testing.T) {
	t.Parallel()
	for problem, obstruct := range map[string]func(*testing.T, *pgtest.Cluster){
		"no free connection slot": func(t *testing.T, c *pgtest.Cluster) {
			// The holder has one slot, and a session that has just ended may keep another for a moment.
			for range 7 {
				pgtest.Eventually(t, func() error {
					conn, err := pgx.Connect(t.Context(), c.AdminString())
					if err == nil {
						t.Cleanup(func() { conn.Close(t.Context()) })
					}
					return err
				})
			}
		},
		"no answer": func(t *testing.T, c *pgtest.Cluster) {
			pgtest.Must(t, syscall.Kill(c.PID(), syscall.SIGSTOP))
			t.Cleanup(func() { pgtest.Must(t, syscall.Kill(c.PID(), syscall.SIGCONT)) })
		},
	} {
		t.Run(problem, func(t *testing.T) {
			t.Parallel()
			c := pgtest.Start(t, "max_connections = 8")
			c.MountByHand("fast", "8m")
			_, bytes := holder(c, pgtest.Superuser, 100)
			obstruct(t, c)
			s, err := Take(t.Context(), Config{ConnString: c.AdminString()}, 0)
			pgtest.Must(t, errors.Join(err, is("bytes", s.TempBytes, Split{InRAM: bytes}),
				holds(len(s.RAMDisks.Value) == 1 && s.Host.Known() && strings.Contains(s.Waits.Missing, problem), s)))
		})
	}
}

func TestAHungMountCostsOnlyTheFilesOnIt(t *testing.T) {
	t.Parallel()
	pgtest.NeedRoot(t)
	c := pgtest.Start(t)
	c.MountByHand("fast", "8m")
	location := c.Home + "/hung"
	c.Run("/bin/mkdir", location)
	c.Admin().Exec("CREATE TABLESPACE hung LOCATION '" + location + "'")
	_, bytes := holder(c, pgtest.Superuser, 100)

	// A FUSE mount that nobody serves blocks every call, as a dead NFS server does.
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	pgtest.Need(t, err == nil, "/dev/fuse")
	defer device.Close()
	pgtest.Must(t, unix.Mount("hung", location, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", device.Fd())))

	s, err := Take(t.Context(), Config{ConnString: c.AdminString()}, 0)
	pgtest.Must(t, errors.Join(err,
		holds(strings.Contains(s.TempFiles.Missing, "no answer"), s.TempFiles),
		holds(s.RAMDisks.Known() && s.RAMDisks.Value[0].UsedBytes == bytes && s.Waits.Known() && s.Catalogs.Known(), s)))
}

func TestAMonitorKeepsFewConnectionsAndNoTransaction(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "log_statement = all", "log_line_prefix = '%a: '")
	c.MountByHand("fast", "8m")
	admin := c.Admin()
	m := watch(t, c.AdminString())
	for range 30 {
		<-m.Snapshots()
		if n := pgtest.Value[int](admin, "select count(*) from pg_stat_activity where application_name like 'pgtempest%'"); n > 3 {
			t.Fatalf("%d connections", n)
		}
		if pgtest.Value[bool](admin, "select exists (select from pg_stat_activity where state like 'idle in%')") {
			t.Fatal("a transaction is left open")
		}
	}
	// pg_locks is read before each dial, and before PostgreSQL 16 for slots: never at every tick.
	log := c.Log()
	if locks, dials := strings.Count(log, "from pg_locks"), strings.Count(log, "pg_backend_pid(), pg_catalog.current_setting"); locks > dials+2 {
		t.Errorf("pg_locks was read %d times for %d connections", locks, dials)
	}
	m.Close()
	pgtest.Until(t, "its connections end", func() bool {
		return pgtest.Value[int](admin, "select count(*) from pg_stat_activity where application_name like 'pgtempest%'") == 0
	})
}

func TestABrokenQueryCostsOneSection(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	// As a later version might rename it.
	c.Admin().Exec("ALTER FUNCTION pg_stat_get_dead_tuples(oid) RENAME TO renamed")
	await(t, watch(t, c.AdminString()), func(s Snapshot) error {
		return holds(strings.Contains(s.Catalogs.Missing, "does not exist") && s.Churn.Known() && s.Waits.Known() && s.Sessions.Known(), s)
	})
}

// faultyMonitor returns a monitor that is not running yet, and has no server.
func faultyMonitor() *Monitor {
	return &Monitor{schedule: schedule.New(0), conns: newMonitorConns(Config{}, "erp", nil), sources: &sources{clusterSources: &clusterSources{}}, snapshots: make(chan Snapshot, 1)}
}

func isFault(s Snapshot) bool {
	return s.Database == "erp" && strings.HasPrefix(s.Server.Missing, "a fault in pgtempest: ") && s.Catalogs.Missing == s.Server.Missing
}

func TestAPanicInAssemblingCostsOnlyThatSnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := faultyMonitor()
		list := sessionList{indexes: []int{7}} // out of range
		m.sources.sessions.Add(m.schedule, cadence{Share: 1}, func(context.Context, *pace.Meter) (sessionList, error) {
			defer func() { list = sessionList{} }()
			return list, nil
		})
		go m.run(t.Context())
		if first, second := <-m.Snapshots(), <-m.Snapshots(); !isFault(first) || !second.Sessions.Known() {
			t.Errorf("got %+v and then %+v", first, second)
		}
	})
}

func TestAPanicInTheScheduleIsToldInALastSnapshot(t *testing.T) {
	m := faultyMonitor()
	m.schedule = nil
	go m.run(t.Context())
	last := <-m.Snapshots()
	if _, open := <-m.Snapshots(); !isFault(last) || open {
		t.Errorf("got %+v, and open = %v", last, open)
	}
}
