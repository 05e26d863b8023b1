package ramdisk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/mounter"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/internal/observe"
	"github.com/pgtempest/pgtempest/provision/service"
)

// ErrStopped is in the error of an undo whose server exists, but does not run.
var ErrStopped = errors.New("undo needs it running. " +
	"If a RAM disk is in the way of a rewind, rebuild or restore, run pgtempest unmount, which needs no server")

// PlanUndoDropped plans to remove what the setup of a cluster that no longer exists has left on the host.
// If the cluster exists, the plan is nil: connect to it for [PlanUndo]. Its postmaster is then returned, if it is known.
func PlanUndoDropped(ctx context.Context, t provision.Target, which Selection) (*provision.Plan, *postmaster.Process, error) {
	all, unread := recordedServers(t)
	matching := which.among(all)
	if len(matching) == 0 && which.DataDir == "" {
		return nil, nil, nil // the connection's plan says what is wrong
	}
	if unread != nil {
		return nil, nil, unread
	}
	// A new cluster in the same directory may have a setup too. Only -D then means the old one.
	gone := lists.Filter(matching, func(r recorded) bool { return dropped(r.Setup) })
	if len(matching) > 1 && len(gone) == 1 {
		if which.DataDir != "" {
			all = gone
		} else if gone[0].server.PID != 0 {
			all = lists.Filter(all, func(r recorded) bool { return r.Location != gone[0].Location })
		}
	}
	r, err := which.one(all)
	switch {
	case err != nil:
		return nil, nil, err
	case dropped(r.Setup) && setup.PatroniLacksAServer():
		return nil, nil, fmt.Errorf("the server in %s may be being rebuilt by Patroni, and %w", r.DataDir, ErrStopped)
	case dropped(r.Setup):
		plan, err := t.Plan(ctx, "undo", func(ctx context.Context, _ *provision.DB) (*provision.Plan, error) {
			return planLeftovers(ctx, t, r.Setup)
		})
		return plan, nil, err
	case r.server.PID == 0:
		return nil, nil, fmt.Errorf("the server in %s is stopped, and %w", r.DataDir, ErrStopped)
	}
	return nil, r.server.Postmaster, nil
}

func planLeftovers(ctx context.Context, t provision.Target, record state.Setup) (*provision.Plan, error) {
	if !dropped(record) {
		return nil, provision.Refuse("run undo again", "the cluster in %s is back", record.DataDir)
	}
	if err := checkPrivileges(t); err != nil {
		return nil, err
	}
	o, err := observe.Read(ctx, t, nil, observe.Fstab)
	if err == nil {
		o.StateDir = state.Dir(t.StateDir)
		o.Mounts, err = mountinfo.GetMounts(nil)
	}
	if err != nil {
		return nil, err
	}
	p := &provision.Plan{Title: "Remove what is left of the setup of the cluster that was in " + record.DataDir, Exclusive: record.DataDir}
	p.Warn("That cluster is taken to be gone for good. If it is being rebuilt or moved, or its disk is not mounted, answer no.")
	u := &undoPlanner{planner{Place: setup.Place{Observed: &o.Observed, Location: record.Location}, target: t, plan: p}, record}
	ramDisks := u.OwnRAMDiskPaths()
	if err := cmp.Or(u.checkNothingIsLost(ctx, nil, ramDisks), u.planHost(ramDisks)); err != nil {
		return nil, err
	}
	service.AddToUndo(ctx, p, record)
	u.planSweep()
	u.planSELinux(ctx)
	p.Finish = func() error { return o.StateDir.Forget(record) }
	return p, nil
}

// planSweep removes the cluster's own directory in the location, and then gives the location up.
func (u *undoPlanner) planSweep() {
	versionDirs := slices.Compact(lists.Map(u.record.Databases, func(d state.Database) string { return filepath.Dir(d.MountPath) }))
	step := releaseStep(u.record)
	step.Commands = append(lists.Map(versionDirs, mounter.SweepLine), step.Commands...)
	u.plan.Add(step, func(ctx context.Context, _ provision.Waiter) (string, error) {
		for _, dir := range versionDirs {
			if err := mounter.Sweep(ctx, dir); err != nil {
				return "", err
			}
		}
		return release(u.record)
	})
}
