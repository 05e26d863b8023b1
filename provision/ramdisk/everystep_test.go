//go:build slow

package ramdisk_test

import (
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func TestKilledSetupIsFinishedOrUndone(t *testing.T) {
	r := start(t)
	for step := -1; step < len(r.plan(ramdisk.Spec{}).Steps) && !t.Failed(); step++ {
		t.Log("killed after step", step)
		r.killAfter(step, false)
		r.undo()
		r.wantPristine()

		r.killAfter(step, false)
		r.setup(ramdisk.Spec{})
		r.wantSetUp()
		r.undo()
		r.wantPristine()
	}
}

func TestKilledUndoIsFinishedOrReversed(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	for step, steps := -1, len(r.planUndo().Steps); step < steps && !t.Failed(); step++ {
		t.Log("killed after step", step)
		r.killAfter(step, true)
		r.setup(ramdisk.Spec{})
		r.wantSetUp()

		r.killAfter(step, true)
		r.undo()
		r.wantPristine()
		r.apply(r.plan(ramdisk.Spec{}))
	}
}

// crashAt applies a plan while the server crashes as a step begins, then recovers the server.
func (r *rig) crashAt(plan *provision.Plan, step int) {
	r.t.Helper()
	err := plan.Apply(r.t.Context(), func(p provision.Progress) {
		if p.Step == step && p.State == provision.Started {
			r.Stop(sandbox.Immediate)
		}
	})
	wantFailure(r.t, err, "stopped")
	r.Up()
}

func TestServerCrashAtEveryStep(t *testing.T) {
	r := start(t)
	for step := 0; step < len(r.plan(ramdisk.Spec{}).Steps) && !t.Failed(); step++ {
		t.Log("crashed at step", step)
		r.crashAt(r.plan(ramdisk.Spec{}), step)
		r.setup(ramdisk.Spec{})
		r.wantSetUp()
		if undo := r.planUndo(); step < len(undo.Steps) {
			r.crashAt(undo, step)
		}
		r.undo()
		r.wantPristine()
	}
	// Recovery must not need the location that undo removed.
	r.Stop(sandbox.Immediate)
	r.Up()
}
