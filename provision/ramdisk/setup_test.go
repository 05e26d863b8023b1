package ramdisk_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func TestSetupAndUndo(t *testing.T) {
	r := start(t)
	early := r.App()
	r.inRAM(early, "before")
	plan := r.plan(ramdisk.Spec{Size: 32 * mib})
	wantSteps(t, plan, "location tablespace directories guard fstab mount probe grant set prove")
	wantText(t, strings.Join(plan.Afterwards, "\n"), "base backup", "pg_upgrade", "reconnect")
	wantText(t, warnings(plan), "fails the second time", "-Ft -D -", "nearly full", "of every database will use the tablespace")
	if len(plan.Title) > 76 || strings.Contains(strings.Join(plan.Warnings, ""), "--no-guard") {
		t.Errorf("the console cannot use the title %q, or the warnings %q", plan.Title, plan.Warnings)
	}
	r.wantPristine()

	r.setup(ramdisk.Spec{Size: 32 * mib})
	r.wantSetUp()
	wantText(t, r.mount().Options+","+r.mount().VFSOptions, "nosuid,nodev,noexec,noatime", "size=32768k", "nr_inodes=16384", "mode=700")
	wantText(t, r.fstab(), pgtest.Fstab, ",nofail")
	backups, _ := filepath.Glob(r.StateDir + "/fstab.*")
	backup, err := os.ReadFile(backups[0])
	if err != nil || string(backup) != pgtest.Fstab {
		t.Errorf("the backup is %q, %v", backup, err)
	}

	// Spills go to the tablespace, but to its disk.
	app := r.App()
	app.Exec("SET work_mem = '64kB'", "BEGIN", "DECLARE c CURSOR FOR SELECT g FROM generate_series(1, 50000) g ORDER BY -g", "FETCH c")
	spills, _ := filepath.Glob(r.location() + "/PG_*/pgsql_tmp/*")
	var fs unix.Statfs_t
	if len(spills) == 0 || unix.Statfs(spills[0], &fs) != nil || fs.Type == unix.TMPFS_MAGIC {
		t.Errorf("spills: %v, on file system %#x", spills, fs.Type)
	}
	app.Close()

	wantSteps(t, r.undo(), "unset drain unmount fstab drain revoke drop unguard release")
	r.wantPristine()
	wantSteps(t, r.planUndo(), "")
	early.Exec("SELECT * FROM before")
}

func TestFstabLineMountsAsSetupDid(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	before := r.mount()
	r.Stop(sandbox.Immediate)
	pgtest.Must(t, unix.Unmount(before.Mountpoint, 0))
	r.mountFromFstab(before.Mountpoint)
	r.Up()
	after := r.mount()
	if after.Options != before.Options || after.VFSOptions != before.VFSOptions {
		t.Errorf("mounted from fstab: %+v, by setup: %+v", after, before)
	}
	wantSteps(t, r.plan(ramdisk.Spec{}), "")
	r.wantSetUp()
}

func TestNoStatementFailsUnderAStorm(t *testing.T) {
	r := start(t)
	const life = 400 * time.Millisecond
	load := storm.Start(t.Context(), r.AppString(),
		storm.Client{Name: "function", Habit: inFunction},
		storm.Client{Name: "create", Habit: storm.CreateAndDrop, Pause: time.Millisecond},
		storm.Client{Name: "pooled", Habit: storm.Pooled(3, 50), Pause: 5 * time.Millisecond, Lifetime: life},
		storm.Client{Name: "commit", Habit: storm.OnCommitDelete, Pause: 5 * time.Millisecond, Lifetime: life})
	busy := func() {
		pgtest.Until(t, "the storm is on the RAM disk", func() bool {
			files, _ := os.ReadDir(r.mount().Mountpoint)
			return len(files) > 0
		})
	}
	for range 3 {
		r.setup(ramdisk.Spec{Size: 64 * mib})
		busy()
		r.setup(ramdisk.Spec{Size: 32 * mib})
		r.setup(ramdisk.Spec{Guard: new(false)})
		r.setup(ramdisk.Spec{Guard: new(true)})
		busy()
		r.undo()
		r.wantPristine()
	}
	if failures := load.Stop(); len(failures) > 0 {
		t.Errorf("the application saw failures: %v", failures)
	}
}

