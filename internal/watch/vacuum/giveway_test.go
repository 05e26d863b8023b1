package vacuum

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/output/metrics"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/watch/job"
	"github.com/pgtempest/pgtempest/pgstat"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func newRun(t *testing.T, c *pgtest.Cluster) *run {
	env := job.Env{Reporter: job.NewReporter(state.Dir(c.StateDir), func(string) {})}
	env.Server = func() *connect.Config { return new(pgtest.Parse(t, c.AdminString())) }
	t.Cleanup(env.Close)
	return &run{Env: env, database: pgtest.Database}
}

func TestAPassGivesWayToWhoeverWaitsForIt(t *testing.T) {
	// This takes the lock of a vacuum, and never ends by itself.
	const endless = "DO $$ BEGIN LOCK pg_attrdef IN SHARE UPDATE EXCLUSIVE MODE; PERFORM pg_sleep(600); END $$"
	c := pgtest.Start(t)
	for _, waiter := range []struct {
		database, statement string
		reason              error
	}{{pgtest.Database, "VACUUM FULL pg_attrdef", errGaveWay}, {"postgres", "DROP DATABASE erp", connect.ErrBeingChanged}} {
		r, ended := newRun(t, c), make(chan error)
		go func() {
			ended <- r.visit(t.Context(), func(ctx context.Context, guest *connect.Guest, conn *connect.Conn) error {
				return execGivingWay(ctx, guest, conn, []string{endless})
			})
		}()
		other := c.Connect(waiter.database, pgtest.Superuser)
		pgtest.Until(t, "the pass has begun", func() bool {
			return pgtest.Value[bool](other, "select exists (select from pg_stat_activity where wait_event = 'PgSleep')")
		})
		done := make(chan error)
		go func() { done <- other.Try(waiter.statement) }()
		if err := <-ended; !errors.Is(err, waiter.reason) {
			t.Errorf("the pass ended with %v", err)
		}
		pgtest.Must(t, <-done)
		other.Close()
	}
}

func TestDeferredCleanupIsNoReasonToRest(t *testing.T) {
	c := pgtest.StartFresh(t, pgtest.BinDirOf(t, 13), "vacuum_defer_cleanup_age = 10")
	r := newRun(t, c)
	for range 2 {
		result, err := r.pass(t.Context(), 10*leastDeadRows)
		if err != nil || len(result.catalogs) == 0 {
			t.Fatalf("the pass gave %+v, %v", result, err)
		}
	}
}

func TestOnlyALockThatLastsCausesALongRest(t *testing.T) {
	c := pgtest.Start(t)
	r := newRun(t, c)
	c.Admin().Exec("BEGIN", "LOCK pg_attribute")
	rest := r.report(r.pass(t.Context(), 0))
	if rest != betweenPasses || r.said != "" {
		t.Errorf("at first it rests for %s, and says %q", rest, r.said)
	}
	r.heldSince = r.heldSince.Add(-time.Minute)
	rest = r.report(r.pass(t.Context(), 0))
	if rest <= betweenPasses || !strings.Contains(r.said, "exclusive lock on pg_attribute") {
		t.Errorf("a minute later it rests for %s, and says %q", rest, r.said)
	}
}

func TestAStandbyIsLeftAlone(t *testing.T) {
	v := &Vacuumer{databases: map[string]*need{}}
	now := time.Now()
	s := pgstat.Snapshot{TakenAt: now, Focus: "erp"}
	catalogs := pgstat.Reading[[]pgstat.Catalog]{At: now, Value: []pgstat.Catalog{{DeadRows: 1e6, Counted: now}}}
	s.Server.At, s.Databases.Value = now, []pgstat.Database{{Name: "erp", Catalogs: catalogs}}
	for inRecovery, want := range map[bool]string{false: "erp", true: ""} {
		s.Server.Value.InRecovery = inRecovery
		v.Note(&metrics.Reading{Snapshot: s})
		if got, _ := v.next(); got != want {
			t.Errorf("in recovery %v: it would vacuum %q", inRecovery, got)
		}
	}
}
