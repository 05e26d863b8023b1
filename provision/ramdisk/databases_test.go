package ramdisk_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/remedy"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func (r *rig) withDatabases(names ...string) {
	for _, name := range names {
		r.sql("CREATE DATABASE " + name + " OWNER erp_app")
	}
}

// staysInRAM applies a plan, and checks at every turn that the first database's new temp tables are in RAM.
func (r *rig) staysInRAM(plan *provision.Plan, onWaiting func()) error {
	pooled := r.App()
	defer pooled.Close()
	return plan.Apply(r.t.Context(), func(p provision.Progress) {
		if !r.inRAM(pooled, "bystander") {
			r.t.Errorf("at step %s, the first database is off RAM", plan.Steps[p.Step].ID)
		}
		pooled.Exec("DROP TABLE bystander")
		if p.State == provision.Waiting && onWaiting != nil {
			onWaiting()
		}
	})
}

func (r *rig) planUndoOnly(database string) *provision.Plan {
	r.t.Helper()
	plan, err := ramdisk.PlanUndoOnly(r.t.Context(), r.target, database)
	pgtest.Must(r.t, err)
	return plan
}

func TestOneDatabaseComesAndGoesWithoutTakingAnotherOffRAM(t *testing.T) {
	r := start(t)
	r.withDatabases("crm")
	r.setup(ramdisk.Spec{Size: 16 * mib})
	holder, pooled := r.Connect("crm", pgtest.App), r.Connect("crm", pgtest.App)
	r.inRAM(holder, "edits")
	add := ramdisk.Spec{Databases: []string{"crm"}, Size: 8 * mib}
	wantFailure(t, r.staysInRAM(r.impatient().plan(add), nil), fmt.Sprint("pid ", holder.PID))
	wantFailure(t, r.impatient().plan(ramdisk.Spec{Size: 12 * mib}).Apply(t.Context(), nil), fmt.Sprint("pid ", holder.PID))
	wantText(t, r.mount().VFSOptions, "size=12288k")

	// A session that stays connected neither holds the next run up, nor misses the RAM disk afterwards.
	r.inRAM(pooled, "meanwhile")
	holder.Exec("INSERT INTO edits TABLE edits")
	pgtest.Must(t, r.staysInRAM(r.plan(ramdisk.Spec{}), holder.Close))
	if !r.inRAM(pooled, "edits") {
		t.Fatal("a pooled session misses the new RAM disk")
	}
	r.wantDrift("none")

	wantFailure(t, r.staysInRAM(r.impatient().planUndoOnly("crm"), nil), fmt.Sprint("pid ", pooled.PID))
	repair, err := remedy.Plan(t.Context(), r.target, r.snapshot(), diagnose.SetupDrift, remedy.Options{})
	pgtest.Must(t, err)
	wantSteps(t, repair, "drain unmount fstab unguard end-detour label")
	pgtest.Must(t, r.staysInRAM(repair, func() { pooled.Exec("DROP TABLE IF EXISTS edits") }))
	if r.inRAM(pooled, "later") {
		t.Error("database crm is still in RAM")
	}
	pooled.Close()
	r.wantSetUp()
	r.wantDrift("none")
	wantSteps(t, r.plan(ramdisk.Spec{}), "")
	wantSteps(t, r.planUndoOnly("crm"), "")
	_, err = ramdisk.PlanUndoOnly(t.Context(), r.target, "cmr")
	wantRefusal(t, err, `"cmr"`, "erp")

	r.apply(r.planUndoOnly("erp"))
	r.wantPristine()
}

func TestRepairOfOneDatabaseUnderAStormLeavesTheOtherInRAM(t *testing.T) {
	r := start(t)
	r.withDatabases("crm")
	wantText(t, stepOf(t, r.setup(ramdisk.Spec{Databases: []string{"erp", "crm", "crm"}, Size: 16 * mib}), "mount").Title, "crm")
	r.wantInRAM("crm", pgtest.App, true)
	lost := r.mounts()[0].Mountpoint
	pgtest.Must(t, unix.Unmount(lost, 0))
	load := storm.Start(t.Context(), r.ConnString("crm", pgtest.App),
		storm.Client{Name: "function", Habit: inFunction}, storm.Client{Name: "create", Habit: storm.CreateAndDrop})
	pgtest.Until(t, "the storm has begun", func() bool { return load.Statements() > 3 })
	pgtest.Must(t, r.staysInRAM(r.plan(ramdisk.Spec{}), nil))
	r.wantInRAM("crm", pgtest.App, true)
	pgtest.Must(t, r.staysInRAM(r.planUndoOnly("crm"), nil))
	if failures := load.Stop(); len(failures) > 0 {
		t.Errorf("the application saw failures: %v", failures)
	}
}

