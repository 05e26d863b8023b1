package main

import (
	"encoding/base64"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/moby/sys/mountinfo"

	"github.com/pgtempest/pgtempest/internal/history"
	"github.com/pgtempest/pgtempest/internal/pgtest"
	"github.com/pgtempest/pgtempest/internal/sandbox"
	"github.com/pgtempest/pgtempest/pgstat"
)

func console(t *testing.T, c *pgtest.Cluster) *pgtest.Terminal {
	t.Helper()
	return pgtest.NewTerminal(t, c.Pgtempest("--refresh", "200ms"), 80, 24)
}

func ramDisksIn(t *testing.T, dir string) []*mountinfo.Info {
	t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	pgtest.Must(t, err)
	return mounts
}

// throughWizard is the ordinary operator's way: Enter, Enter, yes.
func throughWizard(term *pgtest.Terminal) {
	term.Await("1 Overview")
	term.Press("6")
	term.Await("Ready. Press Enter")
	term.Press(pgtest.Enter)
	term.Await("What should move", pgtest.App)
	term.Press(pgtest.Enter)
	term.Await("Type yes")
	term.Press("yes", pgtest.Enter)
}

func TestTheWizardMovesTablesToRAMAndBack(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	pooled := c.App()
	pooled.Exec("CREATE TEMP TABLE old AS SELECT 1 id", "SELECT * FROM old")
	started := pgtest.Value[string](pooled, "select pg_postmaster_start_time()::text")

	term := console(t, c)
	term.Await("on disk         1", "None: temp tables are on disk", "pg_class")
	term.Press("6")
	term.Await("Ready. Press Enter")
	term.Press(pgtest.Enter)
	term.Await("What should move", pgtest.App, "emp tables take 8 KiB now")
	term.Press(pgtest.UpArrow, pgtest.UpArrow, pgtest.CtrlU, "48", pgtest.Enter)
	term.Await("write 48M or 48G")
	term.Press(" mb", pgtest.Enter)
	term.Await("Mount a RAM disk of 48 MiB", "Type yes")
	term.Resize(200, 150)
	term.Await("CREATE TABLESPACE temp_ram", "+tmpfs", "mount -t tmpfs", "GRANT CREATE ON TABLESPACE temp_ram TO erp_app", "pg_reload_conf")
	term.Resize(80, 24)
	if fstab, _ := os.ReadFile(c.Fstab); string(fstab) != pgtest.Fstab || len(ramDisksIn(t, c.Home)) != 0 {
		t.Fatal("something changed before the yes")
	}
	term.Press("yes", pgtest.Enter)
	term.Await("Done: a temp table of erp_app")
	term.Press(pgtest.Enter)
	term.Await("0% in RAM", fmt.Sprint(pooled.PID), "they move when it reconnects")

	pooled.Close()
	fresh := c.App()
	fresh.Exec("CREATE TEMP TABLE new AS SELECT 1 id")
	var disk syscall.Statfs_t
	pgtest.Must(t, syscall.Statfs(c.DataDir()+"/"+pgtest.Value[string](fresh, "select pg_relation_filepath('new')"), &disk))
	if size := int64(disk.Blocks) * disk.Bsize; size != 48<<20 {
		t.Errorf("the table is on a file system of %d bytes", size)
	}
	term.Await("100% in RAM", "no temp table is on disk")
	term.Press(pgtest.Enter)
	term.Await("YOUR WORKLOAD")
	term.Press(pgtest.Escape)
	term.Await("● Migration")
	if now := pgtest.Value[string](fresh, "select pg_postmaster_start_time()::text"); now != started {
		t.Error("the server was restarted")
	}

	fresh.Close()
	term.Press("u")
	term.Await("Type yes")
	term.Press("y", pgtest.Enter)
	term.Await("✓ Done")
	if fstab, _ := os.ReadFile(c.Fstab); string(fstab) != pgtest.Fstab || len(ramDisksIn(t, c.Home)) != 0 {
		t.Errorf("undo left a mount, or this fstab:\n%s", fstab)
	}
}

func TestTheWizardStopsForStandbysAndShowsWhatSlipsPastTheGuard(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	app := c.App()
	c.Admin().Exec("SELECT pg_create_physical_replication_slot('offline_standby')")
	term := console(t, c)
	term.Await("1 Overview")
	term.Press("6")
	term.Await("Ready. Press Enter", "offline_standby")
	term.Press(pgtest.Enter)
	term.Await("What should move")
	term.Press(pgtest.Enter)
	term.Await("Prepare the standbys", "offline_standby", "pgtempest setup")
	term.Press("yes", pgtest.Enter) // not enough here
	term.Await("● Choose")
	term.Press(pgtest.Enter)
	term.Await("Prepare the standbys")
	term.Press("S")
	term.Await("Type yes")
	term.Press("yes", pgtest.Enter)
	term.Await("Done: a temp table of erp_app", "base backup")

	app.Exec("EXPLAIN ANALYZE CREATE TABLE ledger TABLESPACE temp_ram AS SELECT 1 id")
	term.Press("5")
	term.Await("permanent-in-ram, critical", "public.ledger")
}

