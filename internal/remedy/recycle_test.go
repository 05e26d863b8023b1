package remedy_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/remedy"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/fix"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func (r *rig) session(statements ...string) *pgtest.Session {
	s := r.App()
	s.Exec(statements...)
	return s
}

const emptyTable = "CREATE TEMP TABLE draft (id serial PRIMARY KEY, note text)"

func TestRecyclingEndsOnlySessionsWithNothingToLose(t *testing.T) {
	r := start(t)
	var empty []*pgtest.Session
	for range 6 {
		empty = append(empty, r.session(emptyTable, "INSERT INTO draft DEFAULT VALUES", "TRUNCATE draft"))
	}
	changesItsMind := r.session(emptyTable)
	kept := map[string]*pgtest.Session{
		"has a row":            r.session(emptyTable, "CREATE TEMP TABLE edits AS SELECT 1"),
		"is in a transaction":  r.session(emptyTable, "BEGIN"),
		"has an advisory lock": r.session(emptyTable, "SELECT pg_advisory_lock(1)"),
		"has a partition": r.session("CREATE TEMP TABLE p (k int PRIMARY KEY) PARTITION BY LIST (k)",
			"CREATE TEMP TABLE p1 PARTITION OF p DEFAULT", "INSERT INTO p VALUES (1)"),
	}
	r.setup(ramdisk.Spec{Size: 16 * units.MiB})
	bystander := r.session(emptyTable)

	plan := r.plan(r.finds(diagnose.RoleOnDisk, "--recycle", "of 11 sessions"), diagnose.RoleOnDisk, remedy.Options{Recycle: true})
	for name, s := range kept {
		if !strings.Contains(strings.Join(plan.Warnings, "\n"), fmt.Sprint("Left alone: pid ", s.PID)) {
			t.Errorf("the session that %s is not listed in %q", name, plan.Warnings)
		}
	}
	changesItsMind.Exec("INSERT INTO draft DEFAULT VALUES")
	idleSince := ask[float64](r, "select extract(epoch from state_change)::float8 from pg_stat_activity where pid = $1", empty[0].PID)
	err := plan.Apply(t.Context(), nil)
	if !errors.Is(err, provision.ErrNotCured) || !strings.Contains(err.Error(), "is still on disk") {
		t.Errorf("five sessions of eleven stay on disk, and it says %v", err)
	}
	if idle := ask[float64](r, "select extract(epoch from now())::float8") - idleSince; idle < 10 {
		t.Errorf("a session was ended after %.1f s", idle)
	}
	if i := slices.IndexFunc(empty, func(s *pgtest.Session) bool { return r.alive(s.PID) }); i >= 0 {
		t.Errorf("empty session %d is still there", i)
	}
	kept["got a row after the review"], kept["is in RAM"] = changesItsMind, bystander
	for name, s := range kept {
		if !r.alive(s.PID) {
			t.Errorf("the session that %s was ended", name)
		}
	}
	_, err = remedy.Plan(t.Context(), r.target, r.finds(diagnose.RoleOnDisk, "of 5 sessions"), diagnose.RoleOnDisk,
		remedy.Options{Recycle: true})
	wantRefusal(t, err, "no session can be ended safely")
}

// works has some sessions take turns at TRUNCATE, until the end of the test or of the session.
func (r *rig) works(pause time.Duration, sessions ...*pgtest.Session) {
	done := make(chan struct{})
	r.t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for turn := 0; r.t.Context().Err() == nil; turn++ {
			_ = sessions[turn%len(sessions)].Try("INSERT INTO draft DEFAULT VALUES; TRUNCATE draft") // it may have been recycled
			time.Sleep(pause)
		}
	}()
}

func (r *rig) pool(size int) (sessions []*pgtest.Session) {
	for range size {
		sessions = append(sessions, r.session(emptyTable))
	}
	return sessions
}

