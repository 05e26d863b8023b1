package monitor

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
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
			await(t, early, func(s pgstat.Snapshot) error { return holds(s.Focused().Catalogs.Known(), s.Focused().Catalogs) })

			locker := c.Connect(database, pgtest.Superuser)
			locker.Exec("BEGIN", "LOCK pg_class")
			named := fmt.Sprintf("pid %d holds an exclusive lock on pg_class", locker.PID)
			late := watch(t, connString)
			for _, m := range []*Monitor{early, late} {
				await(t, m, func(s pgstat.Snapshot) error {
					return errors.Join(
						is("bytes", s.TempBytes, pgstat.Split{InRAM: bytes}),
						holds(s.Waits.Known() && s.Sessions.Known() && len(s.RAMDisks.Value) == 1, s),
						holds(strings.Contains(fmt.Sprint(s.Focused().CatalogLock), named) && strings.Contains(s.Focused().Catalogs.Missing.Error(), named),
							s.Focused().Catalogs),
					)
				})
			}

			locker.Exec("COMMIT")
			for _, m := range []*Monitor{early, late} {
				await(t, m, func(s pgstat.Snapshot) error {
					return holds(s.Focused().Catalogs.Known() && s.Focused().CatalogLock == nil, s.Focused().Catalogs)
				})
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
	await(t, m, func(s pgstat.Snapshot) error {
		return holds(s.Focused().Catalogs.Known() && sessionOf(s, truncating.PID).TempFiles.OnDisk > 0, s)
	})
	queued := c.Admin()
	queued.Background("VACUUM FULL pg_statistic")
	await(t, m, func(s pgstat.Snapshot) error {
		return holds(
			strings.Contains(s.Focused().Catalogs.Missing.Error(), fmt.Sprintf("pid %d waits for an exclusive lock on pg_statistic", queued.PID)) &&
				waiting(s.Waits.Value.Latest, "Lock relation") == 1 && s.TempFiles.Known(),
			s,
		)
	})
}

func TestTheHolderOfASharedCatalogIsNamed(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	locker := c.Connect("postgres", pgtest.Superuser)
	locker.Exec("BEGIN", "LOCK pg_shdepend")
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		lock := s.Focused().CatalogLock
		return holds(lock != nil && lock.PID == locker.PID && lock.Catalog == "pg_shdepend" && s.Waits.Known(), s)
	})
}

func TestACrashMarksDataStaleAndGivesNoAbsurdRate(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	load := storm.Start(t.Context(), c.AppString(), storm.Client{Name: "app", Habit: storm.CreateAndDrop})
	m := watch(t, c.AdminString())
	before := await(t, m, func(s pgstat.Snapshot) error {
		return holds(s.Focused().Churn.Value.Created > 0 && s.Focused().Catalogs.Known(), s.Focused().Churn)
	})
	load.Stop()

	c.Stop(sandbox.Immediate)
	await(t, m, func(s pgstat.Snapshot) error {
		return holds(strings.Contains(s.Server.Missing.Error(), "no PostgreSQL server") && !s.Waits.Known() && !s.TempFiles.Known() &&
			!s.Focused().Churn.Known() && !s.Focused().Catalogs.Known() && len(s.Focused().Catalogs.Value) > 0, s)
	})
	c.Up()
	_, bytes := holder(c, pgtest.App, 100)
	await(t, m, func(s pgstat.Snapshot) error {
		if churn := s.Focused().Churn.Value; s.Focused().Churn.Known() && (churn.Created < 0 || churn.Created > 50) {
			t.Fatalf("churn after the crash is %+v", churn)
		}
		return errors.Join(is("bytes", s.TempBytes, pgstat.Split{OnDisk: bytes}),
			holds(s.Server.Value.Started.After(before.Server.Value.Started) && s.Focused().Churn.Known(), s))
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
			s, err := Take(t.Context(), configOf(t, c.AdminString()), pgstat.Quick, 0)
			pgtest.Must(t, errors.Join(err, is("bytes", s.TempBytes, pgstat.Split{InRAM: bytes}),
				holds(len(s.RAMDisks.Value) == 1 && s.Host.Known() && strings.Contains(s.Waits.Missing.Error(), problem), s)))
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

	s, err := Take(t.Context(), configOf(t, c.AdminString()), pgstat.Quick, 0)
	pgtest.Must(t, errors.Join(err,
		holds(strings.Contains(s.TempFiles.Missing.Error(), "no answer"), s.TempFiles),
		holds(s.RAMDisks.Known() && s.RAMDisks.Value[0].UsedBytes == bytes && s.Waits.Known() && s.Focused().Catalogs.Known(), s)))
}

func TestAMonitorKeepsFewConnectionsAndNoTransaction(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "log_statement = all", "log_connections = on", "log_line_prefix = '%a: '")
	c.MountByHand("fast", "8m")
	admin := c.Admin()
	m := Watch(t.Context(), Config{Server: pgtest.Parse(t, c.AdminString()), Interval: 100 * time.Millisecond})
	defer m.Close()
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
	if locks, dials := strings.Count(log, "from pg_locks"), strings.Count(log, "application_name=pgtempest"); locks > dials+2 {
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
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		return holds(
			strings.Contains(s.Focused().Catalogs.Missing.Error(), "does not exist") && s.Focused().Churn.Known() && s.Waits.Known() &&
				s.Sessions.Known(),
			s,
		)
	})
}

