package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestFromABlockedSessionToTheRootAndItsTables(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.Admin().Exec("CREATE DATABASE склад OWNER " + pgtest.App)
	root, waiter := c.Connect("склад", pgtest.App), c.Connect("склад", pgtest.App)
	root.Exec("CREATE TEMP TABLE \"big\x1b[2J\" AS SELECT generate_series(1, 100000) id", "CREATE TABLE t AS SELECT 1 id")
	size := pgtest.Value[int64](root, "select pg_total_relation_size(oid) from pg_class where relname like 'big%'")
	root.Exec("BEGIN", "UPDATE t SET id = 1")
	waiter.Background("UPDATE t SET id = 2")

	term := pgtest.NewTerminal(t, onAll(c), 80, 24)
	term.Await("1 session blocked", fmt.Sprint("by pid ", root.PID))
	term.Press("4")
	term.Await("Who blocks whom", fmt.Sprint("1 session held up by pid ", root.PID), fmt.Sprintf("╰─ pid %d waits", waiter.PID))
	term.Press(pgtest.Enter)
	term.Await(fmt.Sprint("Session ", root.PID), "on the local socket", "private memory", "DEAD ROWS", "3.5 MiB  disk", "big�[2J")

	var got []pgtest.Result
	var documents [2]struct {
		Sessions []struct {
			BlockedBy []int32 `json:"blocked_by"`
			Memory    int64   `json:"memory_bytes"`
			CPU       *float64
		}
		Tables []struct{ Bytes int64 }
	}
	// On a starved host, a short run can end before its second readings.
	pgtest.Until(t, "status has the blockers and the CPU", func() bool {
		got = sideBySide(t, c, fmt.Sprint("status --json --pid ", root.PID), fmt.Sprint("status --json --pid ", waiter.PID),
			fmt.Sprint("status --pid ", root.PID), "status --pid 1", "status --pid 0")
		for i := range documents {
			pgtest.Must(t, json.Unmarshal([]byte(got[i].Stdout), &documents[i]))
		}
		return documents[0].Sessions[0].CPU != nil && len(documents[1].Sessions[0].BlockedBy) > 0 && strings.Contains(got[2].Stdout, "blocks ")
	})
	if d := documents[0]; len(d.Tables) != 1 || d.Tables[0].Bytes != size || len(d.Sessions) != 1 || d.Sessions[0].Memory == 0 {
		t.Errorf("of the root it says %s", got[0].Stdout)
	}
	if d := documents[1]; len(d.Tables) != 0 || !slices.Equal(d.Sessions[0].BlockedBy, []int32{root.PID}) {
		t.Errorf("of the waiter it says %s", got[1].Stdout)
	}
	wantResult(t, got[2], 0, fmt.Sprint("blocks +pid ", waiter.PID), `3.5 MiB +disk .* big�\[2J`)
	wantResult(t, got[3], exitFailed, "no session has pid 1")
	wantResult(t, got[4], exitUsage, "names no session")

	term.Press("K")
	term.Await(fmt.Sprint("End session ", root.PID))
}
