package provision

import (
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
)

// ErrStopped is in the error of an undo whose server exists, but does not run.
var ErrStopped = errors.New("undo needs it running. " +
	"If a RAM disk is in the way of a rewind, rebuild or restore, run pgtempest unmount, which needs no server")

// PlanUndoDropped plans to remove what the setup of a cluster that no longer exists has left on the host.
// If the cluster exists, the plan is nil: connect to it for [Target.PlanUndo]. Its postmaster is then returned, if it is known.
func (t Target) PlanUndoDropped(ctx context.Context, which Selection) (*Plan, *postmaster.Process, error) {
	all, unread := t.recordedServers()
	matching := which.among(all)
	if len(matching) == 0 && which.DataDir == "" {
		return nil, nil, nil // the connection's plan says what is wrong
	}
	if unread != nil {
		return nil, nil, unread
	}
	// A new cluster in the same directory may have a setup too. Only -D then means the old one.
	gone := filtered(matching, func(r recorded) bool { return dropped(r.Setup) })
	if len(matching) > 1 && len(gone) == 1 {
		if which.DataDir != "" {
			all = gone
		} else if gone[0].server.PID != 0 {
			all = filtered(all, func(r recorded) bool { return r.Location != gone[0].Location })
		}
	}
	r, err := which.one(all)
	switch {
	case err != nil:
		return nil, nil, err
	case dropped(r.Setup):
		plan, err := t.plan(ctx, "undo", func(ctx context.Context, _ *lazyConn) (*Plan, error) { return t.planLeftovers(ctx, r.Setup) })
		return plan, nil, err
	case r.server.PID == 0:
		return nil, nil, fmt.Errorf("the server in %s is stopped, and %w", r.DataDir, ErrStopped)
	}
	return nil, r.server.Postmaster, nil
}

func (t Target) planLeftovers(ctx context.Context, record state.Setup) (*Plan, error) {
	if !dropped(record) {
		return nil, refuse("run undo again", "the cluster in %s is back", record.DataDir)
	}
	if err := t.checkPrivileges(); err != nil {
		return nil, err
	}
	o := t.newObserver(nil)
	o.StateDir = state.Dir(t.StateDir)
	_, err := o.observeFstab(ctx)
	if err == nil {
		o.Mounts, err = mountinfo.GetMounts(nil)
	}
	if err != nil {
		return nil, err
	}
	p := &Plan{Title: "Remove what is left of the setup of the cluster that was in " + record.DataDir, exclusive: record.DataDir}
	p.warn("That cluster is taken to be gone for good. If it is being rebuilt or moved, or its disk is not mounted, answer no.")
	u := &undoPlanner{Place: setup.Place{Observed: &o.Observed, Location: record.Location}, target: t, plan: p, record: record}
	ramDisks := u.OwnRAMDiskPaths()
	if err := u.checkNothingIsLost(ctx, nil, ramDisks); err != nil {
		return nil, err
	}
	if err := u.planHost(ramDisks); err != nil {
		return nil, err
	}
	if err := t.planServiceRemoval(ctx, p, record); err != nil {
		return nil, err
	}
	u.planSweep()
	u.planSELinux(ctx)
	p.finish = func() error { return o.StateDir.Forget(record) }
	return p, nil
}

// planSweep removes the cluster's own directory in the location, and then gives the location up.
func (u *undoPlanner) planSweep() {
	versionDirs := slices.Compact(mapped(u.record.Databases, func(d state.Database) string { return filepath.Dir(d.MountPath) }))
	step := releaseStep(u.record)
	step.Commands = append(mapped(versionDirs, mounter.SweepLine), step.Commands...)
	u.plan.add(step, func(ctx context.Context, _ waiter) (string, error) {
		for _, dir := range versionDirs {
			if err := mounter.Sweep(ctx, dir); err != nil {
				return "", err
			}
		}
		return release(u.record)
	})
}
