//go:build slow

package main

import (
	"encoding/json"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/output/proof"
)

// Whether the gain is found depends on how quiet the host is. make test-proof measures that.
func TestASetupThatNothingWatchedBeforeHasAProofThatOutlivesUndo(t *testing.T) {
	c := pgtest.Start(t, "synchronous_commit = off")
	client := storm.Client{Name: "pool", Pause: time.Millisecond, Habit: func(int) []string {
		return []string{"CREATE TEMP TABLE IF NOT EXISTS t (id int PRIMARY KEY, note text); TRUNCATE t; INSERT INTO t VALUES (1, 'x')"}
	}}
	load := storm.Start(t.Context(), c.AppString(), client)
	planRun(t, c, 0, "", "setup", "--yes", "--size", "64M")
	load.Stop()
	load = storm.Start(t.Context(), c.AppString(), client)
	service := c.Pgtempest("watch")
	pgtest.Must(t, service.Start())

	type rows []struct {
		Database, Change, Verdict, Reason string
		Ratio, Low, High                  float64
	}
	report := func() rows {
		var document struct{ Proof rows }
		pgtest.Must(t, json.Unmarshal([]byte(pgtest.Finish(t, c.Pgtempest("report", "--json")).Stdout), &document))
		return document.Proof
	}
	for deadline := time.Now().Add(2 * time.Minute); report()[0].Ratio == 0 && time.Now().Before(deadline); {
		time.Sleep(time.Second)
	}
	pgtest.Must(t, errors.Join(service.Process.Signal(syscall.SIGTERM), service.Wait()))
	load.Stop()
	standing := report()
	if len(standing) != 1 || standing[0].Change != string(proof.RAMDisk) || standing[0].Ratio == 0 || standing[0].Low >= 1 {
		t.Fatalf("the proof is %+v", standing)
	}

	term := pgtest.NewTerminal(t, c.Pgtempest(), 80, 24)
	planRun(t, c, 0, "", "undo", "--yes")
	if undone := report(); len(undone) != 1 || undone[0] != standing[0] {
		t.Errorf("undo turned %+v into %+v", standing, undone)
	}
	term.Press("6")
	term.Await("proof")
	term.Press("v")
	row := proof.Row{Ratio: standing[0].Ratio, Low: standing[0].Low, High: standing[0].High}
	term.Await(proof.Verdict(standing[0].Verdict).Words(), ", undone ", row.Cost())
}
