package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// leaveTempFiles has the server crash with a spill and with temp tables of two databases.
func (h *ramHost) leaveTempFiles() {
	h.Connect("postgres", pgtest.Superuser).Exec("CREATE TEMP TABLE other AS SELECT 1")
	h.App().Exec("CREATE TEMP TABLE draft AS SELECT 1", "SET work_mem = '64kB'", "BEGIN",
		"DECLARE c CURSOR FOR SELECT g FROM generate_series(1, 50000) g ORDER BY -g", "FETCH c")
	h.Stop(sandbox.Immediate)
}

// wantUnnamed is want for an operator who names no server.
func (h *ramHost) wantUnnamed(line string, code int, says string) {
	h.t.Helper()
	cmd := h.Pgtempest(strings.Fields(line)...)
	cmd.Env = cmd.Env[:2]
	result := pgtest.Finish(h.t, cmd)
	if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, says) {
		h.t.Fatalf("%s: want exit %d and %q, got %+v", line, code, says, result)
	}
}

func (h *ramHost) wantNoTrace() {
	h.t.Helper()
	h.wantLayers(0)
	fstab, _ := os.ReadFile(h.Fstab)
	records, _ := state.Dir(h.StateDir).Setups()
	_, err := os.Lstat(h.location)
	if err == nil || string(fstab) != pgtest.Fstab || len(records) > 0 {
		h.t.Fatalf("the location: %v; records: %+v; fstab:\n%s", err, records, fstab)
	}
}

func TestUndoAfterTheClusterWasDropped(t *testing.T) {
	h := newRAMHost(t)
	h.leaveTempFiles()
	h.wantUnnamed("undo --yes", exitFailed, "is stopped")
	pgtest.Must(t, os.RemoveAll(h.DataDir()))
	h.want("undo --yes --only erp", exitUsage, "leave out --only")
	h.want("undo --dry-run", 0, "taken to be gone for good")
	h.wantLayers(1)
	h.wantUnnamed("undo --yes", 0, "Done")
	h.wantNoTrace()
}

func TestNewClusterInTheSameDirectoryIsAnotherServer(t *testing.T) {
	h := newRAMHost(t)
	h.leaveTempFiles()
	pgtest.Must(t, os.RemoveAll(h.DataDir()))
	pgtest.Must(t, h.Init(t.Context()))
	h.Up()
	h.want("setup -d postgres --yes", exitRefused, "pgtempest undo -D "+h.DataDir())
	h.want("mount --yes", exitRefused, "not the one that was set up")
	h.wantUnnamed("undo --yes -D "+h.DataDir(), 0, "Done")
	h.wantNoTrace()
	h.want("setup -d postgres --size 16M --yes", 0, "Done")
	h.wantUnnamed("undo --yes -D "+h.DataDir(), 0, "Done")
	h.wantNoTrace()
}

func TestUnmountEmptiesTheLocationForARebuild(t *testing.T) {
	h := newRAMHost(t)
	h.leaveTempFiles()
	h.want("unmount --yes", 0, "run unmount again")
	pgtest.Must(t, os.RemoveAll(h.DataDir()))
	h.want("unmount --yes", 0, "Remove the empty mount points")
	h.wantEmptyLocation()
}

func TestNoCommandActsOnTheOtherCluster(t *testing.T) {
	a := newRAMHost(t)
	second := pgtest.Empty(t, a.BinDir)
	second.Port, second.Fstab, second.StateDir = a.Port, a.Fstab, a.StateDir
	pgtest.Must(t, second.Init(t.Context()))
	second.Up()
	b := &ramHost{Cluster: second, t: t, location: second.Home + "/temp_ram_data"}
	a.Stop(sandbox.Fast)
	b.want("unmount --yes", exitRefused, "is not set up")
	b.Stop(sandbox.Fast)
	b.want("unmount --yes", exitRefused, "is not set up")
	a.wantLayers(1)

	b.Up()
	b.want("setup -d postgres --size 16M --yes", 0, "Done")
	a.wantUnnamed("undo --yes", exitRefused, "several servers")
	a.wantUnnamed(fmt.Sprint("undo --yes -p ", a.Port, " -h ", a.Home), exitFailed, a.DataDir()+" is stopped")
	b.wantLayers(1)
	b.Stop(sandbox.Fast)
	b.want("unmount --yes", 0, "Done")
	a.wantLayers(1)
	b.wantLayers(0)
}
