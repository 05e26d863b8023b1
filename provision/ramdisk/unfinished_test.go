package ramdisk_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func TestADatabaseThatWaitsForItsPoolHoldsUpNoOtherAndCanBeGivenUp(t *testing.T) {
	r := start(t)
	r.withDatabases("crm", "hr")
	r.setup(ramdisk.Spec{Size: 16 * mib})
	holder := r.Connect("crm", pgtest.App)
	r.inRAM(holder, "edits")
	wantFailure(t, r.impatient().plan(ramdisk.Spec{Databases: []string{"crm", "hr"}, Size: 8 * mib}).Apply(t.Context(), nil),
		fmt.Sprint("pid ", holder.PID))

	pgtest.Must(t, unix.Unmount(r.mount().Mountpoint, 0))
	wantText(t, warnings(r.apply(r.plan(ramdisk.Spec{Databases: []string{"erp"}, Size: 24 * mib}))), "crm still waits", "hr still waits")
	r.wantSetUp()
	if lines := strings.Count(r.fstab(), " tmpfs "); lines != 1 {
		t.Errorf("mount -a would cover temp tables in use:\n%s", r.fstab())
	}
	wantSteps(t, r.plan(ramdisk.Spec{Databases: []string{"erp"}}), "")
	r.apply(r.plan(ramdisk.Spec{Databases: []string{"hr"}}))
	r.wantInRAM("hr", pgtest.App, true)
	r.wantDrift("warning", "temp tables of database crm go to disk")

	wantSteps(t, r.apply(r.planUndoOnly("crm")), "unguard end-detour label")
	holder.Exec("INSERT INTO edits TABLE edits")
	r.wantDrift("none")
}

func TestAStoppedUndoKeepsOutOfTemplatesAndIsNotReversedSilently(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	holder := r.App()
	r.inRAM(holder, "edits")
	wantFailure(t, r.impatient().planUndo().Apply(t.Context(), nil), fmt.Sprint("pid ", holder.PID))
	wantText(t, warnings(r.plan(ramdisk.Spec{})), "undo of the whole setup has not finished")
	r.whenWaiting(r.planUndo(), "drain", func(string) {
		r.sql("CREATE DATABASE meanwhile")
		holder.Close()
	})
	r.wantPristine()
}
