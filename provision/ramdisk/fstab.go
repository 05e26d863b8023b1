package ramdisk

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os/exec"
	"slices"
	"strings"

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
		warnOfLateMount(s.plan, s.Place)
	}
	return planFstabEdit(s.plan, s.Place, title, disks, append(gaps.Of(setup.StaleRAMDisk).Paths(), formerRAMDisks(s.Place)...))
}

// planFstabEdit gives each of disks its line, and takes away those of the paths in gone.
func planFstabEdit(p *provision.Plan, place setup.Place, title string, disks []setup.Disk, gone []string) error {
	content := fstab.Remove(place.Fstab.Content, setup.Mounting(gone...))
	for _, d := range disks {
		content = fstab.Set(content, setup.Mounting(d.Path), place.FstabEntry(d))
	}
	step := provision.Step{ID: "fstab", Title: title}
	if systemdReads(place.Fstab) {
		step.Commands = []string{"systemctl daemon-reload"}
	}
	if content == place.Fstab.Content {
		if len(step.Commands) > 0 && stoppedAt(place, step.ID) {
			p.Add(step, func(ctx context.Context, _ provision.Waiter) (string, error) {
				return reloadSystemd(ctx, place.Fstab), nil
			})
		}
		return nil
	}
	if err := checkFstabWritable(place.Fstab); err != nil {
		return err
	}
	var err error
	if step.Diff, err = provision.Diff(place.Fstab.Path, place.Fstab.Content, content); err != nil {
		return err
	}
	p.Premises = append(p.Premises, fmt.Sprintf("%x", sha256.Sum256([]byte(place.Fstab.Content))))
	p.Add(step, func(ctx context.Context, _ provision.Waiter) (string, error) {
		backup, err := place.StateDir.Backup("fstab", place.Fstab.Content)
		if err == nil {
			err = place.Fstab.Replace(content)
		}
		if err != nil {
			return "", fmt.Errorf("%s was not replaced: %w", place.Fstab.Path, err)
		}
		return "the old file is kept as " + backup + reloadSystemd(ctx, place.Fstab), nil
	})
	return nil
}

// warnOfLateMount warns if the boot does not know the file system that the
// RAM disk lies on, as with ZFS or a cluster manager.
func warnOfLateMount(p *provision.Plan, place setup.Place) {
	beneath := place.Mounts.Holding(place.Location)
	listsIt := func(entry fstab.Entry) bool { return entry.MountPoint == beneath.Mountpoint }
	if beneath.Mountpoint != "/" && beneath.FSType != "tmpfs" && !slices.ContainsFunc(place.Fstab.Entries(), listsIt) {
		p.Warn("%s is not in fstab. If it is mounted late in the boot it hides the RAM disk, and it cannot be unmounted, as for a failover, "+
			"while the RAM disk is mounted. A location on a file system that fstab mounts has neither trouble.", beneath.Mountpoint)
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
	if output, err := exec.CommandContext(ctx, "systemctl", "daemon-reload").CombinedOutput(); err != nil {
		return fmt.Sprintf("; systemctl daemon-reload failed, so run it by hand (%v: %s)", err, strings.TrimSpace(string(output)))
	}
	return ""
}
