package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestDoctorOnAHealthyServer(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	if got := pgtest.Finish(t, c.Pgtempest("doctor", "--json")); got.Code != 0 || !strings.Contains(got.Stdout, `"findings": [],`) ||
		!strings.Contains(got.Stdout, `"unknown": {}`) {
		t.Errorf("got %+v", got)
	}
	c.Admin() // a session that the plain role may not see
	got := pgtest.Finish(t, c.Pgtempest("doctor", "-U", pgtest.App))
	if got.Code != 0 || !strings.Contains(got.Stdout, "nothing is wrong in what could be checked") ||
		!strings.Contains(got.Stdout, "GRANT pg_monitor") {
		t.Errorf("a plain role gets %+v", got)
	}
}

func TestDoctorFindsWhatFixThenRepairs(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.MountByHand("by_hand", "8m")
	c.Admin().Exec("CREATE TABLE \"in\x1b[2Jvoices\" TABLESPACE by_hand AS SELECT 1")

	var document struct {
		Format   int
		Findings []struct {
			ID, Severity, Summary, Remedy string
			Evidence                      []string
		}
	}
	got := pgtest.Finish(t, c.Pgtempest("doctor", "--json"))
	pgtest.Must(t, json.Unmarshal([]byte(got.Stdout), &document))
	if f := document.Findings; got.Code != 0 || document.Format != 1 || len(f) != 2 || f[0].ID != "permanent-in-ram" ||
		f[0].Severity != "critical" ||
		f[1].ID != "setup-drift" {
		t.Fatalf("got %+v", got)
	}
	if got := pgtest.Finish(t, c.Pgtempest("doctor")); !strings.Contains(got.Stdout, "CRITICAL permanent-in-ram") ||
		strings.Contains(got.Stdout, "\x1b") {
		t.Errorf("got %+v", got)
	}
	if got := pgtest.Finish(t, c.Pgtempest("fix", "setup-drift", "--yes")); got.Code != 0 {
		t.Errorf("got %+v", got)
	}
	if fstab, _ := os.ReadFile(c.Fstab); !strings.Contains(string(fstab), "nofail") {
		t.Errorf("fstab is:\n%s", fstab)
	}
}

func TestAnIndexThatHasLeftRAMBeforeItsCommitIsNoDataAtRisk(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.MountByHand("by_hand", "8m")
	session := c.Admin()
	session.Exec("BEGIN; CREATE TABLE kept (id int); CREATE INDEX moved ON kept (id) TABLESPACE by_hand")
	session.Exec("ALTER INDEX moved SET TABLESPACE pg_default")
	if got := pgtest.Finish(t, c.Pgtempest("doctor")); strings.Contains(got.Stdout, "permanent-in-ram") {
		t.Errorf("before the commit: %+v", got)
	}
	session.Exec("CREATE INDEX stays ON kept (id) TABLESPACE by_hand; COMMIT")
	if got := pgtest.Finish(t, c.Pgtempest("doctor")); !strings.Contains(got.Stdout, "permanent-in-ram") {
		t.Errorf("after the commit: %+v", got)
	}
}

func TestFixSaysWhyItDoesNothing(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	for _, want := range []struct {
		args string
		code int
		text string
	}{
		{"fix", exitUsage, "needs the id"},
		{"fix bloat", exitUsage, "catalog-bloat"},
		{"fix temp-on-disk --rewrite", exitUsage, "only for catalog-bloat"},
		{"fix catalog-bloat --pid 7", exitUsage, "--pid is only for"},
		{"fix vacuum-held-back --pid 0", exitUsage, "names no session"},
		{"fix catalog-bloat --yes --read-only", exitRefused, "--read-only"},
		{"fix Catalog_Bloat --yes", 0, "shows no catalog-bloat"},
	} {
		if got := pgtest.Finish(t, c.Pgtempest(strings.Fields(want.args)...)); got.Code != want.code || !strings.Contains(got.Stderr, want.text) {
			t.Errorf("%s: got %+v", want.args, got)
		}
	}
}