func TestUndoOnlyOfADroppedDatabase(t *testing.T) {
	r := start(t)
	r.withDatabases("crm")
	r.setup(ramdisk.Spec{Databases: []string{"erp", "crm"}, Size: 16 * mib})
	pgtest.Must(t, unix.Unmount(r.mounts()[0].Mountpoint, 0))
	r.sql("DROP DATABASE crm")
	r.apply(r.planUndoOnly("crm"))
	r.wantSetUp()
	r.wantDrift("none")
}

func TestUndoVisitsEveryDatabaseAndFollowsARenamedTablespace(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	admin := r.Connect("postgres", pgtest.Superuser)
	admin.Exec("CREATE DATABASE copy TEMPLATE erp", "CREATE DATABASE closed TEMPLATE erp ALLOW_CONNECTIONS false",
		"ALTER TABLESPACE temp_ram RENAME TO renamed")
	r.wantDrift("warning", "new temp tables miss")
	wantText(t, strings.Join(r.undo().Afterwards, "\n"), "closed (it takes no connections)", "DROP SCHEMA IF EXISTS pgtempest_guard")
	r.wantPristine()
	n := pgtest.Value[int](r.Connect("copy", pgtest.Superuser), "select count(*) from pg_event_trigger")
	if n != 0 {
		t.Errorf("%d triggers are left in the copy", n)
	}
}

func TestSetupFollowsARenamedTablespace(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	r.sql("ALTER TABLESPACE temp_ram RENAME TO renamed")
	stepOf(t, r.setup(ramdisk.Spec{}), "set")
	r.wantSetUp()
	r.wantDrift("none")
}

func TestUndoNeverNamesAConsole(t *testing.T) {
	r := start(t)
	r.sql("ALTER DATABASE erp SET temp_tablespaces = temp_ram")
	r.setup(ramdisk.Spec{})
	gaps := []*pgtest.Session{r.App(), r.App()} // before PostgreSQL 16, they leave the others' slots in doubt
	console := r.Admin()
	console.Exec("SET application_name = 'pgtempest catalog'")
	r.sql("ALTER DATABASE erp RESET temp_tablespaces")
	r.setup(ramdisk.Spec{})
	holder := r.App()
	r.inRAM(holder, "kept")
	for _, session := range gaps {
		session.Close()
	}
	plan := r.planUndo()
	pgtest.Must(t, plan.Apply(t.Context(), func(p provision.Progress) {
		if strings.Contains(p.Detail, "pgtempest catalog") {
			t.Errorf("undo waits for %s", p.Detail)
		}
		if strings.Contains(p.Detail, fmt.Sprint("pid ", holder.PID)) {
			holder.Close()
		}
	}))
	r.wantPristine()
}

// A 1C build gives a small temp table no file.
func TestTempTableWithoutAFileHoldsUpUndoAndMount(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	holder := r.App()
	holder.Exec("CREATE TEMP TABLE edits (id int)")
	pgtest.Must(t, os.Remove(filepath.Join(r.DataDir(), pgtest.Value[string](holder, "select pg_relation_filepath('edits')"))))
	wantFailure(t, r.impatient().planUndo().Apply(t.Context(), nil), fmt.Sprint("pid ", holder.PID))
	pgtest.Must(t, unix.Unmount(r.mount().Mountpoint, 0))
	wantFailure(t, r.impatient().plan(ramdisk.Spec{}).Apply(t.Context(), nil), fmt.Sprint("pid ", holder.PID))
	holder.Close()
	r.undo()
	r.wantPristine()
}

func TestNamesInAnotherEncodingSurviveTheRecord(t *testing.T) {
	r := start(t)
	const role, database = "\xe1\xf3\xf5", "\xf1\xea\xeb\xe0\xe4"
	r.sql("CREATE DATABASE legacy TEMPLATE template0 ENCODING 'WIN1251'")
	legacy := r.Connect("legacy", pgtest.Superuser)
	legacy.Exec("SET client_encoding = 'UTF8'", "CREATE ROLE бух LOGIN", "CREATE DATABASE склад TEMPLATE template0 ENCODING 'WIN1251'")
	r.setup(ramdisk.Spec{Databases: []string{"erp", database}, Roles: []string{role}, Size: 8 * mib})
	records, err := state.Dir(r.StateDir).Setups()
	if err != nil || !slices.Equal(records[0].Roles, []string{role}) || records[0].Databases[1].Name != database {
		t.Fatalf("the record is %+v, %v", records, err)
	}
	r.wantInRAM(database, role, true)
	r.wantDrift("none")
	legacy.Exec("REVOKE ALL ON TABLESPACE temp_ram FROM бух")
	r.wantDrift("warning", "lacks CREATE")
	r.setup(ramdisk.Spec{})
	r.wantInRAM("erp", role, true)
	r.undo()
	r.wantPristine()
}

