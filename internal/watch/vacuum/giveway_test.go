package vacuum

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/pgstat"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func TestAPassGivesWayToWhoeverWaitsForIt(t *testing.T) {
	c := pgtest.Start(t)
	for _, waiter := range []struct{ database, statement string }{{pgtest.Database, "VACUUM FULL pg_attrdef"}, {"postgres", "DROP DATABASE erp"}} {
		conn, err := connect.Dial(t.Context(), c.AdminString(), connect.Purpose{Name: "vacuum", Writes: true})
		pgtest.Must(t, err)
		ended := make(chan error)
		go func() {
			defer conn.Close()
			r := &run{Config: Config{ConnString: c.AdminString()}, database: pgtest.Database}
			// This takes the lock of a vacuum, and never ends by itself.
			ended <- r.execGivingWay(t.Context(), conn, []string{"DO $$ BEGIN LOCK pg_attrdef IN SHARE UPDATE EXCLUSIVE MODE; PERFORM pg_sleep(600); END $$"})
		}()
		other := c.Connect(waiter.database, pgtest.Superuser)
		pgtest.Until(t, "the pass is watched", func() bool {
			return pgtest.Value[bool](other, "select count(*) = 2 and bool_or(wait_event = 'PgSleep') is true from pg_stat_activity where application_name = 'pgtempest vacuum'")
		})
		done := make(chan error)
		go func() { done <- other.Try(waiter.statement) }()
		if err := <-ended; !errors.Is(err, errGaveWay) {
			t.Errorf("the pass ended with %v", err)
		}
		pgtest.Must(t, <-done)
		other.Close()
	}
}

func TestDeferredCleanupIsNoReasonToRest(t *testing.T) {
	c := pgtest.StartFresh(t, pgtest.BinDirOf(t, 13), "vacuum_defer_cleanup_age = 10")
	r := &run{Config: Config{ConnString: c.AdminString(), StateDir: state.Dir(c.StateDir), Log: func(string) {}}, database: pgtest.Database}
	for range 2 {
		if result, err := r.pass(t.Context(), 10*leastDeadRows); err != nil || len(result.catalogs) == 0 {
			t.Fatalf("the pass gave %+v, %v", result, err)
		}
	}
}

func TestOnlyALockThatLastsCausesALongRest(t *testing.T) {
	c := pgtest.Start(t)
	var log []string
	r := &run{Config: Config{ConnString: c.AdminString(), StateDir: state.Dir(c.StateDir), Log: func(line string) { log = append(log, line) }}, database: pgtest.Database}
	c.Admin().Exec("BEGIN", "LOCK pg_attribute")
	if rest := r.report(r.pass(t.Context(), 0)); rest != betweenPasses || len(log) > 0 {
		t.Errorf("at first it rests for %s, and says %q", rest, log)
	}
	r.heldSince = r.heldSince.Add(-time.Minute)
	if rest := r.report(r.pass(t.Context(), 0)); rest <= betweenPasses || !strings.Contains(fmt.Sprint(log), "exclusive lock on pg_attribute") {
		t.Errorf("a minute later it rests for %s, and says %q", rest, log)
	}
}

func TestAStandbyIsLeftAlone(t *testing.T) {
	v := &Vacuumer{databases: map[string]*need{}}
	now := time.Now()
	s := pgstat.Snapshot{TakenAt: now, Database: "erp"}
	s.Server.At, s.Catalogs = now, pgstat.Section[[]pgstat.Catalog]{At: now, Value: []pgstat.Catalog{{DeadRows: 1e6}}}
	s.Databases.Value = []pgstat.Database{{Name: "erp"}}
	for inRecovery, want := range map[bool]string{false: "erp", true: ""} {
		s.Server.Value.InRecovery = inRecovery
		v.Note(s, nil)
		if got, _ := v.next(); got != want {
			t.Errorf("in recovery %v: it would vacuum %q", inRecovery, got)
		}
	}
}
