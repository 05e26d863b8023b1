package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// planRun runs a command that carries out a plan, and checks how it ends.
func planRun(t *testing.T, c *pgtest.Cluster, code int, says string, args ...string) pgtest.Result {
	t.Helper()
	result := pgtest.Finish(t, c.Pgtempest(args...))
	if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, says) {
		t.Fatalf("%q: want exit %d and %q, got exit %d:\n%s\n%s", args, code, says, result.Code, result.Stdout, result.Stderr)
	}
	return result
}

func planJSON(t *testing.T, result pgtest.Result) (outcome struct {
	Format  int
	Changed bool
	Steps   []struct {
		ID, Result string
		Done       bool
	}
	Refused *struct{ Cause, Next string }
}) {
	t.Helper()
	pgtest.Must(t, json.Unmarshal([]byte(result.Stdout), &outcome))
	if outcome.Format != 1 || outcome.Steps == nil {
		t.Fatalf("no format or no steps in:\n%s", result.Stdout)
	}
	return outcome
}

func wantUntouched(t *testing.T, c *pgtest.Cluster) {
	t.Helper()
	fstab, _ := os.ReadFile(c.Fstab)
	mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(c.Folder.Path))
	tablespaces := pgtest.Value[int](c.Admin(), "select count(*) from pg_tablespace")
	if string(fstab) != pgtest.Fstab || len(mounts) > 0 || tablespaces != 2 {
		t.Fatalf("%d mounts, %d tablespaces, and fstab:\n%s", len(mounts), tablespaces, fstab)
	}
}

func TestSetupChangesNothingWithoutConsent(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	planRun(t, c, 0, "size=1536k", "setup", "--dry-run", "--size", "1,5 MiB")
	planRun(t, c, 0, "CREATE TABLESPACE temp_ram", "setup", "--dry-run", "--size", "1%")
	planRun(t, c, exitUsage, "add --yes", "setup")
	planRun(t, c, exitUsage, "ambiguous", "setup", "--yes", "--size", "512")
	planRun(t, c, exitUsage, "contradict", "setup", "--yes", "--dry-run")
	planRun(t, c, exitRefused, "--read-only", "setup", "--yes", "--read-only")
	planRun(t, c, exitRefused, "--read-only", "undo", "--yes", "--read-only")
	planRun(t, c, exitRefused, "not a superuser", "setup", "--yes", "--size", "5%", "-U", pgtest.App)
	planRun(t, c, 0, "Nothing to change", "undo")
	got := planJSON(t, planRun(t, c, 0, "", "setup", "--dry-run", "--json"))
	if got.Changed || len(got.Steps) == 0 || got.Steps[0].Done {
		t.Errorf("a dry run gave %+v", got)
	}
	got = planJSON(t, planRun(t, c, exitRefused, "Nothing was changed", "setup", "--yes", "--json", "--role", "ghost"))
	if got.Changed || got.Refused == nil {
		t.Errorf("a refusal gave %+v", got)
	}
	wantUntouched(t, c)
	if _, err := os.Stat(c.StateDir); err == nil {
		t.Error("the state directory was made")
	}
}

func TestSetupAndUndoUnattended(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	first := planJSON(t, planRun(t, c, 0, "[1/9]", "setup", "--yes", "--json", "--size", "16M", "--no-guard"))
	proof := first.Steps[len(first.Steps)-1]
	if !first.Changed || !proof.Done || !strings.Contains(proof.Result, "erp_app went to "+c.Home) {
		t.Errorf("the first run gave %+v", first)
	}
	second := planJSON(t, planRun(t, c, 0, "", "setup", "--yes", "--json"))
	if second.Changed || len(second.Steps) > 0 {
		t.Errorf("the second run gave %+v", second)
	}
	planRun(t, c, 0, "CREATE EVENT TRIGGER", "setup", "--yes", "--no-guard=false")

	pooled := c.App()
	pooled.Exec(`SET application_name = E'pool'`, "CREATE TEMP TABLE kept (id int)")
	planRun(t, c, exitFailed, fmt.Sprintf("pid %d (erp_app, pool)", pooled.PID), "undo", "--yes", "--wait", "0.2")
	pooled.Exec("INSERT INTO kept VALUES (1)")
	pooled.Close()
	planRun(t, c, 0, "Done.", "undo", "--yes")
	wantUntouched(t, c)
}

func TestReviewShowsNoEscapeOrPassword(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	const role = "evil\x1b[2J"
	c.Admin().Exec(`CREATE ROLE "` + role + `"`)
	pgtest.Must(t, os.WriteFile(c.Fstab, []byte("//nas/a /a cifs password=s3cret 0 0\n//nas/b /b cifs pass=s3cret 0 0"), 0o600))
	result := planRun(t, c, 0, "evil", "setup", "--yes", "--role", role)
	journal, _ := os.ReadFile(c.StateDir + "/journal.jsonl")
	shown := result.Stdout + result.Stderr + string(journal)
	if strings.Contains(shown, "\x1b") || strings.Contains(shown, "s3cret") {
		t.Errorf("%q", shown)
	}
}

func TestSetupAsksAndSurvivesAHangUp(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	term := pgtest.NewTerminal(t, c.Pgtempest("setup"), 120, 40)
	term.Await("Carry out this plan?")
	term.Press("\r")
	if code := term.Wait(); code != exitFailed {
		t.Errorf("exit %d after no", code)
	}
	wantUntouched(t, c)

	// The override makes the plan wait, so that the line drops in the middle of it.
	admin := c.Admin()
	admin.Exec("ALTER ROLE erp_app SET temp_tablespaces = ''")
	term = pgtest.NewTerminal(t, c.Pgtempest("setup"), 120, 40)
	term.Await("Carry out this plan?")
	term.Press("yes\r")
	term.Await("waiting for you")
	term.HangUp()
	admin.Exec("ALTER ROLE erp_app RESET temp_tablespaces")
	if code := term.Wait(); code != 0 {
		t.Errorf("exit %d after the hang-up", code)
	}
	planRun(t, c, 0, "Nothing to change", "setup")
}

func TestSetupSurvivesAClosedPipe(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	reader, writer, err := os.Pipe()
	pgtest.Must(t, err)
	reader.Close()
	defer writer.Close()
	cmd := c.Pgtempest("setup", "--yes")
	cmd.Stdout, cmd.Stderr = writer, writer
	pgtest.Must(t, cmd.Run())
	planRun(t, c, 0, "Nothing to change", "setup")
}

func TestSeveralDatabasesInOnePlanAndOneTakenOut(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.Admin().Exec("CREATE DATABASE склад")
	wantMounts := func(want int) {
		t.Helper()
		if mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(c.Folder.Path)); len(mounts) != want {
			t.Fatalf("%d mounts, want %d", len(mounts), want)
		}
	}
	planRun(t, c, exitRefused, `"typo" does not exist`, "setup", "-d", "typo", "-d", "erp", "--yes")
	planRun(t, c, exitUsage, "plain name", "setup", "-d", "dbname=склад", "-d", "erp", "--yes")
	planRun(t, c, 0, "the same statements as in step 4", "setup", "-d", "склад", "-d", "erp", "--dry-run")
	planRun(t, c, 0, "for database склад", "setup", "-d", "склад", "-d", "erp", "--size", "8M", "--yes")
	wantMounts(2)
	planRun(t, c, exitUsage, "one database", "undo", "--only", "", "--yes")
	planRun(t, c, exitRefused, "--read-only", "undo", "--only", "склад", "--yes", "--read-only")
	planRun(t, c, 0, "Done.", "undo", "--only", "склад", "--yes")
	wantMounts(1)
}