// A restore to a fresh host brings the tablespace and its directories, and nothing of the host's.
func TestRestoredServerIsReportedAndPreparedWithNoFlags(t *testing.T) {
	r := start(t, "archive_mode = on", "archive_command = 'true'")
	r.withDatabases("crm", "hr")
	location := r.Home + "/custom"
	r.setup(ramdisk.Spec{Databases: []string{"erp"}, Size: 16 * mib, StandbysReady: true, Location: location})
	refusal := r.refusesSetup(ramdisk.Spec{Databases: []string{"crm"}, Size: 8 * mib}, "--standbys-ready",
		"--location "+location+" --name temp_ram --size crm=8M --size erp=16M")
	if !refusal.Standbys {
		t.Error("it does not say that StandbysReady lifts it")
	}
	added := r.setup(ramdisk.Spec{Databases: []string{"crm"}, Size: 8 * mib, StandbysReady: true, NoService: new(true)})
	wantText(t, warnings(added)+strings.Join(added.Afterwards, "\n"), "Without the service", "run pgtempest unmount")

	restore := func() {
		for _, mount := range r.mounts() {
			pgtest.Must(t, unix.Unmount(mount.Mountpoint, 0))
		}
		r.writeFstab(pgtest.Fstab)
		pgtest.Must(t, os.RemoveAll(r.StateDir))
		r.wantDrift("warning", "temp tables of database crm go to disk", "temp tables of database erp go to disk")
		r.setup(ramdisk.Spec{})
		r.wantDrift("none")
		for database, want := range map[string]bool{"erp": true, "crm": true, "hr": false} {
			r.wantInRAM(database, pgtest.App, want)
		}
	}
	restore()
	wantText(t, r.fstab(), "size=16M", "size=8M")

	// The first release wrote no label, so its guards must tell.
	r.sql("COMMENT ON TABLESPACE temp_ram IS NULL")
	restore()
}

func TestADatabaseThatIsClosedForAWhileKeepsItsRAMDisk(t *testing.T) {
	r := start(t)
	r.withDatabases("crm")
	r.setup(ramdisk.Spec{Databases: []string{"erp", "crm"}, Size: 16 * mib})
	holder := r.Connect("crm", pgtest.App)
	r.sql("ALTER DATABASE crm ALLOW_CONNECTIONS false")
	r.wantDrift("none")
	r.apply(r.plan(ramdisk.Spec{Size: 24 * mib}))
	r.apply(r.planUndoOnly("erp"))
	if !r.inRAM(holder, "edits") {
		t.Fatal("database crm is off RAM")
	}

	// Its catalog cannot be asked whether a table has no file.
	pgtest.Must(t, os.Remove(filepath.Join(r.DataDir(), pgtest.Value[string](holder, "select pg_relation_filepath('edits')"))))
	wantFailure(t, r.impatient().planUndo().Apply(t.Context(), nil), fmt.Sprint("pid ", holder.PID))
}

func TestUndoOnlyOfADatabaseThatTookAnothersName(t *testing.T) {
	r := start(t)
	r.withDatabases("crm", "next")
	r.setup(ramdisk.Spec{Databases: []string{"erp", "crm"}, Size: 16 * mib})
	r.sql("ALTER DATABASE crm RENAME TO former", "ALTER DATABASE next RENAME TO crm")
	r.wantDrift("warning", "temp tables of database crm go to disk")
	r.apply(r.planUndoOnly("crm"))
	r.wantDrift("none")
	r.wantInRAM("former", pgtest.App, true)
}

func TestUndoSaysWhereAGuardStays(t *testing.T) {
	r := start(t)
	r.withDatabases("crm", "hr")
	r.setup(ramdisk.Spec{Databases: []string{"erp", "crm", "hr"}, Size: 16 * mib})
	hr := r.Connect("hr", pgtest.Superuser)
	hr.Exec("ALTER FUNCTION pgtempest_guard OWNER TO erp_app")
	hr.Close()
	pgtest.Must(t, os.WriteFile(r.DataDir()+"/pg_hba.conf", []byte("local crm all reject\nlocal all all trust\n"), 0o600))
	r.reload()
	wantText(t, warnings(r.undo()), "crm (pg_hba.conf rejects", "of database hr stays")
	r.wantPristine()
}

func TestUndoFreesTheRAMDisksBeforeItWaitsForOtherDatabases(t *testing.T) {
	r := start(t)
	r.withDatabases("crm")
	r.setup(ramdisk.Spec{})
	holder := r.Connect("crm", pgtest.App)
	r.inRAM(holder, "edits")
	holder.Exec("BEGIN")
	r.whenWaiting(r.planUndo(), "drain", func(detail string) {
		wantText(t, detail, fmt.Sprintf("pid %d (erp_app, idle in transaction) in database crm", holder.PID))
		if len(r.mounts()) > 0 || r.fstab() != pgtest.Fstab {
			t.Errorf("the RAM disk is still there:\n%s", r.fstab())
		}
		holder.Exec("INSERT INTO edits VALUES (1)", "DROP TABLE edits", "COMMIT")
	})
	r.wantPristine()
}
