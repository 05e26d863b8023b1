package remedy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/remedy"
	"github.com/pgtempest/pgtempest/pgstat"
)

// waitsForLock starts a statement, and returns once it waits.
func (r *rig) waitsForLock(session *pgtest.Session, statement string) {
	r.t.Helper()
	session.Background(statement)
	outside := r.Connect("postgres", pgtest.Superuser)
	defer outside.Close()
	pgtest.Until(r.t, "it waits", func() bool {
		return pgtest.Value[bool](outside, "select cardinality(pg_blocking_pids($1)) > 0", session.PID)
	})
}

// follows is finds for a monitor that keeps running, as the console's does.
func (r *rig) follows(id string, parts ...string) (s pgstat.Snapshot) {
	r.t.Helper()
	m := r.watch("")
	defer m.Close()
	pgtest.Eventually(r.t, func() error {
		s = <-m.Snapshots()
		return shows(s, id, parts...)
	})
	return s
}

func TestTheRootBehindAVacuumFullIsNamedAndEnded(t *testing.T) {
	r := start(t)
	root, vacuum := r.App(), r.Admin()
	var creators []*pgtest.Session
	for range 8 {
		creators = append(creators, r.App())
	}
	root.Exec("BEGIN", "SELECT count(*) FROM pg_depend")
	r.waitsForLock(vacuum, "VACUUM FULL pg_depend")
	for _, creator := range creators {
		r.waitsForLock(creator, "CREATE TEMP TABLE t (id int)")
	}
	name := fmt.Sprintf("pid %d (idle in transaction) of role erp_app on the local socket", root.PID)
	s := r.follows(diagnose.BlockedSessions, "critical", "9 sessions blocked", name+" is first in the chain, and holds up 9 sessions",
		fmt.Sprintf("pid %d blocks pid %d: VACUUM", root.PID, vacuum.PID), fmt.Sprintf("pid %d blocks pid ", vacuum.PID),
		"and 3 more: CREATE TEMP",
		"a lock on pg_depend", fmt.Sprintf("pg_terminate_backend(%d)", root.PID))
	locks, next := diagnose.CatalogLocks(&s), diagnose.LockAdvice(&s, s.Database(pgtest.Database))
	if len(locks) != 1 || !strings.HasPrefix(locks[0], name) || !strings.HasSuffix(next, fmt.Sprintf("pg_terminate_backend(%d)", root.PID)) {
		t.Errorf("of the lock it says %q, and %s", locks, next)
	}
	r.fix(s, diagnose.BlockedSessions, remedy.Options{})
	r.clears(diagnose.BlockedSessions)
	if r.alive(root.PID) || !r.alive(vacuum.PID) {
		t.Error("it ended the wrong session")
	}
}

func TestARootThatHasMovedOnIsNotEnded(t *testing.T) {
	r := start(t)
	root, first, second := r.App(), r.App(), r.App()
	root.Exec("CREATE TABLE t AS SELECT 1 id", "BEGIN", "UPDATE t SET id = 1")
	r.waitsForLock(first, "UPDATE t SET id = 1")
	r.waitsForLock(second, "UPDATE t SET id = 1")
	s := r.follows(diagnose.BlockedSessions, "warning", "2 sessions blocked", fmt.Sprint("by pid ", root.PID), "for a row")
	plan := r.plan(s, diagnose.BlockedSessions, remedy.Options{})
	root.Exec("COMMIT", "BEGIN")
	err := plan.Apply(t.Context(), nil)
	if err == nil || !strings.Contains(err.Error(), "no longer blocks") || !r.alive(root.PID) {
		t.Errorf("got %v", err)
	}
}

func TestBlockersThatFixMustLeave(t *testing.T) {
	r := start(t, "max_prepared_transactions = 1")
	holder := r.App()
	holder.Exec("SELECT pg_advisory_lock(1)")
	r.waitsForLock(r.App(), "SELECT pg_advisory_lock(1)")
	r.follows(diagnose.BlockedSessions, "info", "an advisory lock")

	holder.Exec("SELECT pg_advisory_unlock(1)", "CREATE TABLE t (id int)", "BEGIN", "LOCK t", "PREPARE TRANSACTION 'left'")
	r.waitsForLock(r.App(), "TABLE t")
	s := r.follows(diagnose.BlockedSessions, "warning", "by a prepared transaction")
	_, err := remedy.Plan(t.Context(), r.target, s, diagnose.BlockedSessions, remedy.Options{})
	wantRefusal(t, err, "pg_prepared_xacts")
}

func TestShortWaitsAreNoFindingAndAreNotAskedAbout(t *testing.T) {
	r := start(t, "log_statement = all")
	r.App().Exec("CREATE TABLE t AS SELECT 1 id")
	for range 3 {
		r.load(r.AppString(), "teller", 0, "SELECT 1", "BEGIN", "UPDATE t SET id = 1", "SELECT pg_sleep(0.02)", "COMMIT")
	}
	pgtest.Eventually(t, func() error {
		s := r.look()
		pgtest.Must(t, lacks(s, diagnose.BlockedSessions))
		for _, wait := range s.Waits.Value.Average {
			if wait.Type == "Lock" {
				return nil
			}
		}
		return fmt.Errorf("nobody waits: %+v", s.Waits)
	})
	if strings.Contains(r.Log(), "pg_blocking_pids") {
		t.Error("it asked for blockers")
	}
}
