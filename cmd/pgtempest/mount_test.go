package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/mounts"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A ramHost is a cluster with a RAM disk of 16 MiB.
type ramHost struct {
	*pgtest.Cluster
	t              *testing.T
	path, location string
}

func newRAMHost(t *testing.T) *ramHost {
	t.Helper()
	t.Parallel()
	c, path := withRAMDisk(t, pgtest.StartFresh(t, pgtest.BinDir(t), smallBuffers)) // it may become a standby
	return &ramHost{c, t, path, filepath.Dir(filepath.Dir(path))}
}

func (h *ramHost) want(line string, code int, says string) {
	h.t.Helper()
	result := pgtest.Finish(h.t, h.Pgtempest(strings.Fields(line)...))
	if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, says) {
		h.t.Fatalf("%s: want exit %d and %q, got %+v", line, code, says, result)
	}
}

// layers counts the mounts in the location.
func (h *ramHost) layers() int {
	found, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return !mounts.Within(m.Mountpoint, h.location), false })
	pgtest.Must(h.t, err)
	return len(found)
}

func (h *ramHost) wantLayers(n int) {
	h.t.Helper()
	if got := h.layers(); got != n {
		h.t.Fatalf("there are %d mounts in %s, not %d", got, h.location, n)
	}
}

func (h *ramHost) wantTempTablesInRAM() {
	h.t.Helper()
	app := h.App()
	defer app.Close()
	app.Exec("CREATE TEMP TABLE draft AS SELECT 1")
	var stat syscall.Statfs_t
	pgtest.Must(h.t, syscall.Statfs(filepath.Join(h.DataDir(), pgtest.Value[string](app, "select pg_relation_filepath('draft')")), &stat))
	if stat.Type != unix.TMPFS_MAGIC {
		h.t.Fatalf("a temp table is not on the RAM disk, but on %+v", stat)
	}
}

func (h *ramHost) wantEmptyLocation() {
	h.t.Helper()
	pgtest.Eventually(h.t, func() error {
		if left, _ := filepath.Glob(h.location + "/*"); len(left) > 0 {
			return fmt.Errorf("the location still holds %v", left)
		}
		return nil
	})
}

// putPermanentTableInRAM gets past the guard.
func (h *ramHost) putPermanentTableInRAM(rows int) {
	admin := h.Admin()
	defer admin.Close()
	admin.Exec("SET session_replication_role = replica", "ALTER EVENT TRIGGER pgtempest_guard_end DISABLE",
		fmt.Sprintf("CREATE TABLE ledger TABLESPACE temp_ram AS SELECT generate_series(1, %d)", rows))
}

func (h *ramHost) wantLedger(rows int) {
	h.t.Helper()
	admin := h.Admin()
	defer admin.Close()
	if got := pgtest.Value[int](admin, "select count(*) from ledger"); got != rows {
		h.t.Fatalf("the permanent table has %d rows, not %d", got, rows)
	}
}

func TestUnmountAndMountWorkWithTheServerDown(t *testing.T) {
	h := newRAMHost(t)
	h.want("unmount --yes", exitRefused, "is running")
	h.want("mount --yes", 0, "Nothing to change")
	pgtest.Must(t, holdMiB(h.App(), 2))
	h.Stop(sandbox.Immediate)

	h.want("undo --yes", exitFailed, "run pgtempest unmount")
	h.want("unmount --yes --read-only", exitRefused, "--read-only forbids unmount")
	h.want("unmount", exitUsage, "--yes")
	h.want("unmount --dry-run --json", 0, `"id": "unmount"`)
	h.wantLayers(1)
	inside, err := os.Open(h.path)
	pgtest.Must(t, err)
	h.want("unmount --yes --wait 0.1", exitFailed, "a process to leave")
	inside.Close()
	pgtest.Must(t, syscall.Mount("tmpfs", h.path, "tmpfs", 0, "size=1m"))
	h.want("unmount --yes", 0, "Run pgtempest mount")
	h.wantLayers(0)
	h.want("unmount --yes", 0, "Nothing to change")
	h.want("mount --yes --read-only", exitRefused, "--read-only forbids mount")
	h.want("mount", exitUsage, "--yes")
	h.want("mount --dry-run --json", 0, `"done": false`)
	h.wantLayers(0)

	// The line in fstab has the last word on options, and what pg_rewind copied is removed.
	content, err := os.ReadFile(h.Fstab)
	pgtest.Must(t, err)
	pgtest.Must(t, os.WriteFile(h.Fstab, []byte(strings.Replace(string(content), "nofail", "nofail,x-other=1,mpol=local", 1)), 0o644))
	h.want("mount --dry-run", 0, "mpol=local,uid=")
	pgtest.Must(t, os.WriteFile(h.Fstab, content, 0o644))
	h.Run("/bin/touch", h.path+"/t3_16500")
	h.want("mount --yes --json", 0, `"changed": true`)
	h.want("unmount --yes --json", 0, `"changed": true`)
	if _, err := os.Stat(h.path + "/t3_16500"); err == nil {
		t.Error("a stale temp file is hidden beneath the RAM disk")
	}

	// A running primary can be mounted on only while no file would be covered.
	h.Up()
	app := h.App()
	pgtest.Must(t, holdMiB(app, 1))
	h.want("mount --yes", exitRefused, "run pgtempest setup")
	app.Exec("DISCARD TEMP")
	h.want("mount --yes", 0, "Done")
	h.wantTempTablesInRAM()
	h.want("setup --dry-run", 0, "Nothing to change")
}

