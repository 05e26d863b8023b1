package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestALengthThatCouldBeMonthsDeletesNoHistory(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	dir := fmt.Sprintf("%s/history/local-%d-erp", c.StateDir, c.Port)
	old := dir + "/20200101T000000.000Z.samples"
	pgtest.Must(t, os.MkdirAll(dir, 0o700))
	pgtest.Must(t, os.WriteFile(old, []byte("pgtempest history 1\n"), 0o600))
	wantResult(t, pgtest.Finish(t, c.Pgtempest("watch", "--keep", "6m")), exitUsage, "deletes the history from 20", "minutes or months")
	if gone(old)() {
		t.Fatal("history was deleted")
	}
	startDaemon(t, c.Pgtempest("watch", "--keep", "6min")).logs("Keeping only 6m deletes the history")
	pgtest.Until(t, "it is deleted", gone(old))
}

func TestWhatAScriptGets(t *testing.T) {
	t.Parallel()
	c := pgtest.Empty(t, pgtest.BinDir(t))
	run := func(line string) pgtest.Result { return pgtest.Finish(t, c.Pgtempest(strings.Fields(line)...)) }
	for line, code := range map[string]int{
		"status --json": exitFailed, "doctor --json": exitFailed, "profile --json": exitFailed, "bench --json --yes": exitFailed,
		"undo --json --yes": exitFailed, "setup --json --size huge": exitUsage,
		"fix nothing --json": exitUsage, "status --wrong --json": exitUsage,
	} {
		var failure failureJSON
		if result := run(line); json.Unmarshal([]byte(result.Stdout), &failure) != nil || failure.Error == "" || result.Code != code {
			t.Errorf("%s: %+v", line, result)
		}
	}
	for _, line := range []string{"version", "--version", "check --version", "check -V"} {
		wantResult(t, run(line), 0, `^pgtempest version \S`)
	}
	for _, keep := range []string{"6M", "1,000d", "1.000d", "6mo", "7"} {
		wantResult(t, run("watch --keep "+keep), exitUsage, "--keep")
	}
}
