package ramdisk_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

// earlierGuards are what earlier releases installed. The two of format 1 differ in their hint.
var earlierGuards = []string{"format1/guard.sql", "format1/guard-long-hint.sql", "format2/guard.sql"}

func (r *rig) versionNum() int {
	return ask[int](r, "select current_setting('server_version_num')::int")
}

// fixture reads what a release leaves on a host, filled in for this rig.
func (r *rig) fixture(name string) string {
	content, err := os.ReadFile("testdata/" + name)
	pgtest.Must(r.t, err)
	reindex := ""
	if r.versionNum() >= 170000 {
		reindex = ", 'REINDEX'"
	}
	return strings.NewReplacer("{mount}", r.mount().Mountpoint, "{location}", r.location(),
		"{uid}", fmt.Sprint(r.UID), "{gid}", fmt.Sprint(r.GID), "{reindex}", reindex).Replace(string(content))
}

func (r *rig) replaceGuard(statements ...string) {
	r.t.Helper()
	r.sql(append([]string{guard.RemoveByHand}, statements...)...)
}

func (r *rig) wantGuardState(want guard.State) {
	r.t.Helper()
	conn, err := connect.Dial(r.t.Context(), r.AdminString(), connect.Purpose{Name: "test"})
	pgtest.Must(r.t, err)
	defer conn.Close()
	got, err := guard.At(r.location(), conn.VersionNum).Read(r.t.Context(), conn)
	if err != nil || got != want {
		r.t.Errorf("the guard's state is %d, want %d; error: %v", got, want, err)
	}
}

func TestUndoRemovesTheFstabLineAndTheGuardsOfEarlierReleases(t *testing.T) {
	r := start(t)
	for _, name := range earlierGuards {
		r.setup(ramdisk.Spec{Size: 16 * mib})
		// Tests that run inside a service have its name in the line.
		r.writeFstab(pgtest.Fstab + strings.Replace(r.fixture("format1/fstab"), "{unit}", unitOption.FindString(r.fstab()), 1))
		r.replaceGuard(r.fixture(name), "ALTER EVENT TRIGGER pgtempest_guard_end DISABLE")
		r.wantGuardState(guard.Damaged)
		r.replaceGuard(strings.ReplaceAll(r.fixture(name), r.location(), "/elsewhere"))
		r.wantGuardState(guard.Damaged)
		r.replaceGuard(r.fixture(name))
		r.wantGuardState(guard.Outdated)
		wantText(t, fmt.Sprint(r.App().Try("CREATE TABLE ledger (id int) TABLESPACE temp_ram")), "would be lost")
		wantSteps(t, r.plan(ramdisk.Spec{}), "guard prove")
		r.undo()
		r.wantPristine()
	}
}

func TestAnEarlierGuardIsReplacedBeneathARunningStatement(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	for i, name := range earlierGuards {
		r.replaceGuard(r.fixture(name))
		app, holder := r.App(), r.Admin()
		app.Exec(fmt.Sprintf("CREATE TABLE before%d (id int)", i)) // the session has compiled the old function
		holder.Exec("SELECT pg_advisory_lock(1)")
		ended := make(chan error, 1)
		go func() {
			ended <- app.Try(fmt.Sprintf("CREATE TABLE during%d AS SELECT pg_advisory_xact_lock(1)::text", i))
		}()
		pgtest.Until(t, "the statement waits", func() bool { return ask[bool](r, "select count(*) > 0 from pg_locks where not granted") })
		r.setup(ramdisk.Spec{})
		holder.Close()
		pgtest.Must(t, <-ended)
		r.wantGuardState(guard.Current)
		app.Exec("CREATE TEMP TABLE draft (id int PRIMARY KEY)", fmt.Sprintf("CREATE TABLE after%d (LIKE draft INCLUDING ALL)", i))
		if ask[int](r, permanentInRAM) > 0 || strings.Contains(r.Run("pg_dump", pgtest.Database), "pgtempest_guard") {
			t.Errorf("after %s, an index is in RAM or the guard is in the dump", name)
		}
	}
}

func TestFormat3OfTheGuard(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	r.replaceGuard(r.fixture("format3/guard.sql"))
	r.wantGuardState(guard.Current)
	wantText(t, fmt.Sprint(r.App().Try("CREATE TABLE ledger (id int) TABLESPACE temp_ram")), "would be lost")
	r.undo()
	r.wantPristine()
}

var unitOption = regexp.MustCompile(`,x-systemd\.before=\S+`)

func TestFormat1OfTheLabel(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{Size: 8 * mib, Guard: new(false)})
	label := strings.Replace(strings.TrimSpace(r.fixture("format1/label")), "{oid}", filepath.Base(r.mount().Mountpoint), 1)
	r.sql("COMMENT ON TABLESPACE temp_ram IS '" + label + "'")
	pgtest.Must(t, errors.Join(unix.Unmount(r.mount().Mountpoint, 0), os.RemoveAll(r.StateDir)))
	r.writeFstab(pgtest.Fstab)
	wantSteps(t, r.setup(ramdisk.Spec{}), "detour drain fstab mount probe end-detour prove")
	wantText(t, r.mount().VFSOptions, "size=8192k")
}
