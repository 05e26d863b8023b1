package ramdisk_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

// drift returns doctor's setup-drift finding, with no ID if there is none.
func (r *rig) drift() diagnose.Finding {
	r.t.Helper()
	s := r.snapshot()
	if why := s.Drift.Missing; why != nil {
		r.t.Fatalf("the setup was not checked: %+v", why)
	}
	return findingOf(s, diagnose.SetupDrift)
}

func (r *rig) snapshot() pgstat.Snapshot {
	r.t.Helper()
	r.standInForService()
	server := r.target.Server
	config := monitor.Config{Server: server, Only: server.NamedDatabase(), Fstab: r.Fstab, StateDir: r.StateDir}
	s, err := monitor.Take(r.t.Context(), config, pgstat.Thorough, 0)
	pgtest.Must(r.t, err)
	return s
}

func findingOf(s pgstat.Snapshot, id string) diagnose.Finding {
	for _, f := range diagnose.Findings(s) {
		if f.ID == id {
			return f
		}
	}
	return diagnose.Finding{}
}

// wantDrift takes the severity and parts of the evidence, or "none".
func (r *rig) wantDrift(severity string, parts ...string) diagnose.Finding {
	r.t.Helper()
	f := r.drift()
	if got := map[bool]string{true: "none", false: f.Severity.String()}[f.ID == ""]; got != severity {
		r.t.Fatalf("doctor's verdict is %s, want %s: %+v", got, severity, f)
	}
	wantText(r.t, strings.Join(f.Evidence, "\n"), parts...)
	return f
}

// A drift is one way to spoil a setup, with what doctor must say and setup must do.
type drift struct {
	name           string
	cause          func()
	severity, says string
	steps          string
	// byHand, if set, is what a person must do, since setup cannot.
	byHand func()
}

func (r *rig) drifts() []drift {
	must := func(errs ...error) { pgtest.Must(r.t, errors.Join(errs...)) }
	unmount := func() string {
		path := r.mount().Mountpoint
		must(unix.Unmount(path, 0))
		return path
	}
	remount := func(size, inodes int64) {
		must(safedir.Remount(r.mount().Mountpoint, safedir.Limits{Size: size, Inodes: inodes}))
	}
	editLine := func(old, edited string) func() {
		return func() { r.writeFstab(strings.Replace(r.fstab(), old, edited, 1)) }
	}
	run := func(statement string) func() {
		return func() { r.sql(statement) }
	}
	stale := r.location() + "/PG_12_201909212/16384"
	mountStale := func() { must(os.MkdirAll(stale, 0o700), unix.Mount("tmpfs", stale, "tmpfs", 0, "size=1m")) }
	const mounting = "drain mount probe end-detour prove"
	return []drift{
		{"mount gone", func() { unmount() }, "warning", "sees no tmpfs", "detour " + mounting, nil},
		{"version directory lost", func() { must(os.RemoveAll(filepath.Dir(unmount()))) }, "warning", "does not exist",
			"detour directories " + mounting, nil},
		{"location lost", func() { unmount(); must(os.RemoveAll(r.location())) }, "warning", "does not exist",
			"location detour directories " + mounting, nil},
		{"tablespace dropped", func() { unmount(); r.sql("DROP TABLESPACE temp_ram") }, "warning", "tablespace temp_ram in",
			"detour tablespace directories drain mount probe grant end-detour prove", nil},
		{"open to the world", func() { must(unix.Chmod(r.mount().Mountpoint, 0o1777)) }, "warning", "mode 0777", "directories prove", nil},
		{"read-only", func() { must(unix.Mount("", r.mount().Mountpoint, "", unix.MS_REMOUNT|unix.MS_RDONLY, "")) }, "warning",
			"cannot be written", "remount prove", nil},
		{"shrunk", func() { remount(8*mib, 8192) }, "warning", "has 8 MiB", "remount prove", nil},
		{"few inodes", func() { remount(16*mib, 100) }, "warning", "100 files", "remount prove", nil},
		{"grown, as watch does", func() { remount(32*mib, 16384) }, "none", "", "remount prove", nil},
		{"fstab line gone", func() { r.writeFstab(pgtest.Fstab) }, "warning", "nothing mounts", "fstab prove", nil},
		{"fstab line twice", func() { r.writeFstab(r.fstab() + r.fstab()[len(pgtest.Fstab):]) }, "warning", "2 times", "fstab prove", nil},
		{"fstab line can fail a boot", editLine(",nofail", ""), "warning", "lacks nofail", "fstab prove", nil},
		{"fstab line smaller", editLine("size=16M", "size=2M"), "warning", "next boot shrinks", "fstab prove", nil},
		{"fstab line edited", editLine(",noatime", ""), "info", "not the one that setup writes", "fstab prove", nil},
		{"fstab line spaced out", editLine(" tmpfs ", " tmpfs \t"), "none", "", "", nil},
		{"grant gone", run("REVOKE ALL ON TABLESPACE temp_ram FROM PUBLIC"), "warning", "public lacks CREATE", "probe grant prove", nil},
		{"setting gone", func() { r.sql("ALTER SYSTEM RESET temp_tablespaces"); r.reload() }, "warning", `temp_tablespaces is ""`,
			"probe set prove", nil},
		{"setting gone at the next reload", run("ALTER SYSTEM RESET temp_tablespaces"), "warning", "after a reload", "probe set prove", nil},
		{"guard disabled", run("ALTER EVENT TRIGGER pgtempest_guard_end DISABLE"), "warning", "is not as setup made it", "guard prove", nil},
		{"guard dropped", run(guard.RemoveByHand), "warning", "is not as setup made it", "guard prove", nil},
		{"detour left", func() { r.sql(guard.Detour("temp_ram").Install(guard.Absent)...) }, "warning", "pgtempest_detour",
			"probe end-detour prove", nil},
		{"comment replaced", run("COMMENT ON TABLESPACE temp_ram IS 'ask Ops'"), "info", "comment on tablespace", "label prove", nil},
		{"state directory lost", func() { must(os.RemoveAll(r.StateDir)) }, "info", "has no record", "prove", nil},
		{"killed", func() { r.writeFstab(pgtest.Fstab); r.killAfter(-1, false) }, "warning", `step "Mount the RAM disk at every boot"`,
			"fstab prove", nil},
		{"stale RAM disk", mountStale, "warning", stale + " is stale", "unmount prove", nil},
		{"stale RAM disk with data", func() { mountStale(); must(os.WriteFile(stale+"/16400", []byte("rows"), 0o600)) }, "warning",
			"left alone", "",
			func() { must(unix.Unmount(stale, 0)) }},
		{"no service", func() { r.unprotected = true; r.standInForService() }, "warning", "watch is not running", "",
			func() { r.unprotected = false }},
		{"database restored", func() {
			admin, meanwhile := r.Connect("postgres", pgtest.Superuser), *r
			admin.Exec("DROP DATABASE erp")
			meanwhile.target.Server = pgtest.Parse(r.t, r.ConnString("postgres", pgtest.Superuser))
			meanwhile.refusesSetup(ramdisk.Spec{}, "is gone", "erp")
			meanwhile.wantDrift("warning", "is gone")
			admin.Exec("CREATE DATABASE erp OWNER erp_app")
		}, "warning", "is stale", "unmount detour directories guard drain fstab mount probe end-detour label prove", nil},
	}
}