func TestResize(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{Size: 16 * mib})
	app := r.App()
	app.Exec("CREATE TEMP TABLE big AS SELECT g, repeat('x', 1000) FROM generate_series(1, 5000) g")
	wantSteps(t, r.setup(ramdisk.Spec{Size: 48 * mib}), "remount fstab label prove")
	wantText(t, r.mount().VFSOptions, "size=49152k", "nr_inodes=24576")
	wantText(t, r.fstab(), "size=48M")
	r.refusesSetup(ramdisk.Spec{Size: 4 * mib}, "too much for a size of 4 MiB")
	r.refusesSetup(ramdisk.Spec{Size: 1 << 50}, "more than")
	r.refusesSetup(ramdisk.Spec{Size: 1000}, "too small")

	// Grown in an emergency, it goes back only when it can.
	r.setup(ramdisk.Spec{Size: 8 * mib})
	pgtest.Must(t, unix.Mount("", r.mount().Mountpoint, "", unix.MS_REMOUNT|unix.MS_NODEV|unix.MS_NOSUID|unix.MS_NOEXEC|unix.MS_NOATIME,
		"size=64m"))
	app.Exec("CREATE TEMP TABLE bigger AS TABLE big")
	plan := r.plan(ramdisk.Spec{})
	wantSteps(t, plan, "")
	wantText(t, strings.Join(plan.Warnings, "\n"), "has grown to 64 MiB")
	app.Exec("DROP TABLE bigger")
	wantSteps(t, r.setup(ramdisk.Spec{}), "remount prove")
	if rows := pgtest.Value[int](app, "select count(*) from big"); rows != 5000 {
		t.Errorf("the live table has %d rows", rows)
	}
}

func TestMoreDatabasesAndRoles(t *testing.T) {
	r := start(t)
	r.sql("CREATE ROLE crm_app LOGIN", "CREATE ROLE report LOGIN", "CREATE DATABASE crm OWNER crm_app")
	r.setup(ramdisk.Spec{Size: 16 * mib, Roles: []string{pgtest.App}})
	r.wantInRAM("erp", "report", false)
	wantSteps(t, r.setup(ramdisk.Spec{Roles: []string{"REPORT"}}), "probe grant prove")
	r.wantInRAM("erp", "report", true)
	r.refusesSetup(ramdisk.Spec{Roles: []string{"nobody"}}, `role "nobody" does not exist`)
	r.refusesSetup(ramdisk.Spec{Databases: []string{"nowhere"}}, `"nowhere" does not exist`)

	holder := r.App()
	r.inRAM(holder, "kept")
	r.setup(ramdisk.Spec{Databases: []string{"crm"}, Size: 8 * mib})
	r.wantInRAM("crm", "crm_app", true)
	r.wantInRAM("erp", "erp_app", true)
	wantText(t, r.fstab(), "size=16M", "size=8M")
	holder.Exec("SELECT * FROM kept")
	holder.Close()

	r.sql("ALTER DATABASE crm RENAME TO sales", "REVOKE ALL ON TABLESPACE temp_ram FROM report", "DROP ROLE report")
	wantSteps(t, r.setup(ramdisk.Spec{}), "prove prove")
	r.undo()
	r.wantPristine()
	triggers := pgtest.Value[int](r.Connect("sales", pgtest.Superuser), "select count(*) from pg_event_trigger")
	if triggers != 0 {
		t.Errorf("%d triggers are left in the second database", triggers)
	}
}

func TestTwoClustersShareAnFstabAndAStateDirectory(t *testing.T) {
	a := start(t)
	b := rigOn(t, pgtest.Start(t))
	b.Fstab, b.StateDir, b.target.Fstab, b.target.StateDir = a.Fstab, a.StateDir, a.Fstab, a.StateDir
	a.setup(ramdisk.Spec{})
	b.refusesSetup(ramdisk.Spec{Location: a.location()}, "another server's tablespace")
	b.setup(ramdisk.Spec{})
	a.undo()
	b.wantSetUp()
	b.undo()
	a.wantPristine()
	b.wantPristine()
}

