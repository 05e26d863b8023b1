package provision

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

func (s *setupPlanner) planMounts(_ context.Context, gaps setup.Gaps) error {
	for _, d := range gaps.Disks() {
		if _, err := tmpfsOn(d.Path); err != nil {
			return err
		}
		options := d.Limits.String() + "," + s.OwnerOptions()
		if s.SELinux.Confined() {
			options += "," + strings.Join(s.SELinuxOptions(d), ",")
		}
		s.plan.add(Step{
			ID: "mount", Title: fmt.Sprintf("Mount a RAM disk of %s for database %s", units.Bytes(d.Limits.Size), d.Name),
			Commands: []string{quote.Shell("mount", "-t", "tmpfs", "-o", safedir.Flags+","+options, "tmpfs", d.Path)},
		}, func(ctx context.Context, wait waiter) (string, error) {
			if err := awaitEmpty(ctx, s.db, wait, d.Path); err != nil {
				return "", err
			}
			dir, err := safedir.Open(d.Path)
			if err != nil {
				return "", err
			}
			defer dir.Close()
			if err := dir.Mount(options); err != nil {
				return "", err
			}
			return "", confirmMount(ctx, s.db, d.Path)
		})
	}
	return nil
}

func (s *setupPlanner) planRemounts(_ context.Context, gaps setup.Gaps) error {
	for _, d := range gaps.Disks() {
		limits, title := d.LiveLimits(), "Correct the options of the RAM disk of database "+d.Name
		if d.Mounted.Size != limits.Size {
			title = fmt.Sprintf("Resize the RAM disk of database %s from %s to %s", d.Name, units.Bytes(d.Mounted.Size), units.Bytes(limits.Size))
		}
		s.plan.add(Step{ID: "remount", Title: title, Commands: []string{safedir.RemountLine(d.Path, limits)}},
			func(ctx context.Context, _ waiter) (string, error) {
				if err := safedir.Remount(d.Path, limits); err != nil {
					return "", fmt.Errorf("%w: it may by now hold more than the new size allows", err)
				}
				return "", confirmMount(ctx, s.db, d.Path)
			})
	}
	return nil
}

func (s *setupPlanner) planStaleUnmount(_ context.Context, gaps setup.Gaps) error {
	return planUnmount(s.plan, s.db, "Unmount the RAM disks that no database uses any more", gaps.Paths())
}

// tmpfsOn returns nil if there is none.
func tmpfsOn(path string) (*safedir.Tmpfs, error) {
	dir, err := safedir.Open(path)
	var found safedir.Tmpfs
	if err == nil {
		defer dir.Close()
		found, err = dir.Tmpfs()
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, safedir.ErrNoTmpfs):
		return nil, nil
	case err != nil:
		return nil, refuse("put a plain directory in its place", "%s cannot be used (%v)", path, err)
	}
	return &found, nil
}

// confirmMount looks in the server's own mount table.
func confirmMount(ctx context.Context, db *lazyConn, path string) error {
	process, err := db.server(ctx)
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

// planUnmount unmounts whichever of paths are mounted, every layer of them. db is nil if the server no longer exists.
func planUnmount(p *Plan, db *lazyConn, title string, paths []string) error {
	var mounted []string
	for _, path := range paths {
		found, err := tmpfsOn(path)
		if err != nil {
			return err
		}
		if found != nil {
			mounted = append(mounted, path)
		}
	}
	if len(mounted) == 0 {
		return nil
	}
	p.add(Step{ID: "unmount", Title: title, Commands: mapped(mounted, func(path string) string { return quote.Shell("umount", path) })},
		func(ctx context.Context, wait waiter) (string, error) {
			for _, path := range mounted {
				if err := unmountWhenEmpty(ctx, db, wait, path); err != nil {
					return "", err
				}
			}
			return "", nil
		})
	return nil
}

func unmountWhenEmpty(ctx context.Context, db *lazyConn, wait waiter, path string) error {
	return wait.until(ctx, func() (string, error) {
		for {
			if found, err := tmpfsOn(path); err != nil || found == nil {
				return "", err
			}
			// A successful unmount would prove nothing: the server closes files that it still needs.
			if db != nil {
				if err := awaitEmpty(ctx, db, wait, path); err != nil {
					return "", err
				}
			}
			switch err := safedir.Unmount(path); {
			case errors.Is(err, syscall.EBUSY):
				return "a process to leave " + path + " (fuser -vm names it)", nil
			case err != nil:
				return "", err
			}
		}
	})
}
