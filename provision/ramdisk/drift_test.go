package ramdisk_test

import (
	"errors"
	"fmt"
	"os"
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

// A boot makes a missing mount point, and its parents, as root.
func TestDirectoriesThatABootMadeAreGivenBack(t *testing.T) {
	pgtest.NeedRoot(t)
	r := start(t)
	r.setup(ramdisk.Spec{})
	path := r.mount().Mountpoint
	boot := func() {
		pgtest.Must(t, errors.Join(unix.Unmount(path, 0), os.RemoveAll(r.location()), os.MkdirAll(path, 0o755)))
		r.mountFromFstab(path)
	}
	boot()
	wantSteps(t, r.setup(ramdisk.Spec{}), "location directories prove")
	r.Connect("postgres", pgtest.Superuser).Exec("CREATE TEMP TABLE other_database (id int)", "DROP TABLE other_database")

	pgtest.Must(t, os.Chown(path, 0, 0))
	wantSteps(t, r.setup(ramdisk.Spec{}), "directories prove")
	r.wantSetUp()
	boot()
	r.undo()
	r.wantPristine()
}

func TestLiveFilesUnderAMissingMountAreDrained(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	pgtest.Must(t, unix.Unmount(r.mount().Mountpoint, 0))
	holder := r.App()
	if r.inRAM(holder, "on_disk") {
		t.Fatal("the mount is not gone")
	}
	wantFailure(t, r.impatient().plan(ramdisk.Spec{}).Apply(t.Context(), nil), fmt.Sprint("pid ", holder.PID))
	if len(r.mounts()) > 0 {
		t.Fatal("it mounted over a live table")
	}
	r.whenWaiting(r.plan(ramdisk.Spec{}), "drain", func(string) {
		holder.Exec("INSERT INTO on_disk TABLE on_disk", "DROP TABLE on_disk")
	})
	r.wantSetUp()
}

func TestTakeOverTheRecipeInUse(t *testing.T) {
	r := start(t)
	path := r.MountByHand("fast", "24m")
	r.sql("ALTER SYSTEM RESET temp_tablespaces")
	r.Configure("temp_tablespaces = 'fast'")
	r.reload()
	// Some write the line through the data directory's symlink.
	viaLink := fmt.Sprintf("%s/pg_tblspc/%d%s", r.DataDir(), ask[uint32](r, "select oid from pg_tablespace where spcname = 'fast'"),
		strings.TrimPrefix(path, r.Home+"/fast"))
	const after = "/dev/sdb1 /srv xfs defaults 0 2\n"
	r.writeFstab(pgtest.Fstab + "tmpfs  " + viaLink + "/  tmpfs  rw,nodev,nosuid,noatime,nodiratime,size=24M,huge=never\n" + after)
	live := r.Admin()
	if !r.inRAM(live, "live") {
		t.Fatal("the recipe does not work even for a superuser")
	}
	r.wantInRAM(pgtest.Database, pgtest.App, false)
	wantText(t, strings.Join(r.planUndo().Warnings, ""), "did not make")

	wantSteps(t, r.setup(ramdisk.Spec{}), "directories guard remount fstab probe grant label prove")
	r.wantSetUp()
	wantText(t, r.fstab(), "size=24M", "nofail,huge=never 0 0\n"+after)
	if rows := pgtest.Value[int](live, "select count(*) from live"); rows != 1000 {
		t.Errorf("the live table has %d rows", rows)
	}
	live.Close()

	wantText(t, strings.Join(r.undo().Afterwards, "\n"), "postgresql.conf line", "still names fast")
	_, err := os.Lstat(r.Home + "/fast")
	if err == nil || r.fstab() != pgtest.Fstab+after || len(r.mounts()) > 0 {
		t.Errorf("something of it is left; fstab:\n%s", r.fstab())
	}
	r.wantInRAM(pgtest.Database, pgtest.Superuser, false)

	// Its override of postgresql.conf is not mistaken for somebody else's value.
	wantSteps(t, r.setup(ramdisk.Spec{}), "location tablespace directories guard fstab mount probe grant set prove")
}

func TestSetupThatCannotBeTakenOverIsReplaced(t *testing.T) {
	for cause, byHand := range map[string]func(*rig){
		"itself in RAM": func(r *rig) {
			r.Run("/bin/mkdir", r.Home+"/ram")
			pgtest.Must(r.t, unix.Mount("tmpfs", r.Home+"/ram", "tmpfs", 0, fmt.Sprintf("size=8m,mode=700,uid=%d", r.UID)))
			r.sql("CREATE TABLESPACE temp_ram LOCATION '"+r.Home+"/ram'", "ALTER SYSTEM SET temp_tablespaces = temp_ram")
			r.reload()
		},
		"without a limit": func(r *rig) { r.MountByHand("temp_ram", "0") },
	} {
		t.Run(cause, func(t *testing.T) {
			r := start(t)
			byHand(r)
			old, live := r.mount().Mountpoint, r.Admin()
			r.inRAM(live, "live")
			spec := ramdisk.Spec{Location: r.Home + "/temp_ram2_data", Name: "temp_ram2"}
			const drop = "DROP TABLESPACE temp_ram;"
			r.refusesSetup(ramdisk.Spec{}, cause, " --dbname erp --location "+spec.Location+" --name "+spec.Name, "umount "+old, drop)

			r.obey(r.plan(spec), "= temp_ram2;")
			live.Exec("SELECT * FROM live", "DROP TABLE live")
			pgtest.Must(t, unix.Unmount(old, 0))
			r.sql(drop)
			r.wantSetUp()
		})
	}
}

func TestPgUpgrade(t *testing.T) {
	t.Parallel()
	old := rigOn(t, pgtest.StartFresh(t, pgtest.BinDirOf(t, 13)))
	old.setup(ramdisk.Spec{Size: 16 * mib})
	stale := old.mount().Mountpoint
	old.Stop(sandbox.Fast)

	r := rigOn(t, pgtest.Empty(t, pgtest.BinDirOf(t, 18)))
	pgtest.Must(t, r.Init(t.Context(), "--no-data-checksums"))
	r.Run("pg_upgrade", "--no-sync", "-b", old.BinDir, "-d", old.DataDir(), "-D", r.DataDir(), "-s", r.Home, "-o", "-c fsync=off")
	r.Configure("fsync = off")
	r.Up()
	r.Fstab, r.StateDir, r.Folder = old.Fstab, old.StateDir, old.Folder
	r.target.Fstab, r.target.StateDir = old.Fstab, old.StateDir
	r.wantInRAM(pgtest.Database, pgtest.App, false)

	r.setup(ramdisk.Spec{})
	r.wantSetUp()
	wantText(t, r.mount().Mountpoint+" "+r.mount().VFSOptions, "/PG_18_", "size=16384k")
	if strings.Contains(r.fstab(), stale) {
		t.Errorf("the old line is still there:\n%s", r.fstab())
	}
	r.undo()
	r.wantPristine()
	if _, err := os.Lstat(old.location()); err == nil {
		t.Error("the location is still there")
	}
}

func TestUndoNamesPooledSessionsAndCanBeRunAgain(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	pooled, innocent := r.App(), r.App()
	r.inRAM(pooled, "kept")
	pooled.Exec("ANALYZE kept", "TRUNCATE kept")
	err := r.impatient().planUndo().Apply(t.Context(), nil)
	wantFailure(t, err, fmt.Sprintf("pid %d (erp_app)", pooled.PID))
	pooled.Exec("INSERT INTO kept VALUES (1)")
	r.mount()
	if r.inRAM(innocent, "later") {
		t.Error("new tables still go to RAM")
	}
	pooled.Close()
	r.undo()
	r.wantPristine()
}

func TestUndoWaitsForAFunctionThatHasMadeNoTableYet(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	gate, app := r.Admin(), r.App()
	gate.Exec("select pg_advisory_lock(1)")
	ended := make(chan error)
	go func() {
		ended <- app.Try(`DO $$ BEGIN PERFORM pg_advisory_lock(1); COMMIT;
			CREATE TEMP TABLE late (id int); INSERT INTO late VALUES (1); DROP TABLE late; END $$`)
	}()
	pgtest.Until(t, "the function runs", func() bool { return ask[bool](r, "select exists (select from pg_locks where not granted)") })
	r.whenWaiting(r.planUndo(), "drain", func(detail string) {
		wantText(t, detail, fmt.Sprint("older transactions to end: pid ", app.PID))
		gate.Close()
	})
	pgtest.Must(t, <-ended)
	r.wantPristine()
}

func TestUndoWaitsForASpill(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	app := r.App()
	app.Exec("SET work_mem = '64kB'", "DECLARE c CURSOR WITH HOLD FOR SELECT generate_series(1, 50000)", "BEGIN",
		"DECLARE d CURSOR FOR SELECT g FROM generate_series(1, 50000) g ORDER BY -g", "FETCH d")
	r.whenWaiting(r.planUndo(), "drain", func(string) { app.Exec("MOVE ALL d", "COMMIT") })
	app.Exec("MOVE ALL c")
	r.wantPristine()
}

// A superuser's own setting outlasts both the reload and the revoke.
func TestUndoKeepsASpillThatBeganAfterTheDrain(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	plan, admin, waited := r.planUndo(), r.Admin(), false
	pgtest.Must(t, plan.Apply(t.Context(), func(p provision.Progress) {
		switch {
		case plan.Steps[p.Step].ID != "drop":
		case p.State == provision.Started:
			admin.Exec("BEGIN", "SET LOCAL temp_tablespaces = temp_ram", "SET LOCAL work_mem = '64kB'",
				"DECLARE c CURSOR FOR SELECT g FROM generate_series(1, 50000) g ORDER BY -g", "FETCH c")
		case p.State == provision.Waiting && !waited:
			waited = true
			wantText(t, p.Detail, fmt.Sprint("pid ", admin.PID))
			admin.Exec("MOVE ALL c", "COMMIT")
		}
	}))
	if !waited {
		t.Error("undo did not wait for the spill")
	}
	r.wantPristine()
}

func TestUndoIsNotHeldUpByFilesOfDeadSessions(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	path := r.mount().Mountpoint
	for _, file := range []string{path + "/t77_99999", filepath.Dir(path) + "/pgsql_tmp/pgsql_tmp1.0.fileset/i0.0",
		filepath.Dir(path) + "/1/t78_5"} {
		r.Run("/bin/mkdir", "-p", filepath.Dir(file))
		r.Run("/usr/bin/touch", file)
	}
	r.undo()
	r.wantPristine()
}

func TestUndoTakesDownStackedAndBusyMounts(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	path := r.mount().Mountpoint
	pgtest.Must(t, unix.Mount("tmpfs", path, "tmpfs", 0, "size=1m"))
	visitor, err := os.OpenFile(path, syscall.O_DIRECTORY, 0)
	pgtest.Must(t, err)
	r.whenWaiting(r.planUndo(), "unmount", func(detail string) {
		wantText(t, detail, "fuser")
		visitor.Close()
	})
	r.wantPristine()
}
