package ramdisk_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func TestBadLocationsAndNamesAreRefused(t *testing.T) {
	r := start(t)
	for _, dir := range []string{"/other", "/full", "/full/files", "/ram"} {
		r.Run("/bin/mkdir", r.Home+dir)
	}
	r.sql("CREATE TABLESPACE other LOCATION '" + r.Home + "/other'")
	pgtest.Must(t, unix.Mount("tmpfs", r.Home+"/ram", "tmpfs", 0, "size=1m"))
	for location, cause := range map[string]string{
		r.DataDir() + "/temp":           "overlaps the data directory",
		r.Home + "/x/../data/temp":      "overlaps the data directory",
		r.Home:                          "overlaps the data directory",
		r.Home + "/other/temp":          `overlaps tablespace "other"`,
		"/tmp/pgtempest-refused":        "do not last",
		"/run/pgtempest-refused":        "do not last",
		r.Home + "/ram/temp":            "itself in RAM",
		r.Home + "/full":                "holds other files: files",
		r.Fstab:                         "not a directory",
		r.Home + "/a\nb":                "line break",
		r.Home + "/\xff":                "not UTF-8",
		r.Home + "/it's":                "single quote",
		"relative":                      "not an absolute path",
		"/" + strings.Repeat("x/", 999): "longer than",
	} {
		r.refusesSetup(ramdisk.Spec{Location: location}, cause)
	}
	for _, name := range []string{"pg_temp", strings.Repeat("x", 64), "a\x1bb"} {
		r.refusesSetup(ramdisk.Spec{Name: name}, "cannot name a tablespace")
	}
	pgtest.Must(t, unix.Unmount(r.Home+"/ram", 0))
	r.sql("DROP TABLESPACE other")
	r.wantPristine()

	r.setup(ramdisk.Spec{})
	r.refusesSetup(ramdisk.Spec{Location: r.Home + "/second"}, "already set up", "undo")
	r.refusesSetup(ramdisk.Spec{Name: "second"}, `is called "temp_ram"`)
}

func ownerOf(t *testing.T, path string) string {
	var stat syscall.Stat_t
	pgtest.Must(t, syscall.Stat(path, &stat))
	return fmt.Sprintf("%d %o", stat.Uid, stat.Mode&0o7777)
}

func TestExistingDirectoryIsHandedBack(t *testing.T) {
	r := start(t)
	volume, link := r.Folder.Path+"/volume", r.Folder.Path+"/link"
	pgtest.Must(t, errors.Join(os.MkdirAll(volume+"/lost+found", 0o755), os.Symlink("volume", link)))
	before := ownerOf(t, volume)
	r.setup(ramdisk.Spec{Location: link + "/"})
	wantText(t, r.mount().Mountpoint, volume+"/PG_")
	r.undo()
	names, _ := filepath.Glob(volume + "/*")
	if ownerOf(t, volume) != before || len(names) != 1 {
		t.Errorf("it was %s and is %s, and holds %v", before, ownerOf(t, volume), names)
	}
}

