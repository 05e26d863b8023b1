package connect_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

func newGuest(t *testing.T, connString string) *connect.Guest {
	config, err := connect.Parse(connString)
	pgtest.Must(t, err)
	guest := connect.NewGuest(config, connect.Purpose{Name: "standing"})
	t.Cleanup(guest.Close)
	return guest
}

func run(sql string) connect.Func {
	return func(ctx context.Context, conn *connect.Conn) error {
		_, err := conn.Exec(ctx, sql)
		return err
	}
}

func visit(t *testing.T, guest *connect.Guest, database, sql string) error {
	return guest.Visit(t.Context(), database, connect.Purpose{Name: "visit"}, run(sql))
}

func awaitOurs(t *testing.T, admin *pgtest.Session, name string, want int) {
	t.Helper()
	pgtest.Until(t, fmt.Sprint(want, " sessions called ", name), func() bool {
		return pgtest.Value[int](admin, "select count(*) from pg_stat_activity where application_name = $1", "pgtempest "+name) == want
	})
}

func wantNoSlot(t *testing.T, err error, want connect.NoSlotError) {
	t.Helper()
	if got, ok := errors.AsType[*connect.NoSlotError](err); !ok || *got != want {
		t.Fatalf("got %v, want %v", err, &want)
	}
}

func TestAGuestLeavesTheLastSlotOfADatabaseAndOfARole(t *testing.T) {
	c := pgtest.Start(t)
	admin := c.Connect("postgres", pgtest.Superuser)
	admin.Exec("alter database erp connection limit 3")
	guest := newGuest(t, c.AdminString())
	c.App()
	pgtest.Must(t, visit(t, guest, "erp", "select"))
	c.App()
	wantNoSlot(t, visit(t, guest, "erp", "select"), connect.NoSlotError{Database: "erp"})

	admin.Exec("alter database erp connection limit -1", "alter role "+pgtest.App+" connection limit 4")
	guest = newGuest(t, c.AppString())
	wantNoSlot(t, visit(t, guest, "erp", "select"), connect.NoSlotError{Role: pgtest.App})
	c.App()
	awaitOurs(t, admin, "standing", 1)
}

func TestGuestsLeaveAReservedSlot(t *testing.T) {
	c := pgtest.Start(t, "max_connections = 7", "superuser_reserved_connections = 3")
	admin := c.Connect("postgres", pgtest.Superuser)
	c.App()
	first := newGuest(t, c.AdminString())
	wantNoSlot(t, visit(t, first, "erp", "select"), connect.NoSlotError{})
	c.App() // takes the last ordinary slot
	pgtest.Must(t, visit(t, first, "erp", "select"))
	for range 2 {
		pgtest.Must(t, newGuest(t, c.AdminString()).Use(t.Context(), run("select")))
	}
	wantNoSlot(t, visit(t, first, "erp", "select"), connect.NoSlotError{})
	wantNoSlot(t, newGuest(t, c.AdminString()).Use(t.Context(), run("select")), connect.NoSlotError{})
	c.Admin()
	pgtest.Until(t, "a slot to be free again", func() bool {
		return pgtest.Value[int](admin, "select count(*) from pg_stat_activity where backend_type = 'client backend'") < 7
	})
}

func TestAGuestDoesNotDialALockedCatalog(t *testing.T) {
	c := pgtest.Start(t)
	c.Admin().Exec("begin", "lock pg_class")
	err := visit(t, newGuest(t, c.AdminString()), "erp", "select")
	if lock, ok := errors.AsType[*connect.CatalogLockError](err); !ok || lock.Catalog != "pg_class" {
		t.Fatal(err)
	}
}

func TestAGuestMakesWayForCommandsOnDatabases(t *testing.T) {
	c := pgtest.Start(t)
	admin := c.Connect("template1", pgtest.Superuser)
	guest := newGuest(t, c.AdminString())
	ended := make(chan error, 1)
	go func() { ended <- visit(t, guest, "erp", "select pg_sleep(600)") }()
	awaitOurs(t, admin, "visit", 1)
	admin.Exec("create database copy template erp")
	if err := <-ended; !errors.Is(err, connect.ErrBeingChanged) {
		t.Errorf("the visit ended with %v", err)
	}
	admin.Exec("drop database postgres")
	pgtest.Eventually(t, func() error { return guest.Use(t.Context(), run("select")) })
}

func TestAGuestThatSeesNoStatementsMakesWayAndSparesTheLockManager(t *testing.T) {
	c := pgtest.Start(t, "log_statement = all")
	admin, guest := c.Connect("template1", pgtest.Superuser), newGuest(t, c.AppString())
	app := c.App()
	app.Exec("begin isolation level repeatable read", "select")
	pgtest.Must(t, guest.Use(t.Context(), run("select")))
	pgtest.Until(t, "a second check", func() bool { return strings.Count(c.Log(), "pg_stat_get_wal_senders") >= 2 })
	if strings.Contains(c.Log(), "pg_locks") {
		t.Error("it read pg_locks, though nobody who owns its database was at work")
	}
	app.Close()
	go func() { _ = visit(t, guest, "erp", "select pg_sleep(600)") }()
	awaitOurs(t, admin, "visit", 1)
	admin.Exec("drop database erp", "create database copy template postgres")
}

