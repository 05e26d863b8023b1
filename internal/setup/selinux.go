package setup

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/mounts"
	"github.com/pgtempest/pgtempest/internal/host/selinux"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// SELinuxOptions are the mount options that let a confined server use a RAM
// disk. Those that its line in fstab has stay, if they do that.
func (p Place) SELinuxOptions(d Disk) []string {
	var former []string
	if line := lists.Find(p.Fstab.Entries(), Mounting(d.Path)); line != nil {
		former = slices.DeleteFunc(slices.Clone(line.Options), func(option string) bool { return !selinux.IsMountOption(option) })
	}
	if p.shutsServerOut(former) {
		return []string{p.SELinux.Files.MountOption()}
	}
	return former
}

func (p Place) shutsServerOut(mountOptions []string) bool {
	label := selinux.OfMount(mountOptions)
	return p.SELinux.Confined() && (label == "" || p.SELinux.Denies(label))
}

// IsLastInFstab reports whether fstab has no RAM disk of any other place.
func (p Place) IsLastInFstab() bool {
	return !slices.ContainsFunc(p.Fstab.Entries(), func(entry fstab.Entry) bool {
		path := tmpfsPath(entry)
		return path != "" && !mounts.Within(path, p.Location)
	})
}

// labelAt returns the label of a directory, or the one that it would inherit if it were made now.
func (p Place) labelAt(path string) selinux.Label {
	for path != "/" && p.ownershipOf(path) == nil {
		path = filepath.Dir(path)
	}
	return selinux.OfFile(p.Process.Path(path))
}

// compareSELinux asks the policy itself, so that nothing is changed where all is allowed already.
func (c *comparison) compareSELinux(ctx context.Context) error {
	if !selinux.Enabled() || len(c.wanted.Disks) == 0 {
		return nil
	}
	mountPoint := c.labelAt(c.Location)
	if c.SELinux.Denies(mountPoint) {
		mountPoint = c.SELinux.Files
	}
	if selinux.DeniesMountOn(mountPoint) {
		c.add(Gap{Kind: NoSELinuxRule, Module: selinux.MountModule(mountPoint)}, "SELinux keeps the boot from mounting the RAM disk",
			"the policy does not let mount use a directory of type %s, so after a boot temp tables are on disk", mountPoint.Type())
	}
	if !c.SELinux.Confined() {
		return nil
	}
	c.compareSELinuxLabels()
	relabelled, err := selinux.Default(ctx, c.Location)
	if err != nil {
		return err
	}
	if c.SELinux.Denies(relabelled) {
		c.add(Gap{Kind: NoSELinuxRule, Module: selinux.PathModule(c.Location, c.SELinux.Files)}, "an SELinux relabel would shut the server out",
			"the policy gives %s the type %s, which the server may not write to", c.Location, relabelled.Type())
	}
	return c.compareSELinuxParents(ctx)
}

func (c *comparison) compareSELinuxLabels() {
	const problem, detail = "SELinux shuts the server out of a directory", "%s has the SELinux type %s, which the server may not write to"
	paths := []string{c.Location, c.VersionDir()}
	for i, d := range c.wanted.Disks {
		// The option context fixes the labels for as long as the mount lasts.
		label := c.labelAt(d.Path)
		if d.Mounted != nil && strings.Contains(c.Mounts.Holding(d.Path).VFSOptions, ",context=") && c.SELinux.Denies(label) {
			c.add(Gap{Kind: NeedsAPerson, Next: remountByHand, Disk: c.ifEnforced(&c.wanted.Disks[i])}, problem, detail, d.Path, label.Type())
		} else {
			paths = append(paths, d.Path)
		}
	}
	for _, path := range paths {
		if label := c.labelAt(path); c.SELinux.Denies(label) {
			c.add(Gap{Kind: WrongSELinuxLabel, Path: path}, problem, detail, path, label.Type())
			return // the repair takes in all of them
		}
	}
}

// compareSELinuxParents leaves the repair to a person, since other programs may rely on the label of a parent.
func (c *comparison) compareSELinuxParents(ctx context.Context) (err error) {
	for parent := filepath.Dir(c.Location); !mounts.Within(c.Process.DataDir, parent); parent = filepath.Dir(parent) {
		label := c.labelAt(parent)
		if c.ownershipOf(parent) == nil {
			if label, err = selinux.Default(ctx, parent); err != nil {
				return err
			}
		}
		if c.SELinux.DeniesPassing(label) {
			next := "Choose a location beside the data directory, or run: " + quote.Shell("mkdir", "-p", parent) + " && " +
				quote.Shell("semanage", "fcontext", "-a", "-t", "var_t", selinux.Pattern(parent)) + " && " + quote.Shell("restorecon", parent)
			c.add(Gap{Kind: NeedsAPerson, Next: next, Disk: c.ifEnforced(&c.wanted.Disks[0])}, "SELinux keeps the server from the location",
				"the server may not pass through %s, whose SELinux type is %s", parent, label.Type())
			return nil
		}
	}
	return nil
}

// ifEnforced returns the disk that a denial stands in the way of. On a permissive host there is none.
func (c *comparison) ifEnforced(d *Disk) *Disk {
	if selinux.Enforcing() {
		return d
	}
	return nil
}
