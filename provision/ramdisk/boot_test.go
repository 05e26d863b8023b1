package ramdisk_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func TestLocationBeneathANoautoEntryIsRefused(t *testing.T) {
	r := start(t)
	volume, link := r.Folder.Path+"/volume", r.Folder.Path+"/link"
	pgtest.Must(t, errors.Join(os.Mkdir(volume, 0o755), os.Symlink("volume", link)))
	spec := ramdisk.Spec{Location: volume + "/deep/temp"}
	list := func(entry string) { r.writeFstab(pgtest.Fstab + "/dev/mapper/san " + entry + " 0 0\n") }
	for _, entry := range []string{volume + " xfs noauto", link + "/ xfs auto,noauto", spec.Location + " xfs rw,noauto"} {
		list(entry)
		r.refusesSetup(spec, "noauto", "--location")
	}
	for _, entry := range []string{volume + " xfs noauto,x-systemd.automount", volume + " xfs noauto,auto", volume + "/dee xfs noauto",
		"/ xfs noauto"} {
		list(entry)
		stepOf(t, r.plan(spec), "fstab")
	}
}

func TestLocationTooLongForAMountUnitIsRefused(t *testing.T) {
	_, err := exec.LookPath("systemd-escape")
	pgtest.Need(t, err == nil, "systemd-escape")
	r := start(t)
	location := r.Home + "/a-b é.c:d_"
	mount := stepOf(t, r.plan(ramdisk.Spec{Location: location}), "directories").Commands[0]
	version := filepath.Base(filepath.Dir(mount))
	escaped, err := exec.Command("systemd-escape", "--path", "--suffix=mount", location+"/"+version+"/4294967295").Output()
	pgtest.Must(t, err)
	location += strings.Repeat("x", 255-len(strings.TrimSpace(string(escaped))))
	stepOf(t, r.plan(ramdisk.Spec{Location: location}), "fstab")
	r.refusesSetup(ramdisk.Spec{Location: location + "x"}, "systemd", "255")
}

// mount(8) rejects such a line, but systemd mounts it, and ignores a second one.
func TestLineWithATrailingCommentIsTakenOver(t *testing.T) {
	r := start(t)
	path := r.MountByHand("fast", "24m")
	r.writeFstab(pgtest.Fstab + "tmpfs " + path + " tmpfs size=24M # temp tables\n")
	r.setup(ramdisk.Spec{})
	r.wantSetUp()
	r.undo()
	if got := r.fstab(); got != pgtest.Fstab {
		t.Errorf("fstab is now:\n%s", got)
	}
}

func TestRAMDiskHiddenByALateMountIsRepaired(t *testing.T) {
	r := start(t)
	volume := r.Folder.Path + "/volume"
	pgtest.Must(t, os.Mkdir(volume, 0o755))
	r.setup(ramdisk.Spec{Location: volume + "/temp"})
	path := r.mount().Mountpoint
	pgtest.Must(t, unix.Mount(volume, volume, "", unix.MS_BIND, ""))
	r.wantInRAM(pgtest.Database, pgtest.App, false)
	stepOf(t, r.setup(ramdisk.Spec{}), "mount")
	r.wantInRAM(pgtest.Database, pgtest.App, true)
	pgtest.Must(t, errors.Join(unix.Unmount(path, unix.MNT_DETACH), unix.Unmount(volume, unix.MNT_DETACH)))
}

// The documented hazard, and the documented way out of it.
func TestRecoveryOfARefusedStatementNeedsTheRoomThatItHad(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{Size: 4 * mib})
	path := r.mount().Mountpoint
	grown := safedir.Limits{Size: 32 * mib, Inodes: 2048}
	pgtest.Must(t, safedir.Remount(path, grown))
	app := r.App()
	wantText(t, fmt.Sprint(app.Try("CREATE TABLE big TABLESPACE temp_ram AS SELECT repeat('x', 1000) FROM generate_series(1, 8000)")),
		"would be lost")
	app.Exec("CREATE TABLE ledger AS SELECT 1 AS one")
	r.Stop(sandbox.Immediate)
	pgtest.Must(t, unix.Unmount(path, 0))
	r.mountFromFstab(path)
	if r.Start(t.Context()) == nil {
		t.Fatal("the server recovered")
	}
	wantText(t, r.Log(), `could not extend file "pg_tblspc/`, "No space left on device")

	pgtest.Must(t, safedir.Remount(path, grown))
	r.Up()
	wantSteps(t, r.setup(ramdisk.Spec{}), "remount prove")
	r.wantSetUp()
	if rows := ask[int](r, "select count(*) from ledger"); rows != 1 {
		t.Errorf("%d rows are left", rows)
	}
}

func TestGroupAccessIsKept(t *testing.T) {
	r := start(t)
	allowGroup := func(mode os.FileMode) {
		r.Stop(sandbox.Fast)
		pgtest.Must(t, os.Chmod(r.DataDir(), mode))
		r.Up()
	}
	wantGroup := func() {
		t.Helper()
		path := r.mount().Mountpoint
		for _, dir := range []string{path, filepath.Dir(path), r.location()} {
			if got := ownerOf(t, dir); !strings.HasSuffix(got, " 750") {
				t.Errorf("%s is %s", dir, got)
			}
		}
		wantText(t, r.fstab(), "mode=0750")
	}
	allowGroup(0o750)
	wantText(t, stepOf(t, r.setup(ramdisk.Spec{}), "location").Commands[0], "-m 750")
	wantGroup()
	r.undo()

	// A cluster may be given group access later.
	allowGroup(0o700)
	r.setup(ramdisk.Spec{})
	allowGroup(0o750)
	r.setup(ramdisk.Spec{})
	wantGroup()
}

func TestResizeKeepsNoswap(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{Size: 16 * mib})
	path := r.mount().Mountpoint
	pgtest.Must(t, unix.Unmount(path, 0))
	if err := unix.Mount("tmpfs", path, "tmpfs", 0, fmt.Sprintf("size=16m,mode=700,uid=%d,noswap", r.UID)); err != nil {
		t.Skipf("this kernel or account has no noswap: %v", err)
	}
	wantText(t, stepOf(t, r.setup(ramdisk.Spec{Size: 32 * mib}), "remount").Commands[0], ",noswap ")
	wantText(t, r.mount().VFSOptions, "size=32768k", "noswap")
}