func TestAFindingIsFixedFromItsPane(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	if result := pgtest.Finish(t, c.Pgtempest("setup", "--yes", "--size", "8M", "--role", pgtest.App)); result.Code != 0 {
		t.Fatalf("%+v", result)
	}
	app := c.App()
	app.Exec("CREATE TEMP TABLE hog (note text)")
	if app.Try("INSERT INTO hog SELECT repeat('x', 1000) FROM generate_series(1, 20000)") == nil {
		t.Fatal("the RAM disk did not fill")
	}
	term := console(t, c)
	term.Await("full now", " ! RAM disk")
	term.Press("5")
	term.Await("ram-disk-filling, critical")
	term.Press("f")
	term.Await("16 MiB", "Type yes")
	term.Press("yes", pgtest.Enter)
	term.Await("✓ Done")
	app.Exec("INSERT INTO hog VALUES ('room again')")
	term.Press("1")
	term.Await("of 16 MiB")
}

func TestADroppedLineDoesNotStopAChange(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.App().Exec("CREATE TEMP TABLE old (id int)")
	// The grant waits for this transaction, which holds the plan still while the line is cut.
	blocker := c.Connect("postgres", pgtest.Superuser)
	blocker.Exec("BEGIN", "LOCK pg_tablespace IN SHARE MODE")
	term := console(t, c)
	throughWizard(term)
	term.Await("▸ Create the tablespace")
	term.HangUp()
	blocker.Exec("COMMIT")
	if code := term.Wait(); code != 0 {
		t.Errorf("exit %d", code)
	}
	if again := pgtest.Finish(t, c.Pgtempest("setup", "--yes", "--json")); !strings.Contains(again.Stdout, `"changed": false`) {
		t.Errorf("the setup was not finished: %+v", again)
	}
}

func TestSessionsAreEndedOnlyAfterAYes(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	victim, bystander := c.App(), c.App()
	statement := "SELECT pg_sleep(600) /* \x1b[2J " + strings.Repeat("padding ", 60) + "lastword */"
	cancelled := make(chan error)
	go func() { cancelled <- victim.Try(statement) }()

	term := console(t, c)
	term.Press("2/sleep", pgtest.Enter)
	term.Await("pg_sleep")
	term.Press(pgtest.Enter)
	term.Await("lastword", "\ufffd[2J")
	term.Press("y")
	copied := base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(statement, "\x1b", "\ufffd")))
	pgtest.Until(t, "it is copied", func() bool { return strings.Contains(term.Output(), "\x1b]52;c;"+copied+"\a") })

	for _, key := range []string{"C", "K"} {
		term.Press(key)
		term.Await("Type yes", fmt.Sprint(victim.PID))
		term.Press("yes", pgtest.Enter)
		term.Await("✓ Done")
		term.Press(pgtest.Enter)
		if key == "C" && !strings.Contains(fmt.Sprint(<-cancelled), "canceling statement") {
			t.Fatal("the statement was not cancelled")
		}
	}
	pgtest.Until(t, "the session ends", func() bool { return victim.Try("SELECT") != nil })
	bystander.Exec("SELECT")
}

func TestTheTerminalIsRestoredHoweverItEnds(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	for name, end := range map[string]func(*pgtest.Terminal){
		"q":       func(term *pgtest.Terminal) { term.Press("q") },
		"Ctrl-C":  func(term *pgtest.Terminal) { term.Press("/", pgtest.CtrlC) },
		"SIGTERM": func(term *pgtest.Terminal) { pgtest.Must(t, term.Cmd.Process.Signal(syscall.SIGTERM)) },
		"SIGHUP":  func(term *pgtest.Terminal) { pgtest.Must(t, term.Cmd.Process.Signal(syscall.SIGHUP)) },
		"SIGQUIT": func(term *pgtest.Terminal) { pgtest.Must(t, term.Cmd.Process.Signal(syscall.SIGQUIT)) },
	} {
		term := console(t, c)
		if term.Await("pg_class"); term.Restored() {
			t.Fatal("the console does not have the terminal")
		}
		end(term)
		if code := term.Wait(); code != 0 || !term.Restored() {
			t.Errorf("after %s: exit %d, restored %v", name, code, term.Restored())
		}
		if query := regexp.MustCompile("\x1b(]1[01];\\?|\\[6n)").FindString(term.Output()); query != "" {
			t.Errorf("it asked the terminal %q", query)
		}
	}
}