func TestDoctorAndSetupAgreeOnEveryKindOfDrift(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{Size: 16 * mib})
	r.wantDrift("none")
	// These need a loaded policy: TestSELinux in test/boot provokes them, and checks doctor and setup alike.
	seen := map[setup.Kind]bool{setup.NoSELinuxRule: true, setup.WrongSELinuxLabel: true}
	// These need a second server: see room_test.go and shared_test.go.
	seen[setup.OldLocation], seen[setup.SharedLocation] = true, true
	for _, drift := range r.drifts() {
		t.Log(drift.name)
		drift.cause()
		gaps, err := ramdisk.Gaps(t.Context(), r.target)
		pgtest.Must(t, err)
		for _, gap := range gaps {
			seen[gap.Kind] = true
		}
		finding := r.wantDrift(drift.severity, drift.says)
		if drift.severity != "none" && finding.Fixable != (drift.steps != "") {
			t.Errorf("doctor says that fix can repair it: %t, but setup's steps are %q", finding.Fixable, drift.steps)
		}
		wantSteps(t, r.setup(ramdisk.Spec{}), drift.steps)
		if drift.byHand != nil {
			drift.byHand()
		}
		r.wantDrift("none")
		r.wantSetUp()
		wantText(t, r.mount().VFSOptions, "size=16384k")
	}
	for kind := range setup.Kinds {
		if !seen[kind] {
			t.Errorf("no case provokes a gap of kind %d", kind)
		}
	}
	wantText(t, ask[string](r, "select shobj_description(oid, 'pg_tablespace') from pg_tablespace where spcname = 'temp_ram'"), "ask Ops\n")
	r.undo()
	r.wantPristine()
}

func TestDamagedRecordIsAFinding(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{Size: 16 * mib})
	records, _ := filepath.Glob(r.StateDir + "/setup-*")
	pgtest.Must(t, os.Truncate(records[0], 40))
	if f := r.wantDrift("warning", records[0]+" is damaged"); f.Fixable {
		t.Errorf("%+v", f)
	}
	r.refusesSetup(ramdisk.Spec{}, "is damaged")
}

// The monitor's own value of temp_tablespaces says nothing of anybody else's.
func TestMonitorsOwnSettingHidesNothing(t *testing.T) {
	r := start(t)
	r.sql("CREATE ROLE stranger LOGIN", "ALTER ROLE postgres SET temp_tablespaces = ''")
	r.setup(ramdisk.Spec{Size: 16 * mib, Roles: []string{pgtest.App}})
	r.inRAM(r.App(), "t")
	r.inRAM(r.Connect(pgtest.Database, "stranger"), "t")
	r.wantDrift("none")
	pgtest.Eventually(t, func() error {
		evidence := strings.Join(findingOf(r.snapshot(), diagnose.RoleOnDisk).Evidence, "\n")
		if !strings.Contains(evidence, "stranger in erp: no grant") || strings.Contains(evidence, pgtest.App) {
			return fmt.Errorf("role-on-disk says: %s", evidence)
		}
		return nil
	})
	r.sql("ALTER SYSTEM RESET temp_tablespaces", "SELECT pg_reload_conf()")
	r.wantDrift("warning", `temp_tablespaces is ""`)
}
