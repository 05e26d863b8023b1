package remedy_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/remedy"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

var small = ramdisk.Spec{Size: 32 * units.MiB, Roles: []string{pgtest.App}}

func TestChurnOnDiskIsMovedToRAM(t *testing.T) {
	r := start(t)
	pool := briskStorm
	pool.Lifetime = 2 * time.Second
	r.storm(pool, storm.Client{Name: "reports", Habit: storm.CreateAndDrop, Pause: 50 * time.Millisecond})
	r.fix(r.finds(diagnose.TempOnDisk, "warning", "relations a second"), diagnose.TempOnDisk, remedy.Options{})
	if !r.inRAM(pgtest.Database, pgtest.App) {
		t.Error("new temp tables are on disk")
	}
	r.clears(diagnose.TempOnDisk, diagnose.SetupDrift, diagnose.RoleOnDisk, diagnose.RAMDiskFilling, diagnose.PermanentInRAM)
}

func TestEachWayToMissTheRAMDisk(t *testing.T) {
	r := start(t)
	r.sql("CREATE ROLE stranger LOGIN", "CREATE ROLE stubborn LOGIN", "ALTER ROLE stubborn SET temp_tablespaces = ''", "CREATE DATABASE crm")
	const table = "CREATE TEMP TABLE kept AS SELECT generate_series(1, 1000) id"
	r.App().Exec(table)
	r.setup(small)
	r.storm()
	r.Connect(pgtest.Database, "stranger").Exec(table)
	r.Connect(pgtest.Database, "stubborn").Exec(table)
	crm := r.Connect("crm", pgtest.App)
	crm.Exec(table)
	s := r.finds(diagnose.RoleOnDisk, "info", "stranger in erp: no grant; 1 file", "stubborn in erp: an override",
		"erp_app in erp: old connections")
	if !slices.ContainsFunc(diagnose.Findings(s), func(f diagnose.Finding) bool {
		return f.Database == "crm" && strings.Contains(text(f), "erp_app in crm: the database has none; 1 file")
	}) {
		t.Errorf("crm is missing from %+v", diagnose.Findings(s))
	}

	r.fix(s, diagnose.RoleOnDisk, remedy.Options{})
	if !r.inRAM(pgtest.Database, "stranger") {
		t.Error("the role's temp tables are still on disk")
	}
	s = r.finds(diagnose.RoleOnDisk, "stranger in erp: old connections")
	crm.Close()
	r.fix(s, diagnose.RoleOnDisk, remedy.Options{Database: "crm"})
	disks := r.look().RAMDisks.Value
	if len(disks) != 2 || disks[1].Database != "crm" {
		t.Errorf("the RAM disks are %+v", disks)
	}
}

func TestATempSequenceOnDiskIsNoMiss(t *testing.T) {
	r := start(t)
	r.setup(small)
	r.App().Exec("CREATE TEMP TABLE numbered (id serial)", "INSERT INTO numbered DEFAULT VALUES")
	pgtest.Must(t, lacks(r.look(), diagnose.RoleOnDisk))
}

func TestAFillingRAMDiskIsGrownAndItsHolderEnded(t *testing.T) {
	r := start(t)
	r.setup(small)
	r.storm()
	hog := r.App()
	const fill = "CREATE TEMP TABLE %s AS SELECT repeat('x', 1000) FROM generate_series(1, 7 * 128 * 27)" // 27 MiB
	hog.Exec(fmt.Sprintf(fill, "first"))
	s := r.finds(diagnose.RAMDiskFilling, fmt.Sprintf("pid %d of ", hog.PID), "of 32 MiB")
	r.fix(s, diagnose.RAMDiskFilling, remedy.Options{})

	hog.Exec(fmt.Sprintf(fill, "second"))
	s = r.finds(diagnose.RAMDiskFilling, "of 64 MiB")
	r.fix(s, diagnose.RAMDiskFilling, remedy.Options{PID: hog.PID})
	if r.alive(hog.PID) {
		t.Error("the holder is still there")
	}
	r.clears(diagnose.RAMDiskFilling, diagnose.SetupDrift)
}

func TestAFullRAMDiskMadeByHandIsGrown(t *testing.T) {
	r := start(t)
	r.MountByHand("by_hand", "4m")
	hog := r.Admin()
	hog.Exec("CREATE TEMP TABLE hog (note text)")
	const diskFull = "53100"
	const insert = "INSERT INTO hog SELECT repeat('x', 1000) FROM generate_series(1, 100)"
	pgtest.Until(t, "it is full", func() bool { return connect.HasCode(hog.Try(insert), diskFull) })
	r.fix(r.finds(diagnose.RAMDiskFilling, "critical", "RAM disk is full"), diagnose.RAMDiskFilling, remedy.Options{})
	hog.Exec(insert)
}