func TestNamesAndPathsStayText(t *testing.T) {
	r := start(t)
	const role, name = `Ann "'; DROP ROLE x; --`, `RAM's, "disk" \ $guard$ {name} (1)`
	r.sql(`CREATE ROLE "Ann ""'; DROP ROLE x; --" LOGIN`)
	location := r.Home + `/a b/its "тут" \040 $(x) #1`
	r.setup(ramdisk.Spec{Location: location, Name: name, Roles: []string{role}})
	r.wantInRAM(pgtest.Database, role, true)
	for _, statement := range []string{"CREATE TABLE t (id int)", "CREATE TABLE u (id int); CREATE INDEX ON u (id)"} {
		wantText(t, fmt.Sprint(r.Admin().Try(statement+` TABLESPACE "RAM's, ""disk"" \ $guard$ {name} (1)"`)), "is a RAM disk")
	}
	path := r.mount().Mountpoint
	pgtest.Must(t, unix.Unmount(path, 0))
	r.mountFromFstab(path)
	wantSteps(t, r.plan(ramdisk.Spec{}), "")
	r.undo()
	r.wantPristine()
	if _, err := os.Lstat(r.Home + "/a b"); err == nil {
		t.Error("the parent that setup made is still there")
	}
}

func TestSurvey(t *testing.T) {
	r := start(t)
	r.sql("CREATE ROLE clerk LOGIN", "CREATE ROLE idler LOGIN")
	clerk := r.Connect("erp", "clerk")
	r.inRAM(clerk, "t")
	r.Connect("erp", "idler")
	survey, err := ramdisk.TakeSurvey(t.Context(), r.target, "")
	pgtest.Must(t, err)
	for _, check := range survey.Checks {
		if check.Status != ramdisk.Passed {
			t.Errorf("%+v", check)
		}
	}
	proposal := survey.Proposal
	if proposal.Databases[0] != "erp" || proposal.Location != r.location() || !slices.Equal(proposal.Roles, []string{"clerk", "public"}) ||
		proposal.Size <= 0 || proposal.Size > survey.Memory/4 || survey.Existing || !slices.Equal(survey.Databases, []string{"erp", "postgres"}) {
		t.Errorf("%+v", survey)
	}
	wantText(t, survey.SizeReason, "temp tables take "+units.Bytes(pgtest.Value[int64](clerk, "select pg_total_relation_size('t')")))
	r.wantPristine()

	r.setup(proposal)
	again, err := ramdisk.TakeSurvey(t.Context(), r.target, "erp")
	if err != nil || !again.Existing || len(r.plan(again.Proposal).Steps) > 0 {
		t.Errorf("after setup: %+v, %v", again, err)
	}

	r.target.Server = pgtest.Parse(r.t, r.AppString())
	survey, err = ramdisk.TakeSurvey(t.Context(), r.target, "")
	if err != nil || survey.Checks[0].Status != ramdisk.Failed {
		t.Fatalf("as the application: %+v, %v", survey, err)
	}
	wantText(t, survey.Checks[0].Detail, "not a superuser", "-U")
}

// The server's cgroup is faked here; make test-boot has a real systemd.
func TestFstabLineIsOrderedBeforeTheServersUnit(t *testing.T) {
	r := start(t)
	membership, actual := r.Home+"/cgroup", fmt.Sprintf("/proc/%d/cgroup", r.PID())
	pgtest.Must(t, os.WriteFile(membership, []byte("0::/system.slice/system-postgresql.slice/postgresql@15-main.service\n"), 0o644))
	pgtest.Must(t, unix.Mount(membership, actual, "", unix.MS_BIND, ""))
	r.setup(ramdisk.Spec{})
	wantText(t, r.fstab(), ",nofail,x-systemd.before=postgresql@15-main.service 0 0")

	// A server that is started by hand for once does not lose the ordering.
	pgtest.Must(t, unix.Unmount(actual, unix.MNT_DETACH))
	wantSteps(t, r.plan(ramdisk.Spec{}), "")
}

// inFunction makes its tables inside one long statement, which sees no reload.
func inFunction(int) []string {
	return []string{`DO $$ BEGIN FOR i IN 1..10 LOOP
		CREATE TEMP TABLE step (id int PRIMARY KEY, note text);
		INSERT INTO step SELECT g, md5(g::text) FROM generate_series(1, 20) g;
		DROP TABLE step;
		PERFORM pg_sleep(0.01);
	END LOOP; END $$`}
}
