package remedy_test

import (
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/provision/fix"
)

func startOf(s *pgtest.Session) time.Time {
	return pgtest.Value[time.Time](s, "select backend_start from pg_stat_activity where pid = pg_backend_pid()")
}

func TestAnOrdinaryRoleCancelsOnlyWhatItMay(t *testing.T) {
	r := start(t)
	victim, admin := r.App(), r.Admin()
	started := startOf(victim)
	ended := make(chan error)
	go func() { ended <- victim.Try("select pg_sleep(600)") }()
	pgtest.Until(t, "it sleeps", func() bool {
		return pgtest.Value[bool](admin, "select count(*) = 1 from pg_stat_activity where wait_event = 'PgSleep'")
	})

	r.target.Server = pgtest.Parse(r.t, r.AppString())
	_, err := fix.PlanEndSession(t.Context(), r.target, fix.Session{PID: admin.PID, Started: startOf(admin)})
	wantRefusal(t, err, "may not see and signal")
	_, err = fix.PlanCancelStatement(t.Context(), r.target, fix.Session{PID: victim.PID, Started: started.Add(time.Microsecond)})
	wantRefusal(t, err, "has ended")

	plan, err := fix.PlanCancelStatement(t.Context(), r.target, fix.Session{PID: victim.PID, Started: started})
	pgtest.Must(t, err)
	pgtest.Must(t, plan.Apply(t.Context(), nil))
	if err := <-ended; !connect.HasCode(err, connect.QueryCanceled) {
		t.Errorf("the statement ended with %v", err)
	}
	victim.Exec("select 1")
}

func TestTheHolderOfACatalogLockIsEnded(t *testing.T) {
	r := start(t)
	holder := r.Admin()
	started := startOf(holder)
	holder.Exec("BEGIN", "LOCK pg_class")
	plan, err := fix.PlanEndSession(t.Context(), r.target, fix.Session{PID: holder.PID, Started: started})
	pgtest.Must(t, err)
	if !strings.Contains(strings.Join(plan.Warnings, " "), "cannot be counted") {
		t.Errorf("the review does not say what it cannot check: %q", plan.Warnings)
	}
	pgtest.Must(t, plan.Apply(t.Context(), nil))
	if r.alive(holder.PID) {
		t.Error("the holder is still there")
	}
	wantRefusal(t, plan.Apply(t.Context(), nil), "has ended")
	events, err := state.Dir(r.StateDir).Tail(9)
	if err != nil || len(events) != 2 || events[1].Step != "terminate" || events[1].Outcome != state.Done {
		t.Errorf("the journal has %+v, %v", events, err)
	}
}
