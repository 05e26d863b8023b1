package provision

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgtempest/pgtempest/internal/setup/mounter"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// PlanMount plans to mount the recorded RAM disks, with the options that fstab
// has, and to make the directories that a rewind or restore has removed. It needs
// no connection. It refuses to cover a file that a running server may be using.
//
// If several servers are set up on the host, port says which one is meant. It may be zero otherwise.
func (t Target) PlanMount(ctx context.Context, port uint16) (*Plan, error) {
	return t.planRecorded(ctx, "mount", "Mount the RAM disks", port, func(ctx context.Context, p *Plan, r recorded) error {
		for _, disk := range r.disks {
			mounted, err := disk.Mounted()
			if err == nil && !mounted {
				err = disk.CheckMount(ctx, r.server)
			}
			if err != nil {
				return refuseMount(disk, err)
			}
			if !mounted {
				t.planDiskMount(p, r.setup, disk)
			}
		}
		if len(p.Steps) > 0 && r.server.PID == 0 && r.followed {
			p.warn("pgtempest watch --follow-server is running. It will unmount the RAM disks again, and mount them when the server starts.")
		}
		return nil
	})
}

func (t Target) planDiskMount(p *Plan, setup state.Setup, disk mounter.Disk) {
	if !disk.InFstab {
		p.warn("%s is not in fstab, so the next boot will not mount it. Run pgtempest setup once the server is up.", disk.Path)
	}
	p.add(Step{ID: "mount", Title: "Mount the RAM disk of database " + disk.Database, Commands: disk.MountCommands()},
		func(ctx context.Context, wait waiter) (string, error) {
			return "", wait.until(ctx, func() (string, error) {
				server, err := mounter.Find(setup)
				if err != nil {
					return "", err
				}
				if server.MayHaveTempTables() && !disk.Quiet() && disk.CheckMount(ctx, server) == nil {
					return "a second in which no session makes a temp table (pgtempest setup does not need that)", nil
				}
				if err := disk.Mount(ctx, state.Dir(t.StateDir), server); err != nil {
					return "", refuseMount(disk, err)
				}
				return "", nil
			})
		})
}

func refuseMount(disk mounter.Disk, cause error) error {
	next := "correct that, or run pgtempest setup with the server up"
	switch {
	case errors.Is(cause, mounter.ErrInUse):
		next = "run pgtempest setup, which first sends new temp tables elsewhere and waits for these to go"
	case errors.Is(cause, mounter.ErrPermanent):
		next = "run pgtempest setup with the server up, which names the tables and how to move them out"
	case errors.Is(cause, mounter.ErrOtherVersion), errors.Is(cause, mounter.ErrTooEarly):
		next = "run pgtempest setup"
	}
	return refuse(next, "%s cannot be mounted on, since %v", disk.Path, cause)
}

// PlanUnmount plans to unmount the recorded RAM disks of a server that is down,
// so that it can be rewound, rebuilt or restored. It needs no connection, and the
// data directory and the location may be empty or gone. The record and fstab stay.
//
// If several servers are set up on the host, port says which one is meant. It may be zero otherwise.
func (t Target) PlanUnmount(ctx context.Context, port uint16) (*Plan, error) {
	return t.planRecorded(ctx, "unmount", "Unmount the RAM disks", port, func(ctx context.Context, p *Plan, r recorded) error {
		if r.server.PID != 0 {
			return refuseRunning(r.server)
		}
		var leftBehind []mounter.Disk
		for _, disk := range r.disks {
			mounted, err := disk.Mounted()
			if mounted {
				err = disk.CheckUnmount(ctx)
			}
			if err != nil {
				return refuseUnmount(disk, err)
			}
			if mounted {
				planDiskUnmount(p, r.setup, disk)
			}
			// An unmounted directory may be the first thing that a restore has made.
			if mounted && disk.Abandoned() || disk.LeftBehind() {
				leftBehind = append(leftBehind, disk)
			}
		}
		planClear(p, leftBehind)
		if !r.followed {
			p.note("Run pgtempest mount before you start the server again. Without it, temp tables are on disk.")
		}
		return nil
	})
}

func planDiskUnmount(p *Plan, setup state.Setup, disk mounter.Disk) {
	p.add(Step{ID: "unmount", Title: "Unmount the RAM disk of database " + disk.Database, Commands: disk.UnmountCommands()},
		func(ctx context.Context, wait waiter) (string, error) {
			return "", wait.until(ctx, func() (string, error) {
				server, err := mounter.Find(setup)
				if server.PID != 0 {
					return "", refuseRunning(server)
				}
				if err == nil {
					err = disk.Unmount(ctx)
				}
				if errors.Is(err, mounter.ErrBusy) {
					return "a process to leave " + disk.Path + " (fuser -vm names it)", nil
				}
				return "", err
			})
		})
}

func planClear(p *Plan, disks []mounter.Disk) {
	if len(disks) == 0 {
		return
	}
	step := Step{ID: "clear", Title: "Remove the empty mount points, since the data directory no longer has the tablespace"}
	for _, disk := range disks {
		step.Commands = append(step.Commands, disk.ClearCommands()...)
	}
	p.add(step, func(ctx context.Context, _ waiter) (string, error) {
		return "", errors.Join(mapped(disks, func(disk mounter.Disk) error { return disk.Clear(ctx) })...)
	})
}

func refuseRunning(server mounter.Server) error {
	if server.Postmaster == nil {
		return refuse("wait for it to end, then run this again", "process %d of the server is still running, and may be using the RAM disk", server.PID)
	}
	return refuse("stop it first, or use pgtempest undo to move temp tables off the RAM disk while it runs",
		"the server on port %d is running (pid %d)", server.Postmaster.Port, server.PID)
}

func refuseUnmount(disk mounter.Disk, cause error) error {
	if !errors.Is(cause, mounter.ErrPermanent) {
		return refuse("correct that, then run this again", "%s cannot be used (%v)", disk.Path, cause)
	}
	return refuse(fmt.Sprintf("start the server and move them out (pgtempest doctor names them); or, if a rebuild or restore will replace them, run %s yourself",
		quote.Shell("umount", disk.Path)), "%s holds data of permanent tables, which unmounting would lose", disk.Path)
}
