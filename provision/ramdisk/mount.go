package ramdisk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/mounter"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
)

// planRecorded makes a plan from the record of the selected server, with no connection.
func planRecorded(ctx context.Context, t provision.Target, command, title string, which Selection,
	addSteps func(context.Context, *provision.Plan, recorded, []mounter.Disk) error) (*provision.Plan, error) {
	return t.Plan(ctx, command, func(ctx context.Context, _ *provision.DB) (*provision.Plan, error) {
		servers, err := recordedServers(t)
		if err != nil {
			return nil, err
		}
		p := &provision.Plan{Title: title}
		if len(servers) == 0 {
			p.Warn("No RAM disk is recorded in %s. On a new host, start the server and run pgtempest setup.", t.StateDir)
			return p, nil
		}
		r, err := which.one(servers)
		if err != nil {
			return nil, err
		}
		table, err := fstab.Read(t.Fstab)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && command == "mount" {
			return nil, provision.Refuse("check that --fstab names the right file", "fstab cannot be read (%v)", err)
		}
		p.Title, p.Exclusive = title+" of the server in "+r.DataDir, r.DataDir
		err = addSteps(ctx, p, r, mounter.Disks(r.Setup, table.Entries()))
		if err != nil || len(p.Steps) == 0 {
			return p, err
		}
		if !safedir.MayMount() {
			return nil, provision.Refuse("run pgtempest with sudo", "%s needs root", command)
		}
		return p, t.CheckJournal()
	})
}

// PlanMount plans to mount the recorded RAM disks, with the options that fstab
// has, and to make the directories that a rewind or restore has removed. It needs
// no connection. It refuses to cover a file that a running server may be using.
func PlanMount(ctx context.Context, t provision.Target, which Selection) (*provision.Plan, error) {
	const title = "Mount the RAM disks"
	return planRecorded(ctx, t, "mount", title, which, func(ctx context.Context, p *provision.Plan, r recorded, disks []mounter.Disk) error {
		_, err := postmaster.IdentityOf(r.DataDir)
		if err == nil && dropped(r.Setup) {
			return provision.Refuse("remove the old setup with "+undoLine(r.Setup), "the cluster in %s is not the one that was set up", r.DataDir)
		}
		for _, disk := range disks {
			mounted, err := disk.Mounted()
			if err == nil && !mounted {
				err = disk.CheckMount(ctx, r.server)
			}
			if err != nil {
				return refuseMount(disk, err)
			}
			if !mounted {
				planDiskMount(t, p, r.Setup, disk)
			}
		}
		if len(p.Steps) > 0 && r.server.PID == 0 && protection.Protected(state.Dir(t.StateDir), r.DataDir) {
			p.Warn("pgtempest watch is running. It will unmount the RAM disks again, and mount them when the server starts.")
		}
		return nil
	})
}

func planDiskMount(t provision.Target, p *provision.Plan, setup state.Setup, disk mounter.Disk) {
	if !disk.InFstab {
		p.Warn("%s is not in fstab, so the next boot will not mount it. Run pgtempest setup once the server is up.", disk.Path)
	}
	p.Add(provision.Step{ID: "mount", Title: "Mount the RAM disk of database " + disk.Database, Commands: disk.MountCommands()},
		func(ctx context.Context, wait provision.Waiter) (string, error) {
			return "", wait.Until(ctx, func() (string, error) {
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
	return provision.Refuse(next, "%s cannot be mounted on, since %v", disk.Path, cause)
}

// PlanUnmount plans to unmount the recorded RAM disks of a server that is down,
// so that it can be rewound, rebuilt or restored. It needs no connection, and the
// data directory and the location may be empty or gone. The record and fstab stay.
func PlanUnmount(ctx context.Context, t provision.Target, which Selection) (*provision.Plan, error) {
	const title = "Unmount the RAM disks"
	return planRecorded(ctx, t, "unmount", title, which, func(ctx context.Context, p *provision.Plan, r recorded, disks []mounter.Disk) error {
		if r.server.PID != 0 {
			return refuseRunning(r.server)
		}
		var leftBehind []mounter.Disk
		for _, disk := range disks {
			mounted, err := disk.Mounted()
			if mounted {
				err = disk.CheckUnmount(ctx)
			}
			if err != nil {
				return refuseUnmount(disk, err)
			}
			if mounted {
				planDiskUnmount(p, r.Setup, disk)
			}
			// An unmounted directory may be the first thing that a restore has made.
			if mounted && disk.Abandoned() || disk.LeftBehind() {
				leftBehind = append(leftBehind, disk)
			}
		}
		if len(leftBehind) > 0 {
			planClear(p, leftBehind)
		} else {
			p.Note("For a rebuild or a full restore, %s must be empty too: empty the data directory, then run unmount again.", r.Location)
		}
		if !protection.Protected(state.Dir(t.StateDir), r.DataDir) {
			p.Note("Run pgtempest mount before you start the server again. Without it, temp tables are on disk.")
		}
		return nil
	})
}

func planDiskUnmount(p *provision.Plan, setup state.Setup, disk mounter.Disk) {
	p.Add(provision.Step{ID: "unmount", Title: "Unmount the RAM disk of database " + disk.Database, Commands: disk.UnmountCommands()},
		func(ctx context.Context, wait provision.Waiter) (string, error) {
			return "", wait.Until(ctx, func() (string, error) {
				server, err := mounter.Find(setup)
				if server.PID != 0 {
					return "", refuseRunning(server)
				}
				if err == nil {
					err = disk.Unmount(ctx)
				}
				return awaitedIfBusy(disk.Path, err)
			})
		})
}

func planClear(p *provision.Plan, disks []mounter.Disk) {
	const title = "Remove the empty mount points and the temp files, since the data directory no longer has the tablespace"
	lines := slices.Concat(lists.Map(disks, mounter.Disk.ClearCommands)...)
	p.Do("clear", title, slices.Compact(lines), func(ctx context.Context) error {
		return errors.Join(lists.Map(disks, func(disk mounter.Disk) error { return disk.Clear(ctx) })...)
	})
}

func refuseRunning(server mounter.Server) error {
	if server.Postmaster == nil {
		return provision.Refuse("wait for it to end, then run this again",
			"process %d of the server is still running, and may be using the RAM disk", server.PID)
	}
	return provision.Refuse("stop it first, or use pgtempest undo to move temp tables off the RAM disk while it runs",
		"the server on port %d is running (pid %d)", server.Postmaster.Port, server.PID)
}

func refuseUnmount(disk mounter.Disk, cause error) error {
	if !errors.Is(cause, mounter.ErrPermanent) {
		return provision.Refuse("correct that, then run this again", "%s cannot be used (%v)", disk.Path, cause)
	}
	return provision.Refuse(fmt.Sprintf("start the server and move them out (pgtempest doctor names them); "+
		"or, if a rebuild or restore will replace them, run %s yourself",
		quote.Shell("umount", disk.Path)), "%s holds data of permanent tables, which unmounting would lose", disk.Path)
}