func TestRecyclingEndsNobodyIfTheBusySessionsDoAllTheWork(t *testing.T) {
	for name, unused := range map[string]int{"alone": 0, "beside unused ones": 8} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			busy, _ := r.pool(2), r.pool(unused)
			r.setup(ramdisk.Spec{Size: 16 * units.MiB})
			r.works(100*time.Millisecond, busy...)
			_, err := remedy.Plan(t.Context(), r.target, r.finds(diagnose.RoleOnDisk), diagnose.RoleOnDisk, remedy.Options{Recycle: true})
			if !errors.Is(err, fix.ErrStaysOnDisk) || !strings.Contains(err.Error(), "2 sessions with 100% of the work") ||
				!strings.Contains(err.Error(), "reconnect") || strings.Contains(err.Error(), "8 idle sessions") != (unused > 0) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestRecyclingMovesAPoolThatComesRoundToEachSession(t *testing.T) {
	r := start(t)
	pool := r.pool(16)
	r.setup(ramdisk.Spec{Size: 16 * units.MiB})
	r.works(time.Second, pool...)
	pgtest.Until(t, "the pool is in its stride", func() bool {
		return ask[bool](r, "select query ~ 'TRUNCATE draft' from pg_stat_activity where pid = $1", pool[10].PID)
	})
	plan := r.plan(r.lookFor(pgstat.ChurnTime), diagnose.RoleOnDisk, remedy.Options{Recycle: true})
	if !strings.Contains(plan.Title, "End 16 idle sessions, to move 100% of the work") {
		t.Errorf("the review says %q, and %q", plan.Title, plan.Warnings)
	}
	pgtest.Must(t, plan.Apply(t.Context(), nil))
	if !slices.Contains(plan.Afterwards, "Of the work, 0% is still on disk.") {
		t.Errorf("afterwards it says %q", plan.Afterwards)
	}
}

func TestRecyclingIsRefusedWhereFilesProveNothing(t *testing.T) {
	r := start(t)
	_, err := fix.PlanRecycle(t.Context(), r.target, poolOf(r.session("CREATE TEMP TABLE t (id int)").PID))
	pgtest.Must(t, err)
	s := r.session("CREATE TEMP TABLE t (id int)")
	r.Run("/bin/rm", r.DataDir()+"/"+pgtest.Value[string](s, "select pg_relation_filepath('t')")) // as a 1C build would not have made it
	_, err = fix.PlanRecycle(t.Context(), r.target, poolOf(s.PID))
	wantRefusal(t, err, "no session can be ended safely")
}

func TestRecyclingIsRefusedAtTheReviewOnABuildThatHidesTempTables(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{Size: 16 * units.MiB})
	pooled := r.session(emptyTable)
	for _, database := range []string{pgtest.Database, "postgres", "template1"} { // only a 1C build has the setting itself
		r.Connect(database, pgtest.Superuser).Exec("ALTER FUNCTION pg_catalog.current_setting(text, bool) RENAME TO real_setting",
			`CREATE FUNCTION pg_catalog.current_setting(text, bool) RETURNS text LANGUAGE sql
			AS $$ SELECT CASE $1 WHEN 'enable_temp_rd_buffers' THEN 'off' ELSE pg_catalog.real_setting($1, $2) END $$`)
	}
	_, err := fix.PlanRecycle(t.Context(), r.target, poolOf(pooled.PID))
	wantRefusal(t, err, "enable_temp_rd_buffers")
	_, err = ramdisk.PlanUndo(t.Context(), r.target)
	pgtest.Must(t, err)
	r.target.Recycle = true
	_, err = ramdisk.PlanUndo(t.Context(), r.target)
	wantRefusal(t, err, "leave out --recycle")
}

func TestRecyclingFailsIfASessionLeavesItsTables(t *testing.T) {
	r := start(t, "max_locks_per_transaction = 10", "autovacuum = off")
	pooled := r.session(`DO $$ BEGIN FOR i IN 1..30 LOOP EXECUTE format('CREATE TEMP TABLE t%s (id int)', i); END LOOP; END $$`)
	plan, err := fix.PlanRecycle(t.Context(), r.target, poolOf(pooled.PID))
	pgtest.Must(t, err)
	// This leaves room to connect, but not to drop.
	r.session(`DO $$ BEGIN
		PERFORM pg_advisory_lock(g) FROM generate_series(1, 1000000) g;
		EXCEPTION WHEN out_of_memory THEN PERFORM pg_advisory_unlock(g) FROM generate_series(1, 30) g; END $$`)
	err = plan.Apply(t.Context(), nil)
	if !errors.Is(err, provision.ErrNotCured) || !strings.Contains(err.Error(), "After: 30") {
		t.Errorf("got %v", err)
	}
}

