package ramdisk

import (
	"cmp"
	"context"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/provision"
)

// PlanSetup plans what is missing for the temp tables of spec's databases to be
// in RAM, now and after a reboot. On a standby it prepares the host for a promotion.
func PlanSetup(ctx context.Context, t provision.Target, spec Spec) (*provision.Plan, error) {
	var reviewed *setup.Wanted // proposals change with the load, so the second plan keeps what the first decided
	return planObserved(ctx, t, "setup", func(ctx context.Context, o *observer, p planner) error {
		place, _, err := o.choosePlace(ctx, spec)
		if err == nil {
			err = o.checkPlace(ctx, place)
		}
		if err != nil {
			return err
		}
		s := &setupPlanner{planner: p.at(place), observer: o, spec: spec, reviewed: reviewed}
		s.begin(setupTitle(place), &s.record)
		if s.wanted, err = s.chooseWanted(ctx); err != nil {
			return err
		}
		s.gaps, err = o.Checker.Gaps(ctx, place, s.wanted)
		if err == nil && s.leaveWaitingDatabases() {
			s.gaps, err = o.Checker.Gaps(ctx, place, s.wanted)
		}
		if err != nil {
			return err
		}
		s.record, reviewed = place.RecordOf(s.wanted), cmp.Or(reviewed, &s.wanted)
		s.rememberMove()
		return s.repair(ctx)
	})
}

func setupTitle(place setup.Place) string {
	switch {
	case place.Stored != nil && place.Stored.Unfinished == nil && !place.NeedsCreating():
		return "Update the RAM disk's setup"
	case place.Standby:
		return "Prepare a standby to keep temp tables in RAM"
	}
	return "Move temp tables to RAM"
}

// A setupPlanner turns gaps into steps.
type setupPlanner struct {
	planner
	observer *observer
	spec     Spec
	reviewed *setup.Wanted // nil for the first plan

	wanted   setup.Wanted
	gaps     setup.Gaps
	record   state.Setup
	replicas []string
}

// isNewHere reports whether no run has been at this location.
func (s *setupPlanner) isNewHere() bool {
	return s.Stored == nil || s.observer.move.formerRecord != nil
}

// A repair plans the steps for some kinds of gap. It runs only if there is such a gap.
type repair struct {
	kinds []setup.Kind
	plan  func(*setupPlanner, context.Context, setup.Gaps) error
}

func repairOf(plan func(*setupPlanner, context.Context, setup.Gaps) error, kinds ...setup.Kind) repair {
	return repair{kinds, plan}
}

// repairs are the only way for a step to get into a setup, so doctor knows of
// every one. Their order keeps the application safe: guard, mount, grant, set.
var repairs = []repair{
	repairOf((*setupPlanner).explainManualWork, setup.NeedsAPerson),
	repairOf((*setupPlanner).planService, setup.Unprotected),
	repairOf((*setupPlanner).planSELinuxRules, setup.NoSELinuxRule),
	repairOf((*setupPlanner).planLocation, setup.WrongLocation, setup.NoTablespace, setup.WrongRecord),
	repairOf((*setupPlanner).planSELinuxLabel, setup.WrongSELinuxLabel),
	repairOf((*setupPlanner).planStaleUnmount, setup.StaleRAMDisk),
	repairOf((*setupPlanner).planDetours, setup.NotMounted),
	repairOf((*setupPlanner).planTablespace, setup.NoTablespace),
	repairOf((*setupPlanner).planMissedCheckpoint, setup.Unfinished),
	repairOf((*setupPlanner).planDirectories, setup.WrongDirectory),
	repairOf((*setupPlanner).planGuards, setup.WrongGuard),
	repairOf((*setupPlanner).planRemounts, setup.WrongMountOptions), // a full RAM disk must not wait for another database's pool
	repairOf((*setupPlanner).planDrain, setup.NotMounted),
	repairOf((*setupPlanner).planFstab, setup.WrongFstabLine, setup.StaleRAMDisk, setup.OldLocation, setup.Unfinished),
	repairOf((*setupPlanner).planMounts, setup.NotMounted),
	repairOf((*setupPlanner).planProbes, setup.NotMounted, setup.NotGranted, setup.WrongSetting, setup.DetourLeft),
	repairOf((*setupPlanner).planGrants, setup.NotGranted),
	repairOf((*setupPlanner).planSetting, setup.WrongSetting),
	repairOf((*setupPlanner).planEndOfDetours, setup.NotMounted, setup.DetourLeft),
	repairOf((*setupPlanner).planLabel, setup.WrongLabel),
	repairOf((*setupPlanner).planEndOfMove, setup.OldLocation),
}

func (s *setupPlanner) repair(ctx context.Context) error {
	if err := cmp.Or(s.checkSpillRoom(), s.checkReplicas(ctx), s.warnOfPermanentData(ctx)); err != nil {
		return err
	}
	s.warnOfReversedUndo()
	for _, r := range repairs {
		if gaps := s.gaps.Of(r.kinds...); len(gaps) > 0 {
			if err := r.plan(s, ctx, gaps); err != nil {
				return err
			}
		}
	}
	if len(s.plan.Steps) == 0 && len(s.gaps) == len(s.gaps.Of(setup.NeedsAPerson, setup.Unprotected)) {
		return nil
	}
	s.planProof() // as any step does, it also stores the record
	s.warnOfCosts()
	s.addClosingNotes()
	return checkPrivileges(s.target)
}

// explainManualWork refuses if it stands in the way of a wanted RAM disk, and otherwise warns.
func (s *setupPlanner) explainManualWork(_ context.Context, gaps setup.Gaps) error {
	for _, gap := range gaps {
		if gap.Disk != nil {
			return &provision.RefusalError{Cause: gap.Detail, Next: gap.Next}
		}
		s.plan.Warn("Setup cannot repair this: %s. %s", gap.Detail, gap.Next)
	}
	return nil
}
