package ramdisk

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/mounter"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
)

func (s *setupPlanner) planMounts(_ context.Context, gaps setup.Gaps) error {
	disks := mounter.Disks(s.record, lists.Map(gaps.Disks(), s.FstabEntry))
	for _, d := range gaps.Disks() {
		if _, err := isMounted(d.Path); err != nil {
			return err
		}
		disk := lists.Find(disks, func(disk mounter.Disk) bool { return disk.Path == d.Path })
		title := fmt.Sprintf("Mount a RAM disk of %s for database %s", units.Bytes(d.Limits.Size), d.Name)
		step := provision.Step{ID: "mount", Title: title, Commands: []string{disk.MountLine()}}
		s.plan.Add(step, func(ctx context.Context, wait provision.Waiter) (string, error) {
			err := s.drain(wait).removeLeftovers(ctx, d.Path)
			if err == nil {
				err = disk.MountOnEmpty(ctx, s.StateDir, mounter.FindByPIDFile(s.record))
			}
			if err != nil {
				return "", err
			}
			return "", s.confirmMount(ctx, d.Path)
		})
		if !s.Standby {
			s.plan.Mark(state.Change{Name: state.ChangeRAMDisk, Database: d.Name, Lasts: true})
		}
	}
	return nil
}

func (s *setupPlanner) planRemounts(_ context.Context, gaps setup.Gaps) error {
	for _, d := range gaps.Disks() {
		limits, title := d.LiveLimits(), "Correct the options of the RAM disk of database "+d.Name
		if d.Mounted.Size != limits.Size {
			title = fmt.Sprintf("Resize the RAM disk of database %s from %s to %s", d.Name, units.Bytes(d.Mounted.Size), units.Bytes(limits.Size))
		}
		s.plan.Do("remount", title, []string{safedir.RemountLine(d.Path, limits)}, func(ctx context.Context) error {
			if err := safedir.Remount(d.Path, limits); err != nil {
				return fmt.Errorf("%w: it may by now hold more than the new size allows", err)
			}
			return s.confirmMount(ctx, d.Path)
		})
	}
	return nil
}

func (s *setupPlanner) planStaleUnmount(_ context.Context, gaps setup.Gaps) error {
	return s.addUnmount("Unmount the RAM disks that no database uses any more", gaps.Paths())
}

func isMounted(path string) (bool, error) {
	mounted, err := mounter.IsMounted(path)
	if err != nil {
		return false, refuseUnusable(path, err)
	}
	return mounted, nil
}

// confirmMount looks in the server's own mount table.
func (p planner) confirmMount(ctx context.Context, path string) error {
	process, err := p.db.Postmaster(ctx)
	if err != nil {
		return err
	}
	mounts, err := process.Mounts()
	if err != nil {
		return err
	}
	seen := mounts.Holding(path)
	if seen.Mountpoint != path || seen.FSType != "tmpfs" || seen.Options[:2] != "rw" || seen.VFSOptions[:2] != "rw" {
		return fmt.Errorf("the server does not see a writable tmpfs on %s: check its mount namespace and its unit's sandbox settings", path)
	}
	return nil
}

// addUnmount unmounts whichever of paths are mounted, every layer of them.
func (p planner) addUnmount(title string, paths []string) error {
	var mounted []string
	for _, path := range paths {
		found, err := isMounted(path)
		if err != nil {
			return err
		}
		if found {
			mounted = append(mounted, path)
		}
	}
	if len(mounted) == 0 {
		return nil
	}
	lines := lists.Map(mounted, func(path string) string { return quote.Shell("umount", path) })
	p.plan.Add(provision.Step{ID: "unmount", Title: title, Commands: lines},
		func(ctx context.Context, wait provision.Waiter) (string, error) {
			for _, path := range mounted {
				if err := p.unmountWhenEmpty(ctx, wait, path); err != nil {
					return "", err
				}
			}
			return "", nil
		})
	return nil
}

func (p planner) unmountWhenEmpty(ctx context.Context, wait provision.Waiter, path string) error {
	return wait.Until(ctx, func() (string, error) {
		for {
			mounted, err := isMounted(path)
			if !mounted {
				return "", err
			}
			// A successful unmount would prove nothing: the server closes files that it still needs.
			if p.db != nil {
				err = p.drain(wait).awaitEmpty(ctx, path)
			}
			if err == nil {
				err = mounter.Detach(path)
			}
			if err != nil {
				return awaitedIfBusy(path, err)
			}
		}
	})
}

// awaitedIfBusy turns the error of an unmount into something to wait for.
func awaitedIfBusy(path string, err error) (string, error) {
	if errors.Is(err, mounter.ErrBusy) {
		return "a process to leave " + path + " (fuser -vm names it)", nil
	}
	return "", err
}