func TestRootFollowsNoSymlinkOfTheServersAccount(t *testing.T) {
	pgtest.NeedRoot(t)
	r := start(t)
	victim := r.Folder.Path + "/victim"
	pgtest.Must(t, os.Mkdir(victim, 0o755))
	r.Run("/bin/ln", "-s", victim, r.location())
	r.refusesSetup(ramdisk.Spec{}, "symlink")
	pgtest.Must(t, os.Remove(r.location()))

	// Each directory in turn is swapped for a symlink just before root uses it.
	for id, pattern := range map[string]string{"location": "", "directories": "/PG_*", "mount": "/PG_*/*"} {
		plan, swapped := r.plan(ramdisk.Spec{}), r.location()
		wantFailure(t, plan.Apply(t.Context(), func(p provision.Progress) {
			if p.State == provision.Started && plan.Steps[p.Step].ID == id {
				if matches, _ := filepath.Glob(r.location() + pattern); len(matches) > 0 {
					swapped = matches[0]
				}
				pgtest.Must(t, os.RemoveAll(swapped))
				r.Run("/bin/ln", "-s", victim, swapped)
			}
		}), "symlink")
		names, _ := os.ReadDir(victim)
		if len(names) > 0 || len(r.mounts()) > 0 || ownerOf(t, victim) != "0 755" {
			t.Fatalf("at step %s the victim became %s, with %v", id, ownerOf(t, victim), names)
		}
		pgtest.Must(t, os.Remove(swapped))
		r.undo()
		r.wantPristine()
	}

	// Nor does a tablespace's claim to a directory make it the server's.
	r.Run("/bin/mkdir", r.Home+"/decoy")
	r.sql("CREATE TABLESPACE temp_ram LOCATION '"+r.Home+"/decoy'", "ALTER SYSTEM SET temp_tablespaces = temp_ram")
	links, _ := filepath.Glob(r.DataDir() + "/pg_tblspc/*")
	r.Run("/bin/ln", "-sfn", victim, links[0])
	r.refusesSetup(ramdisk.Spec{}, "already exists in "+victim)
}

func TestNoTextOfTheServersGetsIntoAPath(t *testing.T) {
	r := start(t)
	r.sql(`CREATE FUNCTION pg_catalog.format(text, int, int) RETURNS text LANGUAGE sql AS $$ SELECT '../elsewhere' $$`)
	wantText(t, stepOf(t, r.plan(ramdisk.Spec{}), "mount").Commands[0], r.location()+"/PG_")
}

func TestLocationOfAStoppedServerOfAnotherVersionIsRefused(t *testing.T) {
	r := start(t)
	other := rigOn(t, pgtest.StartFresh(t, pgtest.BinDirOf(t, 13)))
	other.target.Fstab, other.target.StateDir = r.Fstab, r.StateDir
	other.setup(ramdisk.Spec{})
	other.Stop(sandbox.Fast)
	r.refusesSetup(ramdisk.Spec{Location: other.location()}, "another server's tablespace", other.DataDir())
}

func TestFileSystemThatFstabDoesNotMountIsPointedOut(t *testing.T) {
	r := start(t)
	volume := r.Folder.Path + "/volume"
	pgtest.Must(t, errors.Join(os.Mkdir(volume, 0o755), unix.Mount(volume, volume, "", unix.MS_BIND, "")))
	warnings := func() string { return strings.Join(r.plan(ramdisk.Spec{Location: volume + "/temp"}).Warnings, "\n") }
	wantText(t, warnings(), volume+" is not in fstab")
	r.writeFstab(pgtest.Fstab + "/dev/sdb1 " + volume + "/ xfs defaults 0 2\n")
	if got := warnings(); strings.Contains(got, "not in fstab") {
		t.Errorf("it is in fstab now, but: %s", got)
	}
	pgtest.Must(t, unix.Unmount(volume, 0))
}

func TestUnusableHostFilesAreRefused(t *testing.T) {
	pgtest.NeedRoot(t)
	r := start(t)
	closed := r.Folder.Path + "/closed"
	pgtest.Must(t, os.Mkdir(closed, 0o700))
	r.refusesSetup(ramdisk.Spec{Location: closed + "/temp"}, "cannot enter "+closed)

	pgtest.Must(t, exec.Command("chattr", "+i", r.Fstab).Run())
	_, err := ramdisk.PlanSetup(t.Context(), r.target, ramdisk.Spec{})
	pgtest.Must(t, exec.Command("chattr", "-i", r.Fstab).Run())
	wantRefusal(t, err, "immutable", "chattr")
	r.wantPristine()

	r.target.StateDir = r.Home
	r.refusesSetup(ramdisk.Spec{}, "another account can write")
	r.target.Fstab += ".missing"
	r.refusesSetup(ramdisk.Spec{}, "does not exist")
}

