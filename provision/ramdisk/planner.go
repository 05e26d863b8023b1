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

// checkPrivileges refuses, before the first step, what would fail at a later one.
func checkPrivileges(t provision.Target) error {
	if !safedir.MayMount() {
		return observe.NeedsRoot()
	}
	return t.CheckJournal()
}

// stoppedAt reports whether the last run stopped at one of these steps.
func (p planner) stoppedAt(steps ...string) bool {
	return p.Stored != nil && p.Stored.Unfinished != nil && slices.Contains(steps, p.Stored.Unfinished.Step)
}

// An observer also chooses and checks the place of a setup.
type observer struct {
	*observe.Observer
	move move
}

// A planner has the steps that setup and undo share.
type planner struct {
	setup.Place
	command string
	target  provision.Target
	db      *provision.DB // nil if the server no longer exists
	plan    *provision.Plan
}

// at is the same planner for another place.
func (p planner) at(place setup.Place) planner {
	p.Place = place
	return p
}

// planObserved has addSteps plan from all that can be observed. The planner that it gets has no place yet.
func planObserved(ctx context.Context, t provision.Target, command string, addSteps observedSteps) (*provision.Plan, error) {
	return t.Plan(ctx, command, func(ctx context.Context, db *provision.DB) (*provision.Plan, error) {
		o, err := observe.Read(ctx, t, db, observe.All...)
		if err != nil {
			return nil, err
		}
		plan := &provision.Plan{}
		err = addSteps(ctx, &observer{Observer: o}, planner{command: command, target: t, db: db, plan: plan})
		if err != nil || !t.Recycle || !plan.Has(drainStep) {
			return plan, err
		}
		const ends = "While it waits, this plan ends the idle sessions that are in its way. "
		plan.Warnings = slices.Insert(plan.Warnings, 0, ends+fix.RecycleRule, fix.RecycleRisk)
		return plan, fix.CheckCanRecycle(ctx, db)
	})
}

type observedSteps func(context.Context, *observer, planner) error

// begin names the plan, and has it keep record stored while it runs.
func (p planner) begin(title string, record *state.Setup) {
	save := func(run *state.Run) error {
		record.Unfinished = run
		return p.StateDir.Save(*record)
	}
	p.plan.Title, p.plan.Exclusive = fmt.Sprintf("%s, for the server on port %d", title, p.Process.Port), p.Process.DataDir
	p.plan.Remember = func(run state.Run) error { return save(&run) }
	p.plan.Finish = func() error { return save(nil) }
}
