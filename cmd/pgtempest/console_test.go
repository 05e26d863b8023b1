package main

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/moby/sys/mountinfo"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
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

func TestSessionsAreEndedOnlyAfterAYes(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	victim, bystander := c.App(), c.App()
	statement := "SELECT pg_sleep(600) /* \x1b[2J " + strings.Repeat("padding ", 60) + "lastword */"
	cancelled := make(chan error)
	go func() { cancelled <- victim.Try(statement) }()

	term := console(t, c)
	term.Press("2/sleep", pgtest.Enter)
	term.Await("SELECT pg_sle")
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
	defer syscall.Kill(c.PID(), syscall.SIGCONT) //nolint:errcheck // it matters only if the test ends early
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
		term.Await("Reconnecting: no PostgreSQL server", "─ stale", "pg_class") // what was last read stays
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
		{"TERM=screen", true, true}, {"NO_COLOR=1", false, true}, {"LANG=C", true, false},
		{"TERM=linux", true, false}, {"TERM=vt100", false, false},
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

func TestTheConsoleSwitchesToAnotherDatabase(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	admin := c.Admin()
	admin.Exec("CREATE DATABASE crm")
	term := console(t, c)
	term.Await("erp@", "pg_class")
	term.Press("d", pgtest.DownArrow)
	term.Await("▸ crm")
	term.Press(pgtest.Enter, "3")
	term.Await("crm@", "Catalogs of crm", "pg_class")
	pgtest.Until(t, "it leaves the first database", func() bool {
		return pgtest.Value[int](admin,
			"select count(*) from pg_stat_activity where datname = 'erp' and application_name like 'pgtempest%' and pid <> pg_backend_pid()") == 0
	})
	if term.Press("q"); term.Wait() != 0 {
		t.Errorf("it ended badly:\n%s", term.Screen())
	}
}

func TestWithNoDatabaseNamedTheConsoleCoversThemAll(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	admin := c.Admin()
	admin.Exec(`CREATE DATABASE "Склад"`)
	c.App().Exec("CREATE TEMP TABLE held AS SELECT 1 id")
	store := c.Connect("Склад", pgtest.Superuser)
	store.Exec(`DO $$ BEGIN FOR i IN 1..120 LOOP
		EXECUTE (SELECT 'CREATE TEMP TABLE wide (' || string_agg('c' || n || ' int', ',') || '); DROP TABLE wide'
			FROM generate_series(1, 1200) n);
	END LOOP; END $$`)
	attributes := func() int64 { return pgtest.Value[int64](store, "select pg_relation_size('pg_attribute')") }
	bloated := attributes()

	cmd := c.Pgtempest("--refresh", "200ms")
	cmd.Env = append(cmd.Env, "PGDATABASE=")
	term := pgtest.NewTerminal(t, cmd, 80, 24)
	term.Await("Temp files, cluster", "Catalog of Склад", "Склад: The catalogs waste")
	term.Press("7/erp", pgtest.Enter)
	term.Await("▸erp", "8 KiB")
	term.Press(pgtest.Enter)
	term.Await("erp@", "Catalog of erp", "pg_class", "Who holds the space in erp", "esc all databases")
	term.Press(pgtest.Escape)
	term.Await("▸7 Databases", "Склад: The catalogs waste")
	term.Press("5")
	term.Await("catalog-bloat, warning, database Склад")
	term.Press("R")
	term.Await("Type yes")
	term.Press("yes", pgtest.Enter)
	if term.Await("✓ Done"); attributes() > bloated/4 {
		t.Errorf("pg_attribute went from %d to %d bytes", bloated, attributes())
	}
	term.Press("q")
	term.Wait()

	term = pgtest.NewTerminal(t, c.Pgtempest("replay"), 80, 24)
	term.Await("cluster ", "replay")
	term.Press("7/erp", pgtest.Enter, pgtest.Enter)
	term.Await("erp@", "Who holds the space in erp", "8 KiB")
	term.Press(pgtest.Escape)
	term.Await("▸7 Databases")
}
