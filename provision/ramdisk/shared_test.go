package ramdisk_test

import (
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/provision/fix"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func TestCopyOnTheSameHostIsReportedAndTouchesNothing(t *testing.T) {
	t.Parallel()
	live := rigOn(t, pgtest.StartFresh(t, pgtest.BinDir(t), "autovacuum = off"))
	live.setup(ramdisk.Spec{Size: 16 * mib})
	holder := live.App()
	holder.Exec("CREATE TEMP TABLE edits (id int)")
	restored := pgtest.Empty(t, live.BinDir)
	restored.Fstab, restored.StateDir = live.Fstab, live.StateDir
	copied := rigOn(t, restored)
	live.Run("pg_basebackup", "--no-sync", "--checkpoint=fast", "-Ft", "-X", "fetch", "-D", copied.Home+"/backup")
	live.Run("/bin/mkdir", "-m", "700", copied.DataDir())
	live.Run("/bin/tar", "-xf", copied.Home+"/backup/base.tar", "-C", copied.DataDir())
	copied.Up()
	holder.Exec("TRUNCATE edits")

	for server, other := range map[*rig]*rig{live: copied, copied: live} {
		snapshot := server.snapshot()
		wantText(t, strings.Join(findingOf(snapshot, diagnose.SharedLocation).Evidence, "\n"), other.DataDir(), live.location())
		if f := findingOf(snapshot, diagnose.SetupDrift); f.ID != "" {
			t.Errorf("it is also reported as %+v", f)
		}
		server.refusesSetup(ramdisk.Spec{Size: 8 * mib}, other.DataDir(), "stop the server that is the copy")
		server.refusesUndo(other.DataDir())
		_, err := fix.PlanDropOrphans(t.Context(), server.target)
		wantRefusal(t, err, other.DataDir())
	}

	// The setup stays the live server's while that is down.
	live.Stop(sandbox.Fast)
	copied.refusesUndo("is set up for the server in " + live.DataDir())
	copied.refusesSetup(ramdisk.Spec{}, "is set up for the server in "+live.DataDir())
	copied.Stop(sandbox.Fast)
	live.Up()
	if f := findingOf(live.snapshot(), diagnose.SharedLocation); f.ID != "" {
		t.Errorf("the copy has stopped, but: %+v", f)
	}
	live.wantSetUp()
}
