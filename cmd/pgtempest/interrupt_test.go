package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestAnInterruptedPlanWaitsForItsStatement(t *testing.T) {
	t.Parallel()
	pgtest.NeedRoot(t)
	c := pgtest.Start(t)
	admin := c.Admin()
	// This statement outlasts its first cancel request, as one does that the request overtakes.
	admin.Exec(`CREATE FUNCTION slow() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
		BEGIN PERFORM pg_sleep(600); EXCEPTION WHEN query_canceled THEN NULL; END;
		PERFORM pg_sleep(600); END $$`, "CREATE EVENT TRIGGER slow ON ddl_command_start EXECUTE FUNCTION slow()")
	setup := startDaemon(t, c.Pgtempest("setup", "--yes", "--no-service", "--size", "16M"))
	const sleepers = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
	pgtest.Until(t, "the statement", func() bool { return pgtest.Value[int](admin, sleepers) == 1 })
	if setup.end(syscall.SIGINT) == nil || pgtest.Value[int](admin, sleepers) != 0 {
		t.Error("it exited with 0, or before its statement had ended")
	}
	t.Log(setup.log())
	for _, want := range []string{"interrupted", "Step 1 is done: ", " is not done: "} {
		if !strings.Contains(setup.log(), want) {
			t.Errorf("it does not say %q", want)
		}
	}
}

func TestInterruptedRecyclingNamesTheSessionsThatItEnded(t *testing.T) {
	t.Parallel()
	pgtest.NeedRoot(t)
	c := pgtest.Start(t)
	planRun(t, c, 0, "Done", "setup", "--yes", "--no-service", "--size", "16M")
	empty, listener := c.App(), c.App()
	listener.Exec("CREATE TEMP TABLE t (id int)", "LISTEN jobs")
	empty.Exec("CREATE TEMP TABLE t (id int)")
	undo := startDaemon(t, c.Pgtempest("undo", "--yes", "--recycle"))
	admin := c.Admin()
	pgtest.Until(t, "the empty session to go", func() bool {
		return pgtest.Value[bool](admin, "select not exists (select from pg_stat_activity where pid = $1)", empty.PID)
	})
	if undo.end(syscall.SIGINT) == nil || !strings.Contains(undo.log(), "So far, it ended 1 session: pid ") {
		t.Error("it does not say what it had done")
	}
	listener.Exec("select")
}