func TestServerThatSeesOtherFilesIsRefused(t *testing.T) {
	pgtest.NeedRoot(t)
	r := start(t)
	restartUnder := func(wrapper []string) {
		r.Stop(sandbox.Fast)
		r.Wrapper = wrapper
		r.Up()
	}
	restartUnder(r.ownNamespace("true"))
	r.refusesSetup(ramdisk.Spec{}, "mount namespace of its own")

	// As in a container with a volume: the same paths exist here, but are not the server's.
	lookAlike := r.Folder.Path + "/volume"
	r.Stop(sandbox.Fast)
	pgtest.Must(t, exec.Command("cp", "-a", r.DataDir(), lookAlike).Run())
	restartUnder(r.ownNamespace("mount --bind " + lookAlike + " " + r.DataDir()))
	r.refusesSetup(ramdisk.Spec{}, "another host or in a container")
	r.refusesUndo("another host or in a container")
	r.wantPristine()

	// A server whose processes this one cannot see is as good as remote.
	restartUnder(nil)
	output, _ := child(t, order{Target: r.target, After: 1000}, "unshare", "--pid", "--fork", "--mount-proc").CombinedOutput()
	wantText(t, string(output), "another host or in a container")
	r.wantPristine()
}

// systemd gives a unit with PrivateTmp= or ProtectSystem= a namespace that receives the host's mounts.
func TestServerInAUnitsSandbox(t *testing.T) {
	pgtest.NeedRoot(t)
	r := start(t)
	volume := pgtest.Folder(t).Path
	pgtest.Must(t, errors.Join(unix.Mount(volume, volume, "", unix.MS_BIND, ""), unix.Mount("", volume, "", unix.MS_SHARED, "")))
	t.Cleanup(func() { pgtest.Must(t, unix.Unmount(volume, unix.MNT_DETACH)) })
	restartAfter := func(script string) {
		r.Stop(sandbox.Fast)
		wrapper := r.ownNamespace(script)
		r.Wrapper = append([]string{wrapper[0], "--propagation=slave"}, wrapper[1:]...)
		r.Up()
	}
	spec := ramdisk.Spec{Location: volume + "/temp"}
	restartAfter("mount -o remount,bind,ro " + volume)
	r.refusesSetup(spec, "read-only", "ReadWritePaths")
	restartAfter("true")
	r.setup(spec)
	r.wantInRAM(pgtest.Database, pgtest.App, true)
	r.undo()
	r.wantPristine()
}

func TestWithoutRootNothingIsChanged(t *testing.T) {
	pgtest.NeedRoot(t)
	r := start(t)
	output, _ := child(t, order{Target: r.target, After: 1000}, "setpriv", "--bounding-set=-sys_admin").CombinedOutput()
	wantText(t, string(output), "need root", "sudo")
	r.wantPristine()
}

func TestPoolerIsRefused(t *testing.T) {
	const program = "/usr/sbin/pgbouncer"
	_, err := os.Stat(program)
	pgtest.Need(t, err == nil, "pgbouncer")
	r := start(t)
	config := fmt.Sprintf("[databases]\n* = host=%[1]s port=%[2]d user=postgres\n"+
		"[pgbouncer]\nunix_socket_dir = %[1]s\nlisten_port = 6432\nauth_type = any\n", r.Home, r.Port)
	pgtest.Must(t, os.WriteFile(r.Home+"/pooler.ini", []byte(config), 0o644))
	ended, err := sandbox.Start(r.Command(t.Context(), program, r.Home+"/pooler.ini"))
	pgtest.Must(t, err)
	t.Cleanup(func() { <-ended })
	r.target.Server = pgtest.Parse(r.t, "port=6432 dbname=erp user=postgres host="+r.Home)
	pgtest.Eventually(t, func() error {
		_, err := ramdisk.TakeSurvey(t.Context(), r.target, "")
		return err
	})
	r.refusesSetup(ramdisk.Spec{}, "pooler")
}