func TestUnmountAndMountWorkWithEverythingEmptied(t *testing.T) {
	h := newRAMHost(t)
	h.Stop(sandbox.Fast)
	backup := h.Home + "/backup"
	pgtest.Must(t, os.Rename(h.DataDir(), backup))
	if os.RemoveAll(h.location) == nil {
		t.Fatal("a mount point could be removed")
	}
	h.want("unmount --yes", 0, "Remove the empty mount points")
	h.wantEmptyLocation()

	pgtest.Must(t, os.Remove(h.location))
	h.want("unmount --yes", 0, "Nothing to change")
	h.want("mount --yes", 0, "Done")

	// The server is found by its tablespace, wherever its data directory is now.
	h.Run("pg_ctl", "start", "-D", backup, "-l", h.Home+"/log", "-o", "-h '' -k "+h.Home)
	result := pgtest.Finish(t, h.Pgtempest("unmount", "--yes"))
	h.Run("pg_ctl", "stop", "-D", backup)
	if result.Code != exitRefused {
		t.Fatalf("beneath a server that has moved: %+v", result)
	}
	pgtest.Must(t, os.Rename(backup, h.DataDir()))
	h.Up()
	h.wantTempTablesInRAM()
	h.want("setup --dry-run", 0, "Nothing to change")

	h.Stop(sandbox.Fast)
	dir := state.Dir(h.StateDir)
	setups, err := dir.Setups()
	pgtest.Must(t, err)
	setups[0].Port = uint16(h.Port)
	pgtest.Must(t, dir.Save(setups[0]))
	pgtest.Must(t, dir.Save(state.Setup{Location: h.Home + "/other_ram", DataDir: h.Home + "/other", ServerUID: h.UID, Port: 5439}))
	h.want("unmount --yes -p 5440", exitRefused, "is not set up")
	h.want("unmount --yes -p 5439", 0, "Nothing to change")
	unnamed := h.Pgtempest("unmount", "--yes")
	unnamed.Env = nil
	result = pgtest.Finish(t, unnamed)
	if result.Code != exitRefused || !strings.Contains(result.Stderr, "name one with -p") {
		t.Errorf("with two servers and no port: %+v", result)
	}
	h.wantLayers(1)
	h.want("unmount --yes", 0, "Done")
}

func TestMountingFollowsNoSymlinkOfTheServersAccount(t *testing.T) {
	pgtest.NeedRoot(t) // any other account trusts its own symlinks
	h := newRAMHost(t)
	h.Stop(sandbox.Fast)
	h.want("unmount --yes", 0, "Done")

	// Each link leads to the same place in a tree of root's, which has a tmpfs of its own.
	other := h.Folder.Path + "/other"
	twin := func(path string) string { return other + strings.TrimPrefix(path, h.location) }
	pgtest.Must(t, os.MkdirAll(twin(h.path), 0o755))
	pgtest.Must(t, syscall.Mount("tmpfs", twin(h.path), "tmpfs", 0, "size=1m,mode=755"))
	pgtest.Must(t, os.WriteFile(twin(h.path)+"/t3_16500", nil, 0o644))
	for _, path := range []string{h.path, filepath.Dir(h.path), h.location} {
		h.Run("/bin/rm", "-r", path)
		h.Run("/bin/ln", "-s", twin(path), path)
		h.want("mount --yes", exitRefused, "symlink")
		h.want("unmount --yes", exitRefused, "symlink")
	}
	watch := h.follow()
	h.Up()
	watch.logs("Cannot mount.*symlink")
	changed, err := exec.Command("find", other, "!", "-user", "root").Output()
	_, gone := os.Stat(twin(h.path) + "/t3_16500")
	if err != nil || len(changed) > 0 || gone != nil {
		t.Errorf("root's tree was touched: %s %v %v", changed, err, gone)
	}
}

func TestUnmountLeavesDirectoriesThatTheServerCanWriteTo(t *testing.T) {
	pgtest.NeedRoot(t)
	h := newRAMHost(t)
	h.Stop(sandbox.Fast)
	h.want("unmount --yes", 0, "Done")
	pgtest.Must(t, os.RemoveAll(h.location))
	pgtest.Must(t, os.MkdirAll(h.path, 0o755)) // as a boot does
	pgtest.Must(t, syscall.Mount("tmpfs", h.path, "tmpfs", 0, "size=1m"))
	h.want("unmount --yes", 0, "Done")
	h.Run("/bin/mkdir", h.location+"/new", h.path+"/../new", h.path+"/new")
}

func TestPermanentTablesAreNeitherLostNorCovered(t *testing.T) {
	h := newRAMHost(t)
	h.putPermanentTableInRAM(1000)
	watch := startDaemon(t, h.Pgtempest("watch", "-U", "no_such_role")) // with a connection, it would move the table
	watch.logs("Following the server")
	h.Stop(sandbox.Fast)
	watch.logs("stays mounted.*permanent tables")
	h.want("unmount --yes", exitRefused, "permanent tables")
	h.Up()
	h.wantLedger(1000)

	// A table with no rows still needs its file.
	h.Admin().Exec("TRUNCATE ledger")
	h.Stop(sandbox.Fast)
	watch.logs("unmounted")
	h.want("mount --yes", exitRefused, "permanent tables")
	h.Up()
	watch.logs("Cannot mount.*permanent tables")
	h.wantLedger(0)
	h.wantLayers(0)
	h.Admin().Exec("DROP TABLE ledger", "CHECKPOINT")
	watch.logs("is up: mounted")
}