func TestInodesRunOutAndMemoryIsOvercommitted(t *testing.T) {
	r := start(t)
	path := r.MountByHand("by_hand", "8m")
	pgtest.Must(t, safedir.Remount(path, safedir.Limits{Size: 64 * units.TiB, Inodes: 20}))
	r.Admin().Exec("DO $$ BEGIN FOR i IN 1..17 LOOP EXECUTE format('CREATE TEMP TABLE t%s (id int)', i); END LOOP; END $$")
	s := r.finds(diagnose.RAMDiskFilling, "inodes", "18 of 20")
	pgtest.Must(t, shows(s, diagnose.MemoryRisk, "critical", "64 TiB"))
}

func TestPermanentDataInTheTablespace(t *testing.T) {
	r := start(t)
	r.MountByHand("by_hand", "8m")
	r.Connect("postgres", pgtest.Superuser).Exec("CREATE TABLE elsewhere TABLESPACE by_hand AS SELECT 1")
	r.finds(diagnose.PermanentInRAM, "warning", "of database postgres, is on the disk beneath")
	r.sql("CREATE TABLE invoices TABLESPACE by_hand AS SELECT 1")
	s := r.finds(diagnose.PermanentInRAM, "critical", "public.invoices, of database erp, is on the tmpfs")
	_, err := remedy.Plan(t.Context(), r.target, s, diagnose.PermanentInRAM, remedy.Options{})
	wantRefusal(t, err, "SET TABLESPACE pg_default")
}

func TestTheManualRecipeIsReportedAndTakenOver(t *testing.T) {
	r := start(t)
	path := r.MountByHand("by_hand", "32m")
	r.storm()
	r.finds(diagnose.SetupDrift, "nothing mounts "+path)
	stale := filepath.Join(filepath.Dir(filepath.Dir(path)), "PG_12_201909212", "16384")
	gone := filepath.Join(filepath.Dir(path), "99999")
	var lines strings.Builder
	for _, dir := range []string{path, stale, gone} {
		fmt.Fprintln(&lines, "tmpfs", dir, "tmpfs rw,nodev,nosuid,noatime,nodiratime,size=32m 0 0")
	}
	pgtest.Must(t, os.WriteFile(r.Fstab, []byte(pgtest.Fstab+lines.String()), 0o644))
	s := r.finds(diagnose.SetupDrift, "lacks nofail", "or a mode", stale+" is stale", gone+" is stale")
	r.fix(s, diagnose.SetupDrift, remedy.Options{})
	r.clears(diagnose.SetupDrift)
}

func TestDriftOfAStoredSetupIsRepaired(t *testing.T) {
	r := start(t)
	r.setup(small)
	path := r.look().RAMDisks.Value[0].Path
	pgtest.Must(t, safedir.Remount(path, safedir.Limits{Size: 2 * small.Size, Inodes: 1 << 15}))
	pgtest.Must(t, lacks(r.look(), diagnose.SetupDrift)) // growing is no drift

	pgtest.Must(t, safedir.Remount(path, safedir.Limits{Size: small.Size / 2, Inodes: 1 << 15}))
	pgtest.Must(t, os.Chmod(path, 0o777))
	r.sql("ALTER SYSTEM RESET temp_tablespaces", "SELECT pg_reload_conf()", "REVOKE CREATE ON TABLESPACE temp_ram FROM erp_app")
	r.finds(diagnose.SetupDrift, "has 16 MiB", "mode 0777", `temp_tablespaces is ""`, "erp_app lacks CREATE")

	pgtest.Eventually(t, func() error { return unix.Unmount(path, 0) }) // a reading may outlast its look
	r.storm()
	r.fix(r.finds(diagnose.SetupDrift, "no tmpfs on "+path), diagnose.SetupDrift, remedy.Options{})
	r.clears(diagnose.SetupDrift)
}

func TestAnInterruptedRunIsFinished(t *testing.T) {
	r := start(t)
	for _, run := range []struct {
		command, step string
		plan          func() (*provision.Plan, error)
	}{
		{"setup", "mount", func() (*provision.Plan, error) { return ramdisk.PlanSetup(t.Context(), r.target, small) }},
		{"undo", "unmount", func() (*provision.Plan, error) { return ramdisk.PlanUndo(t.Context(), r.target) }},
	} {
		plan, err := run.plan()
		pgtest.Must(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		err = plan.Apply(ctx, func(p provision.Progress) {
			if p.State == provision.Done && plan.Steps[p.Step].ID == run.step {
				cancel()
			}
		})
		cancel()
		if !errors.Is(err, context.Canceled) {
			t.Fatalf("%s was not interrupted: %v", run.command, err)
		}
		r.fix(r.finds(diagnose.SetupDrift, run.command+" stopped at the step"), diagnose.SetupDrift, remedy.Options{})
		r.clears(diagnose.SetupDrift)
		fstab, _ := os.ReadFile(r.Fstab)
		if strings.Contains(string(fstab), "tmpfs") != (run.command == "setup") {
			t.Errorf("after %s, fstab is:\n%s", run.command, fstab)
		}
	}
}
