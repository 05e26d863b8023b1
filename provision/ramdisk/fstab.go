package ramdisk

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/internal/systemd"
)

func checkFstabWritable(file fstab.File) error {
	if cause, next := file.Obstacle(); cause != "" {
		return &provision.RefusalError{Cause: cause, Next: next}
	}
	return nil
}

func (s *setupPlanner) planFstab(_ context.Context, gaps setup.Gaps) error {
	title, disks := "Update the RAM disk's line in fstab", gaps.Disks()
	if slices.ContainsFunc(disks, func(d setup.Disk) bool { return !slices.ContainsFunc(s.Fstab.Entries(), setup.Mounting(d.Path)) }) {
		title = "Mount the RAM disk at every boot"
	}
	if len(disks) > 0 {
		s.warnOfLateMount()
	}
	return s.addFstabEdit(title, disks, append(gaps.Of(setup.StaleRAMDisk).Paths(), formerRAMDisks(s.Place)...))
}

// addFstabEdit gives each of disks its line, and takes away those of the paths in gone.
func (p planner) addFstabEdit(title string, disks []setup.Disk, gone []string) error {
	content := fstab.Remove(p.Fstab.Content, setup.Mounting(gone...))
	for _, d := range disks {
		content = fstab.Set(content, setup.Mounting(d.Path), p.FstabEntry(d))
	}
	step := provision.Step{ID: "fstab", Title: title}
	if systemdReads(p.Fstab) {
		step.Commands = []string{"systemctl daemon-reload"}
	}
	if content == p.Fstab.Content {
		if len(step.Commands) > 0 && p.stoppedAt(step.ID) {
			p.plan.Add(step, func(ctx context.Context, _ provision.Waiter) (string, error) {
				return reloadSystemd(ctx, p.Fstab), nil
			})
		}
		return nil
	}
	if err := checkFstabWritable(p.Fstab); err != nil {
		return err
	}
	var err error
	if step.Diff, err = provision.Diff(p.Fstab.Path, p.Fstab.Content, content); err != nil {
		return err
	}
	p.plan.Premises = append(p.plan.Premises, fmt.Sprintf("%x", sha256.Sum256([]byte(p.Fstab.Content))))
	p.plan.Add(step, func(ctx context.Context, _ provision.Waiter) (string, error) {
		backup, err := p.StateDir.Backup("fstab", p.Fstab.Content)
		if err == nil {
			err = p.Fstab.Replace(content)
		}
		if err != nil {
			return "", fmt.Errorf("%s was not replaced: %w", p.Fstab.Path, err)
		}
		return "the old file is kept as " + backup + reloadSystemd(ctx, p.Fstab), nil
	})
	return nil
}

// warnOfLateMount warns if the boot does not know the file system that the
// RAM disk lies on, as with ZFS or a cluster manager.
func (p planner) warnOfLateMount() {
	beneath := p.Mounts.Holding(p.Location)
	listsIt := func(entry fstab.Entry) bool { return entry.MountPoint == beneath.Mountpoint }
	if beneath.Mountpoint != "/" && beneath.FSType != "tmpfs" && !slices.ContainsFunc(p.Fstab.Entries(), listsIt) {
		p.plan.Warn("%s is not in fstab. If it is mounted late in the boot it hides the RAM disk, "+
			"and it cannot be unmounted, as for a failover, "+
			"while the RAM disk is mounted. To avoid both, choose a location on a file system that is in fstab.", beneath.Mountpoint)
	}
}

func systemdReads(file fstab.File) bool {
	return systemd.Running() && postmaster.SameFile(file.Path, "/etc/fstab")
}

// reloadSystemd only reports a failure: the next boot reads the file anyway.
func reloadSystemd(ctx context.Context, file fstab.File) string {
	if !systemdReads(file) {
		return ""
	}
	if output, err := systemd.Systemctl(ctx, "daemon-reload"); err != nil {
		return fmt.Sprintf("; systemctl daemon-reload failed, so run it by hand (%v: %s)", errors.Unwrap(err), output)
	}
	return ""
}
