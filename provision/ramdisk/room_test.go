package ramdisk_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func TestSpillsKeepTheirRoom(t *testing.T) {
	pgtest.NeedRoot(t)
	r := start(t)
	large := r.Folder.Path + "/large"
	pgtest.Must(t, os.Mkdir(large, 0o777))
	pgtest.Must(t, unix.Mount("tmpfs", large, "tmpfs", 0, "size=900t")) // it takes no memory, and no disk has more room

	r.Run("/bin/rm", "-rf", r.DataDir()+"/base/pgsql_tmp")
	r.Run("/bin/ln", "-s", large, r.DataDir()+"/base/pgsql_tmp")
	r.refusesSetup(ramdisk.Spec{}, "free in "+r.location(), "now have 900 TiB in "+r.DataDir()+"/base/pgsql_tmp", "--less-room")
	wantText(t, warnings(r.plan(ramdisk.Spec{LessRoom: true})), "less free space than before", "900 TiB")
	r.Run("/bin/rm", r.DataDir()+"/base/pgsql_tmp")

	r.refusesSetup(ramdisk.Spec{Location: r.SmallDisk("small", 16, 64) + "/temp"}, "MiB free in", "in "+r.DataDir()+"/base")

	r.Stop(sandbox.Fast)
	r.Run("/bin/cp", "-a", r.DataDir(), large+"/data")
	pgtest.Must(t, unix.Mount(large+"/data", r.DataDir(), "", unix.MS_BIND, ""))
	r.Up()
	r.refusesSetup(ramdisk.Spec{}, "free in "+r.location(), "TiB in "+r.DataDir()+"/base")
	r.setup(ramdisk.Spec{LessRoom: true})
	r.wantInRAM(pgtest.Database, pgtest.App, true)
}

// upgraded returns a server of 18 that came from one of 13, with the directories and the default location of a package.
func upgraded(t *testing.T) (r *rig, oldDir, location string) {
	t.Parallel()
	old := rigOn(t, pgtest.StartFresh(t, pgtest.BinDirOf(t, 13)))
	r = rigOn(t, pgtest.Empty(t, pgtest.BinDirOf(t, 18)))
	parent := old.Home
	old.Stop(sandbox.Fast)
	old.Run("/bin/mkdir", parent+"/13", parent+"/18")
	old.Run("/bin/mv", old.DataDir(), parent+"/13")
	old.Home, r.Home = parent+"/13", parent+"/18"
	r.Fstab, r.StateDir, r.Folder = old.Fstab, old.StateDir, old.Folder
	old, r = rigOn(t, old.Cluster), rigOn(t, r.Cluster)
	old.Up()
	wantText(t, stepOf(t, old.plan(ramdisk.Spec{}), "location").Commands[0], parent+"/temp_ram_data")
	old.setup(ramdisk.Spec{Size: 16 * mib, Location: old.location()})
	old.Stop(sandbox.Fast)

	pgtest.Must(t, r.Init(t.Context(), "--no-data-checksums"))
	r.Run("pg_upgrade", "--no-sync", "-b", old.BinDir, "-d", old.DataDir(), "-D", r.DataDir(), "-s", r.Home, "-o", "-c fsync=off")
	r.Configure("fsync = off")
	r.Up()
	r.sql("ALTER SYSTEM SET temp_tablespaces = temp_ram")
	r.reload()
	return r, old.Home, parent + "/temp_ram_data"
}