func TestKeysAnswerWhileTheServerDoesNot(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.App().Exec("CREATE TEMP TABLE old (id int)")
	pgtest.Must(t, syscall.Kill(c.PID(), syscall.SIGSTOP))
	defer syscall.Kill(c.PID(), syscall.SIGCONT) //nolint:errcheck // only for a test that ends early
	term := console(t, c)
	term.Await("on disk         1")
	term.Press("?")
	term.Await("Everywhere")
	term.Press("1")
	term.Await("Reconnecting: no answer")
	pgtest.Must(t, syscall.Kill(c.PID(), syscall.SIGCONT))
	term.Await("pg_class", "primary")
}

func TestTheConsoleOutlivesItsServer(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	term := console(t, c)
	for _, mode := range []syscall.Signal{sandbox.Fast, sandbox.Immediate} {
		c.App().Exec("CREATE TEMP TABLE old AS SELECT 1 id")
		term.Await("on disk         1", "pg_class")
		c.Stop(mode)
		term.Await("Reconnecting: no PostgreSQL server", "Temp files ──────────────── stale", "on disk         1")
		c.Up()
		term.AwaitGone("stale")
	}
}

func TestPlainerTerminals(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	colour := regexp.MustCompile(`\x1b\[(\d+;)*3\d(;\d+)*m`)
	for _, want := range []struct {
		variable       string
		colour, glyphs bool
	}{
		{"TERM=screen", true, true}, {"NO_COLOR=1", false, true}, {"LANG=C", true, false}, {"TERM=linux", true, false}, {"TERM=vt100", false, false},
	} {
		cmd := c.Pgtempest()
		cmd.Env = append(cmd.Env, want.variable)
		term := pgtest.NewTerminal(t, cmd, 80, 24)
		term.Await("pg_class", "q quit")
		output := term.Output()
		if colour.MatchString(output) != want.colour || (utf8.RuneCountInString(output) < len(output)) != want.glyphs {
			t.Errorf("with %s it sent %q", want.variable, output)
		}
	}
	cmd := c.Pgtempest()
	cmd.Env = append(cmd.Env, "TERM=dumb")
	term := pgtest.NewTerminal(t, cmd, 120, 24)
	if term.Await("use pgtempest status"); term.Wait() != exitUsage {
		t.Error("a dumb terminal is not a usage error")
	}
}

func TestReplayShowsWhatTheConsoleSawWithNoServer(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.MountByHand("fast", "8m")
	term := console(t, c)
	term.Await("in RAM          0", "pg_class")
	// recorded waits for a sample that passes the check, and returns its time of day.
	recorded := func(check func(history.Sample) bool) (clock string) {
		pgtest.Until(t, "it is recorded", func() bool {
			dirs, _ := history.List(c.StateDir)
			if recording, err := history.Open(append(dirs, "")[0]); err == nil {
				_, last := recording.Span()
				sample, ok := recording.At(last)
				clock = last.Local().Format(time.TimeOnly)
				return ok && check(sample)
			}
			return false
		})
		return clock
	}
	calm := recorded(func(s history.Sample) bool { return s.Snapshot.TempFiles.Known() })
	recorded(func(s history.Sample) bool { return s.Snapshot.TakenAt.Local().Format(time.TimeOnly) != calm })
	c.Admin().Exec("CREATE TABLE ledger TABLESPACE fast AS SELECT 1 id", "CREATE TEMP TABLE secret_name AS SELECT 1 id")
	recorded(func(s history.Sample) bool {
		return len(s.Snapshot.Lasting.Value) > 0 && slices.ContainsFunc(s.Snapshot.Sessions.Value, func(s pgstat.Session) bool { return s.Kind == "CREATE TEMP" })
	})
	term.Press("q")
	term.Wait()
	c.Stop(syscall.SIGINT)

	term = pgtest.NewTerminal(t, c.Pgtempest("replay", "--at", calm), 100, 30)
	term.Await(calm+"  replay", "in RAM          0")
	term.Press("\x1b[C")
	term.AwaitGone(calm)
	term.Press("\x1b[D")
	term.Await(calm)
	term.Press("]")
	term.Await(" ! ")
	term.Press("[")
	term.AwaitGone(" ! ")
	term.Press("nnn") // the setup by hand has findings of its own
	term.Await(" ! ")
	term.Press("t", "never", pgtest.Enter)
	term.Await(`"never"`)
	term.Press(pgtest.CtrlU, calm, pgtest.Enter)
	term.Await(calm + "  replay")
	term.Press(" 2")
	if screen := term.Await("CREATE TEMP"); strings.Contains(screen, "secret_name") {
		t.Errorf("statement text was recorded:\n%s", screen)
	}
	term.Press("K")
	term.Await("This is a recording")
}
