package ramdisk

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/fix"
	"github.com/pgtempest/pgtempest/provision/internal/observe"
)

// An observer also chooses and checks the place of a setup.
type observer struct {
	*observe.Observer
	move move
}

// checkPrivileges refuses, before the first step, what would fail at a later one.
func checkPrivileges(t provision.Target) error {
	if !safedir.MayMount() {
		return observe.NeedsRoot()
	}
	return t.CheckJournal()
}

// newRecordedPlan begins a plan that keeps record stored while it runs.
func newRecordedPlan(place setup.Place, title string, record *state.Setup) *provision.Plan {
	title = fmt.Sprintf("%s, for the server on port %d", title, place.Process.Port)
	save := func(run *state.Run) error {
		record.Unfinished = run
		return place.StateDir.Save(*record)
	}
	return &provision.Plan{
		Title: title, Exclusive: place.Process.DataDir,
		Remember: func(run state.Run) error { return save(&run) },
		Finish:   func() error { return save(nil) },
	}
}

// stoppedAt reports whether the last run stopped at one of these steps.
func stoppedAt(place setup.Place, steps ...string) bool {
	return place.Stored != nil && place.Stored.Unfinished != nil && slices.Contains(steps, place.Stored.Unfinished.Step)
}

// planWithDrains is for a plan that may wait for a pool.
func planWithDrains(ctx context.Context, t provision.Target, command string, maker provision.Maker) (*provision.Plan, error) {
	return t.Plan(ctx, command, func(ctx context.Context, db *provision.DB) (*provision.Plan, error) {
		plan, err := maker(ctx, db)
		if err != nil || !t.Recycle || !plan.Has(drainStep) {
			return plan, err
		}
		const ends = "While it waits, this plan ends the idle sessions that are in its way. "
		plan.Warnings = slices.Insert(plan.Warnings, 0, ends+fix.RecycleRule, fix.RecycleRisk)
		return plan, fix.CheckCanRecycle(ctx, db)
	})
}

func observeAll(ctx context.Context, t provision.Target, db *provision.DB) (*observer, error) {
	o, err := observe.Read(ctx, t, db, observe.All...)
	return &observer{Observer: o}, err
}