func TestRepairOfAnUpgradeLeavesTheOldVersionsDirectory(t *testing.T) {
	r, oldDir, location := upgraded(t)
	r.wantDrift("warning", "deleting "+oldDir)
	pooled := r.App()
	r.inRAM(pooled, "edits")
	wantFailure(t, r.impatient().plan(ramdisk.Spec{}).Apply(t.Context(), nil), "former tablespace", "in database erp")
	r.wantInRAM(pgtest.Database, pgtest.App, true)
	pooled.Exec("INSERT INTO edits VALUES (1)", "DROP TABLE edits")

	r.setup(ramdisk.Spec{})
	r.wantDrift("none")
	records, err := state.Dir(r.StateDir).Setups()
	left, _ := filepath.Glob(oldDir + "/temp_ram*")
	if err != nil || len(records) != 1 || len(left) > 0 || strings.Contains(r.fstab(), oldDir) {
		t.Fatalf("records: %+v, %v; left: %v; fstab:\n%s", records, err, left, r.fstab())
	}
	r.inRAM(pooled, "live")
	pgtest.Must(t, os.RemoveAll(oldDir))
	pooled.Exec("INSERT INTO live SELECT generate_series(1, 10000)")
	pooled.Close()
	r.wantSetUp()
	wantText(t, r.mount().Mountpoint+" "+r.mount().VFSOptions, location+"/PG_18_", "size=16384k")
	r.undo()
	r.wantPristine()
}

func TestMoveThatHasOnlyBegunCanBeUndone(t *testing.T) {
	r, oldDir, location := upgraded(t)
	r.killAfter(slices.IndexFunc(r.plan(ramdisk.Spec{}).Steps, func(s provision.Step) bool { return s.ID == "location" }), false)
	r.undo()
	left := ask[int](r, "select count(*) from pg_tablespace where spcname !~ '^pg_'")
	if left > 0 || len(r.mounts()) > 0 {
		t.Errorf("%d tablespaces and %d mounts are left", left, len(r.mounts()))
	}
	for _, dir := range []string{location, oldDir + "/temp_ram_data"} {
		if _, err := os.Lstat(dir); err == nil {
			t.Errorf("%s is left", dir)
		}
	}
	got := ask[string](r, "show temp_tablespaces")
	if got != "" || r.fstab() != pgtest.Fstab {
		t.Errorf("temp_tablespaces is %q, and fstab:\n%s", got, r.fstab())
	}
}

func TestStandbyFollowsTheMove(t *testing.T) {
	pgtest.NeedRoot(t)
	t.Parallel()
	primary := rigOn(t, pgtest.StartFresh(t, pgtest.BinDir(t)))
	major := ask[string](primary, "select (current_setting('server_version_num')::int / 10000)::text")
	parent := primary.Home
	oldDir, location := parent+"/9-1", parent+"/temp_ram_data"
	primary.Stop(sandbox.Fast)
	primary.Run("/bin/mkdir", oldDir, location, parent+"/"+major+"-1", parent+"/"+major+"-2", parent+"/own-old", parent+"/own-new")
	primary.Run("/bin/mv", primary.DataDir(), parent+"/"+major+"-1")
	primary.Home = parent + "/" + major + "-1"
	primary = rigOn(t, primary.Cluster)
	primary.Up()
	cluster := pgtest.Empty(t, primary.BinDir)
	cluster.Home = parent + "/" + major + "-2"
	standby := rigOn(t, cluster)
	primary.Run("pg_basebackup", "--no-sync", "--checkpoint=fast", "-R", "-D", standby.DataDir())
	standby.Wrapper = standby.ownNamespace(fmt.Sprintf("cd %s; mount --bind own-old %s; mount --bind own-new %s", parent, oldDir, location))
	standby.Up()
	spec := ramdisk.Spec{Location: oldDir + "/temp_ram_data", Size: 16 * mib, StandbysReady: true}
	standby.inside(order{Spec: spec})
	primary.apply(primary.plan(spec))
	standby.catchUpWith(primary)

	primary.refusesSetup(ramdisk.Spec{}, "pgtempest setup --location "+location+" --name temp_ram --size erp=16M")
	spec.Location = location
	for range 2 {
		standby.inside(order{Spec: spec})
	}
	primary.setup(spec)
	standby.catchUpWith(primary)
	standby.wantDrift("none")
	standby.sql("select pg_promote()")
	standby.wantInRAM(pgtest.Database, pgtest.App, true)
	standby.inside(order{})
	standby.wantDrift("none")
	if strings.Contains(primary.fstab()+standby.fstab(), oldDir) {
		t.Errorf("an old line is left:\n%s%s", primary.fstab(), standby.fstab())
	}
}