func TestAGuestVisitsADatabaseWhoseNameIsInAnotherEncoding(t *testing.T) {
	const name, options = "\xf1\xea", " encoding 'SQL_ASCII' locale 'C' template template0"
	c := pgtest.Start(t)
	c.Admin().Exec("create database legacy" + options)
	c.Connect("legacy", pgtest.Superuser).Exec(`create database "` + name + `"` + options)
	pgtest.Must(t, visit(t, newGuest(t, c.AdminString()), name, "select"))
}

func TestAnIdleGuestLetsASmartShutdownFinish(t *testing.T) {
	c := pgtest.Start(t)
	pgtest.Must(t, newGuest(t, c.AdminString()).Use(t.Context(), run("select")))
	c.Run("pg_ctl", "stop", "-m", "smart", "-D", c.DataDir(), "-t", "12")
}

func TestTheServerEndsAVisitThatStandsStill(t *testing.T) {
	c := pgtest.Start(t)
	admin := c.Admin()
	err := newGuest(t, c.AdminString()).Visit(t.Context(), "erp", connect.Purpose{Name: "visit"},
		func(ctx context.Context, conn *connect.Conn) error {
			if conn.VersionNum < 140000 { // it has only the timeout for transactions
				pgtest.Must(t, run("begin")(ctx, conn))
			}
			awaitOurs(t, admin, "visit", 0)
			return run("select")(ctx, conn)
		})
	if !errors.Is(err, connect.ErrLost) {
		t.Fatal(err)
	}
}

func TestClosingALazyConnectionEndsItsStatement(t *testing.T) {
	c := pgtest.Start(t)
	admin := c.Admin()
	lazy := connect.NewLazy(func(ctx context.Context) (*connect.Conn, error) {
		return connect.Dial(ctx, c.AdminString(), connect.Purpose{Name: "lazy", Writes: true})
	})
	err := lazy.Use(t.Context(), run("select pg_terminate_backend(pg_backend_pid())"))
	if !errors.Is(err, connect.ErrLost) {
		t.Fatal(err)
	}
	ended := make(chan error, 1)
	go func() { ended <- lazy.Use(t.Context(), run("select pg_sleep(600)")) }()
	const sleepers = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
	pgtest.Until(t, "the statement", func() bool { return pgtest.Value[int](admin, sleepers) == 1 })
	lazy.Close()
	if pgtest.Value[int](admin, sleepers) != 0 {
		t.Error("the statement goes on")
	}
	for _, err := range []error{<-ended, lazy.Use(t.Context(), run("select"))} {
		if !errors.Is(err, connect.ErrClosed) {
			t.Error(err)
		}
	}
}

func TestAGuestLeavesNothingBehindWhenItStepsOutOrCloses(t *testing.T) {
	c := pgtest.Start(t)
	admin := c.Admin()
	guest := newGuest(t, c.AdminString())
	const sleepers = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
	for _, leave := range []func(func()){guest.Away, func(then func()) { guest.Close(); then() }} {
		var ended atomic.Bool
		sleep := func(ctx context.Context, conn *connect.Conn) error {
			defer ended.Store(true)
			return run("select pg_sleep(600)")(ctx, conn)
		}
		go func() { _ = guest.Visit(t.Context(), "erp", connect.Purpose{Name: "visit", Writes: true}, sleep) }()
		pgtest.Until(t, "the statement", func() bool { return pgtest.Value[int](admin, sleepers) == 1 })
		began := time.Now()
		leave(func() {
			if !ended.Load() && time.Since(began) < time.Second {
				t.Error("it did not wait for the visit")
			}
			awaitOurs(t, admin, "visit", 0)
			awaitOurs(t, admin, "standing", 0)
		})
	}
}

func TestAGuestKeepsItsConnectionWhileNobodyCanLogIn(t *testing.T) {
	c := pgtest.Start(t)
	config, err := connect.Parse(c.AdminString())
	pgtest.Must(t, err)
	guest := connect.NewGuest(config, connect.Purpose{Name: "standing", LockTimeout: 100 * time.Millisecond})
	defer guest.Close()
	pgtest.Must(t, guest.Use(t.Context(), run("select")))
	c.Admin().Exec("begin", "lock pg_authid")
	err = guest.Use(t.Context(), run("select from pg_authid"))
	if !connect.HasCode(err, connect.LockNotAvailable) {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), pgtest.Patience)
	defer cancel()
	pgtest.Must(t, guest.Use(ctx, run("select")))
}

func TestIdentityIsTheSameFromTheHostAndThroughAConnection(t *testing.T) {
	c := pgtest.Start(t)
	config, err := connect.Parse(c.AdminString())
	pgtest.Must(t, err)
	conn, err := config.Dial(t.Context(), connect.Purpose{Name: "test"})
	pgtest.Must(t, err)
	running, err := conn.Identity(t.Context())
	pgtest.Must(t, err)
	systemID, err := connect.Value[int64](t.Context(), conn, "select system_identifier from pg_control_system()")
	pgtest.Must(t, err)
	conn.Close()
	c.Stop(syscall.SIGINT)
	stopped, err := config.LocalServer(c.DataDir())
	want := (postmaster.Identity{DataDir: c.DataDir(), SystemID: uint64(systemID)})
	if running != want || stopped.Identity != want {
		t.Errorf("running %v, stopped %v (%v); want %v", running, stopped, err, want)
	}
}