func TestAPanicInAssemblingIsToldInTheSnapshot(t *testing.T) {
	m := &Monitor{config: Config{Only: "erp"}} // it has no visitor
	s := m.snapshot()
	if why := s.Server.Missing; !strings.HasPrefix(why.Error(), "a fault in pgtempest: ") || s.Focused().Catalogs.Missing != why {
		t.Errorf("got %+v", s)
	}
}

func TestAPanicInTheScheduleIsToldInALastSnapshot(t *testing.T) {
	m := &Monitor{snapshots: make(chan pgstat.Snapshot, 1)} // it has no schedule
	go m.run(t.Context())
	last := <-m.Snapshots()
	if _, open := <-m.Snapshots(); !last.Waits.Missing.IsFailure() || open {
		t.Errorf("got %+v, and open = %v", last, open)
	}
}

func TestSettingsOfBuildsWithLongTransactionIDsAreRead(t *testing.T) {
	t.Parallel()
	c := pgtest.StartFresh(t, pgtest.BinDirOf(t, 18))
	c.Connect("postgres", pgtest.Superuser).Exec("ALTER FUNCTION current_setting(text) RENAME TO real_setting",
		`CREATE FUNCTION pg_catalog.current_setting(text) RETURNS text
		 RETURN CASE WHEN $1 LIKE '%freeze_max_age' THEN '10000000000' ELSE pg_catalog.real_setting($1) END`)
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error { return holds(s.Focused().OldTables.Known(), s.Focused().OldTables) })
}

func TestOneFailedFigureCostsOnlyItself(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.Connect("postgres", pgtest.Superuser).Exec("ALTER FUNCTION mxid_age(xid) RENAME TO renamed")
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		d := s.Focused()
		return holds(d.OldTables.Missing.IsFailure() && s.Server.Known() && s.Workload.Known() && d.Catalogs.Known() && d.Orphans.Known(), s)
	})
}

func TestTheLockTableIsMeasuredAgainstItsRealRoom(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off", "max_connections = 100", "max_locks_per_transaction = 64")
	hog := c.Admin()
	hog.Exec(`CREATE FUNCTION room() RETURNS int LANGUAGE plpgsql AS $$ DECLARE n int := 0;
		BEGIN LOOP PERFORM pg_advisory_xact_lock(n); n := n + 1; END LOOP; EXCEPTION WHEN out_of_memory THEN RETURN n; END $$`)
	room := pgtest.Value[int](hog, "select room()")
	hog.Exec(fmt.Sprintf("SELECT pg_advisory_lock(n) FROM generate_series(1, %d) n", room*56/100))
	m := watch(t, c.AdminString())
	await(t, m, func(s pgstat.Snapshot) error {
		locks := s.Locks.OrZero()
		return holds(math.Abs(units.Share(locks.Used, locks.Capacity)-0.56) < 0.06 && locks.TopPID == hog.PID, s.Locks)
	})

	m.Close()
	hog.Exec("DO $$ BEGIN FOR n IN 1..1000000 LOOP PERFORM pg_advisory_lock(-n); END LOOP; EXCEPTION WHEN out_of_memory THEN END $$")
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		refused := errors.Is(cmp.Or(s.Locks.Missing, s.Server.Missing).Err(), &pgstat.Reason{Kind: pgstat.LockTableFull})
		return holds(refused || units.Share(s.Locks.Value.Used, s.Locks.Value.Capacity) > 0.95, s.Locks)
	})
}
