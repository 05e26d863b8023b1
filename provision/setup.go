package provision

import (
	"cmp"
	"context"
	"errors"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// PlanSetup plans what is missing for the temp tables of spec's databases to be
// in RAM, now and after a reboot. On a standby it prepares the host for a promotion.
func (t Target) PlanSetup(ctx context.Context, spec Spec) (*Plan, error) {
	return t.plan(ctx, "setup", t.setupMaker(spec, nil))
}

// setupMaker plans a setup. Proposals change with the load, so the second plan
// keeps what the reviewed one decided.
func (t Target) setupMaker(spec Spec, reviewed *setup.Wanted) maker {
	return func(ctx context.Context, db *lazyConn) (*Plan, error) {
		o, err := t.observe(ctx, db)
		if err != nil {
			return nil, err
		}
		place, _, err := o.choosePlace(ctx, spec)
		if err != nil {
			return nil, err
		}
		if err := o.checkPlace(ctx, place); err != nil {
			return nil, err
		}
		s := &setupPlanner{Place: place, target: t, db: db, spec: spec, superuser: o.role}
		s.plan = newRecordedPlan(place, setupTitle(place), &s.record)
		if s.wanted, err = (request{spec, reviewed, o, place, s.plan}).wanted(ctx); err != nil {
			return nil, err
		}
		if s.gaps, err = o.checker.Gaps(ctx, place, s.wanted); err == nil && s.leaveWaitingDatabases() {
			s.gaps, err = o.checker.Gaps(ctx, place, s.wanted)
		}
		if err != nil {
			return nil, err
		}
		s.record, s.plan.remake = place.RecordOf(s.wanted), t.setupMaker(spec, &s.wanted)
		return s.plan, s.repair(ctx)
	}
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
	setup.Place
	target Target
	db     *lazyConn
	spec   Spec
	wanted setup.Wanted
	gaps   setup.Gaps
	record state.Setup
	plan   *Plan

	superuser setup.Role // the connection's
	replicas  []string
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
	repairOf((*setupPlanner).planFollower, setup.NotFollowed),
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
	repairOf((*setupPlanner).planFstab, setup.WrongFstabLine, setup.StaleRAMDisk, setup.Unfinished),
	repairOf((*setupPlanner).planMounts, setup.NotMounted),
	repairOf((*setupPlanner).planProbes, setup.NotMounted, setup.NotGranted, setup.WrongSetting, setup.DetourLeft),
	repairOf((*setupPlanner).planGrants, setup.NotGranted),
	repairOf((*setupPlanner).planSetting, setup.WrongSetting),
	repairOf((*setupPlanner).planEndOfDetours, setup.NotMounted, setup.DetourLeft),
	repairOf((*setupPlanner).planLabel, setup.WrongLabel),
}

func (s *setupPlanner) repair(ctx context.Context) error {
	if err := cmp.Or(s.checkReplicas(ctx), s.warnOfPermanentData(ctx)); err != nil {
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
	if len(s.gaps) == len(s.gaps.Of(setup.NeedsAPerson)) {
		return nil
	}
	s.planProof() // as any step does, it also stores the record
	s.offerFollower()
	s.addClosingNotes()
	return s.target.checkPrivileges()
}

// explainManualWork refuses if it stands in the way of a wanted RAM disk, and otherwise warns.
func (s *setupPlanner) explainManualWork(_ context.Context, gaps setup.Gaps) error {
	for _, gap := range gaps {
		if gap.Disk != nil {
			return &RefusalError{Cause: gap.Detail, Next: gap.Next}
		}
		s.plan.warn("Setup cannot repair this: %s. %s", gap.Detail, gap.Next)
	}
	return nil
}

// planFollower refuses a new mount that it cannot protect. A resize or a repair may be urgent, and goes ahead.
func (s *setupPlanner) planFollower(ctx context.Context, gaps setup.Gaps) error {
	err := s.target.planFollower(ctx, s.plan, s.Process)
	refusal, refused := errors.AsType[*RefusalError](err)
	if refused && !s.spec.FollowServer && len(s.gaps.Of(setup.NotMounted)) == 0 && len(s.gaps) > len(gaps) {
		s.plan.warn("Setup cannot repair this: %s.", refusal)
		return nil
	}
	return err
}

// offerFollower is for a server that somebody may rewind, rebuild or restore by hand.
func (s *setupPlanner) offerFollower() {
	if !s.plan.has("mount") || !s.Standby && len(s.replicas) == 0 {
		return
	}
	if len(s.gaps.Of(setup.NotFollowed)) == 0 && !protection.Followed(s.StateDir, s.Process.Port) {
		s.plan.warn("A mounted RAM disk makes pg_rewind, a rebuild and a restore of this server fail. " +
			"Add --follow-server for a service that unmounts it whenever the server is down.")
	}
	s.plan.note("Before a rewind, a rebuild or a restore of this server, stop it and run pgtempest unmount, " +
		"unless pgtempest watch --follow-server does that for you.")
}

func (s *setupPlanner) addClosingNotes() {
	if s.Standby {
		s.plan.note("This host is ready. The tablespace, the grant and the guard come from the primary. After a promotion, pgtempest doctor here tells whether any temp table misses the RAM disk.")
	} else if s.plan.has("mount", "grant", "set", "hand-over") {
		s.plan.note("Temp tables that exist already stay on disk, even after TRUNCATE: pooled connections move when they reconnect.")
		s.plan.note("A RAM disk cures neither catalog bloat nor LockManager waits.")
	}
	if s.plan.has("tablespace") {
		s.plan.note("Take a new base backup: a restore from an older one needs %s to exist. pg_basebackup onto this host now needs -T, and -Ft -D - no longer works.", s.Location)
		s.plan.note("After pg_upgrade, or after restoring a database, run setup again. Run undo before pg_upgrade --swap.")
	}
}
