package main

import (
	"os"
	"os/exec"
	"strings"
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
		if strings.Contains(text, "hunter2") || len(args) > 1 && strings.Contains(text, "<b>") || !strings.Contains(text, "What the application should change") {
			t.Errorf("%s gives:\n%s", args, text)
		}
	}
	pgtest.Must(t, os.Symlink(c.Fstab, c.Folder.Path+"/link"))
	wantResult(t, pgtest.Finish(t, onAll(c, "report", "-o", c.Folder.Path+"/link")), exitUsage, "not a regular file")
	wantResult(t, pgtest.Finish(t, onAll(c, "report", "--to", "teatime")), exitUsage, "is not a time")

	term := pgtest.NewTerminal(t, exec.Command(pgtest.Program(t), "replay", c.StateDir), 80, 24)
	term.Await("replay")
	term.Press("e")
	term.Await("Findings and changes", "Note in database erp")
	term.Press(pgtest.Enter, "o", c.Folder.Path+"/replay.txt", pgtest.Enter)
	term.Await("The report is written")
}
