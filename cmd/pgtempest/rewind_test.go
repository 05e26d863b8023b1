package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

// A rewindCase is a way for a new primary to differ from the old one, so that pg_rewind fails on a mounted RAM disk.
type rewindCase struct {
	name    string
	differ  func(old *ramHost, promoted *pgtest.Cluster)
	failure string
}

var rewindCases = []rewindCase{
	{"more temp tables than the RAM disk holds", func(old *ramHost, promoted *pgtest.Cluster) {
		pgtest.Must(old.t, holdMiB(promoted.App(), 20))
	}, "No space left on device"},
	{"the standby had only the location", func(old *ramHost, promoted *pgtest.Cluster) {
		// Replay of CREATE TABLESPACE makes the version's directory, and none for a database.
		pgtest.Must(old.t, os.Remove(promoted.Home+"/ram"+strings.TrimPrefix(old.path, old.location)))
	}, "resource busy"},
	{"a database was added on the primary alone", func(old *ramHost, _ *pgtest.Cluster) {
		old.want("setup -d postgres --size 8M --yes", 0, "Done")
	}, "resource busy"},
}

// failOver promotes a copy of the server and kills the original. It returns what rewinds that.
func (h *ramHost) failOver(c rewindCase) (rewind func() pgtest.Result) {
	h.Configure("wal_log_hints = on", "wal_keep_size = 128MB")
	h.Stop(sandbox.Fast)
	h.Up()
	promoted := pgtest.Empty(h.t, h.BinDir)
	h.Run("pg_basebackup", "-D", promoted.DataDir(), "-T", h.location+"="+promoted.Home+"/ram", "-R", "--checkpoint=fast", "--no-sync")
	promoted.Up()
	promoted.Admin().Exec("select pg_promote()", "CHECKPOINT")
	c.differ(h, promoted)
	h.Admin().Exec("CREATE TABLE diverged ()")
	h.Stop(sandbox.Immediate)
	return func() pgtest.Result {
		return pgtest.Finish(h.t,
			h.Command(h.t.Context(), "pg_rewind", "-D", h.DataDir(), "--source-server", promoted.AdminString(), "-R", "--no-sync"))
	}
}

// This shows that each case is a real hazard.
func TestRewindFailsOnAMountedRAMDisk(t *testing.T) {
	t.Parallel()
	for _, c := range rewindCases {
		t.Run(c.name, func(t *testing.T) {
			rewind := newRAMHost(t).failOver(c)
			if result := rewind(); result.Code == 0 || !strings.Contains(result.Stderr, c.failure) {
				t.Errorf("pg_rewind: %+v", result)
			}
		})
	}
}

func TestRewindWorksWithAFollower(t *testing.T) {
	t.Parallel()
	for _, c := range rewindCases {
		t.Run(c.name, func(t *testing.T) {
			h := newRAMHost(t)
			rewind := h.failOver(c)
			disks := h.layers()
			h.follow()
			h.awaitLayers(0)
			if result := rewind(); result.Code != 0 {
				t.Fatalf("pg_rewind: %+v", result)
			}
			h.Up()
			h.awaitLayers(disks)
			h.Admin().Exec("select pg_promote()")
			h.wantTempTablesInRAM()
			h.Stop(sandbox.Fast)
			h.awaitLayers(0)
			if hidden, _ := filepath.Glob(h.path + "/*"); len(hidden) > 0 {
				t.Errorf("these were hidden beneath the RAM disk: %v", hidden)
			}
		})
	}
}

func TestRewindWorksBetweenUnmountAndMount(t *testing.T) {
	h := newRAMHost(t)
	rewind := h.failOver(rewindCases[0])
	h.want("unmount --yes", 0, "Done")
	if result := rewind(); result.Code != 0 {
		t.Fatalf("pg_rewind: %+v", result)
	}
	if copied, _ := filepath.Glob(h.path + "/t*"); len(copied) == 0 {
		t.Error("pg_rewind has copied no temp files")
	}
	h.want("mount --yes", 0, "Done")
	h.Up()
	h.Admin().Exec("select pg_promote()")
	h.wantTempTablesInRAM()
}
