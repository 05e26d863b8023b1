package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
)

func TestAReportQuotesStatementsButNoValues(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	wantResult(t, pgtest.Finish(t, onAll(c, "report", "--from", "1h ago")), exitFailed, "nothing is recorded")
	load := storm.Start(t.Context(), c.AppString(), storm.Client{Name: "<b>billing", Pause: 2 * time.Millisecond, Habit: func(int) []string {
		return []string{"CREATE TEMP TABLE cart (id int PRIMARY KEY, card text DEFAULT 'hunter2')", "DROP TABLE cart"}
	}})
	defer load.Stop()
	startDaemon(t, onAll(c, "watch", "--keep-shapes"))
	page := c.Folder.Path + "/report.html"
	for _, args := range [][]string{{"report"}, {"report", "--from", "1h ago", "-o", page}} {
		var text string
		pgtest.Until(t, "the report has the statement", func() bool {
			text = pgtest.Finish(t, onAll(c, args...)).Stdout
			html, _ := os.ReadFile(page) // there is none at first
			text += string(html)
			return strings.Contains(text, "CREATE TEMP TABLE cart") && strings.Contains(text, "billing")
		})
		leaks := strings.Contains(text, "hunter2") || len(args) > 1 && strings.Contains(text, "<b>")
		if leaks || !strings.Contains(text, "Server time by cause") {
			t.Errorf("%s gives:\n%s", args, text)
		}
	}
	wantResult(t, pgtest.Finish(t, onAll(c, "report", "--from", "1h ago", "--json")), 0, `"verdict": "`, `"id": "churn-pattern"`)
	wantResult(t, pgtest.Finish(t, onAll(c, "report", "--json", "-o", page)), exitUsage, "ends in .json")
	pgtest.Must(t, os.Symlink(c.Fstab, c.Folder.Path+"/link"))
	wantResult(t, pgtest.Finish(t, onAll(c, "report", "-o", c.Folder.Path+"/link")), exitUsage, "not a regular file")
	wantResult(t, pgtest.Finish(t, onAll(c, "report", "--to", "teatime")), exitUsage, "is not a time")

	term := pgtest.NewTerminal(t, exec.Command(pgtest.Program(t), "replay", c.StateDir), 80, 24)
	term.Await("replay")
	term.Press("e")
	term.Await("Findings and changes", "Info in database erp")
	term.Press(pgtest.Enter, "o", c.Folder.Path+"/replay.txt", pgtest.Enter)
	term.Await("The report is written")
}

func TestAReportIsOfTheServerThatWasNamed(t *testing.T) {
	t.Parallel()
	a, b := pgtest.Start(t), pgtest.Start(t) // with one port and one system identifier
	b.StateDir = a.StateDir
	b.Admin().Exec("CREATE DATABASE only_in_b")
	record := func(c *pgtest.Cluster) (dir string) {
		watch := startDaemon(t, onAll(c, "watch", "--read-only"))
		dir = watch.logs(`History goes to (\S+)`)
		pgtest.Until(t, "the databases are recorded", func() bool {
			return strings.Contains(pgtest.Finish(t, onAll(c, "report", "--from", "1h ago")).Stdout, "  erp\n")
		})
		pgtest.Must(t, watch.end(syscall.SIGTERM))
		c.Stop(syscall.SIGINT)
		return dir
	}
	first := record(a)
	a.Port++
	a.Up()
	if again, other := record(a), record(b); again != first || other == first {
		t.Errorf("history went to %s, after a change of port to %s, and the other server's to %s", first, again, other)
	}
	for c, isB := range map[*pgtest.Cluster]bool{a: false, b: true} {
		result := pgtest.Finish(t, onAll(c, "report", "--from", "1h ago"))
		if result.Code != 0 || result.Stderr != "" || strings.Contains(result.Stdout, "only_in_b") != isB {
			t.Errorf("the report of the stopped server in %s: %+v", c.DataDir(), result)
		}
	}
	unnamed := onAll(a, "report", "--from", "1h ago")
	unnamed.Env = append(unnamed.Env, "PGHOST=", "PGPORT=")
	wantResult(t, pgtest.Finish(t, unnamed), 0, "This is the history of .*"+b.DataDir(), filepath.Base(first)+" +for .*"+a.DataDir())
}