func TestAnUndoThatWaitsForAPoolRecyclesItOnlyIfAsked(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{Size: 16 * units.MiB})
	pooled, idle := r.session(emptyTable), r.session("SELECT 1")
	undo := func(target provision.Target) error {
		plan, err := ramdisk.PlanUndo(t.Context(), target)
		pgtest.Must(t, err)
		warned := strings.Contains(strings.Join(plan.Warnings, " "), "ends the idle sessions")
		if warned != target.Recycle {
			t.Errorf("with Recycle %v, the review says %q", target.Recycle, plan.Warnings)
		}
		return plan.Apply(t.Context(), nil)
	}
	impatient := r.target
	impatient.Wait = 2 * time.Second
	err := undo(impatient)
	if err == nil || !strings.Contains(err.Error(), "--recycle") || !r.alive(pooled.PID) {
		t.Fatalf("got %v, want a wait that offers --recycle", err)
	}
	r.target.Recycle = true
	pgtest.Must(t, undo(r.target))
	if r.alive(pooled.PID) || !r.alive(idle.PID) {
		t.Error("the wrong sessions were ended")
	}
}

func TestAnUndoRecyclesAPoolThatGotTheTablespaceAtLogin(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{Size: 16 * units.MiB})
	r.sql("ALTER ROLE " + pgtest.App + " SET temp_tablespaces = " + setup.DefaultName)
	pooled := r.session("SELECT 1")
	r.target.Recycle = true
	plan, err := ramdisk.PlanUndo(t.Context(), r.target)
	pgtest.Must(t, err)
	pgtest.Must(t, plan.Apply(t.Context(), func(p provision.Progress) {
		if p.State == provision.Waiting && strings.Contains(p.Detail, "RESET temp_tablespaces") {
			r.sql("ALTER ROLE " + pgtest.App + " RESET temp_tablespaces")
		}
	}))
	if r.alive(pooled.PID) {
		t.Error("the session is still there")
	}
}

func TestAFixThatFreesNothingFails(t *testing.T) {
	r := start(t, "max_locks_per_transaction = 10", "max_connections = 20", "autovacuum = off")
	hoarder := r.session(`DO $$ BEGIN FOR i IN 1..1500 LOOP
		EXECUTE format('CREATE TEMP TABLE t%s (id int, note text)', i); COMMIT; END LOOP; END $$`)
	plan, err := fix.PlanEndSession(t.Context(), r.target, fix.Session{PID: hoarder.PID, Started: startOf(hoarder)})
	pgtest.Must(t, err)
	if !strings.Contains(strings.Join(plan.Warnings, " "), "This may free nothing") {
		t.Errorf("the review does not warn: %q", plan.Warnings)
	}
	err = plan.Apply(t.Context(), nil)
	if !errors.Is(err, provision.ErrNotCured) || !strings.Contains(err.Error(), "After: 1,500") {
		t.Fatalf("got %v", err)
	}
	r.fix(r.finds(diagnose.OrphanedTempTables), diagnose.OrphanedTempTables, remedy.Options{}) // the next step that it names
}

func TestAFixFailsIfItsFindingStands(t *testing.T) {
	r := start(t)
	r.sql("CREATE TABLE stock AS SELECT 1 id", "GRANT ALL ON stock TO PUBLIC")
	r.session("BEGIN", "SELECT FROM stock")
	r.session("BEGIN", "SELECT FROM stock")
	r.Admin().Background("TRUNCATE stock")
	err := r.plan(r.follows(diagnose.BlockedSessions, "2 such chains"), diagnose.BlockedSessions, remedy.Options{}).Apply(t.Context(), nil)
	if !errors.Is(err, provision.ErrNotCured) || !strings.Contains(err.Error(), "Next: Have its application commit") {
		t.Errorf("got %v", err)
	}
}

func poolOf(pid int32) fix.Pool { return fix.Pool{Work: map[int32]fix.Work{pid: {Ever: 1}}} }
