package setup

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// tmpfsPath returns where an entry mounts a tmpfs on a database directory, or "".
// A line written by hand may get there through a symlink, such as pg_tblspc's.
func tmpfsPath(entry fstab.Entry) string {
	location := filepath.Dir(filepath.Dir(entry.MountPoint))
	if entry.Type != "tmpfs" || !isDatabaseDir(entry.MountPoint, location) {
		return ""
	}
	if resolved, err := filepath.EvalSymlinks(location); err == nil {
		return resolved + strings.TrimPrefix(entry.MountPoint, location)
	}
	return entry.MountPoint
}

// Mounting matches the fstab entries of the RAM disks on paths.
func Mounting(paths ...string) func(fstab.Entry) bool {
	return func(entry fstab.Entry) bool { return slices.Contains(paths, tmpfsPath(entry)) }
}

func (p Place) sizeInFstab(paths ...string) int64 {
	entry := lists.Find(p.Fstab.Entries(), Mounting(paths...))
	if entry == nil {
		return 0
	}
	option, _ := entry.Option("size")
	size, _ := units.ParseSize(option, 0) // what is no plain size tells nothing
	return size
}

// FstabEntry returns a disk's line. It cannot fail a boot, and is mounted before
// the server starts and unmounted after it stops.
func (p Place) FstabEntry(d Disk) fstab.Entry {
	options := strings.Split(safedir.Flags+","+d.Limits.String()+","+p.Owner.MountOptions()+",nofail", ",")
	kept := []string{"huge", "mpol", "inode64", "x-systemd.requires", "x-systemd.requires-mounts-for", "x-systemd.after"}
	if unit := p.Process.Unit(); unit != "" {
		options = append(options, "x-systemd.before="+unit)
	} else {
		kept = append(kept, "x-systemd.before") // the server may have been started by hand just this once
	}
	if slices.Contains(strings.Split(p.Mounts.Holding(d.Path).VFSOptions, ","), "noswap") {
		kept = append(kept, "noswap") // where the live mount lacks it, it would fail a remount
	}
	if former := lists.Find(p.Fstab.Entries(), Mounting(d.Path)); former != nil {
		for _, option := range former.Options {
			if name, _, _ := strings.Cut(option, "="); slices.Contains(kept, name) {
				options = append(options, option)
			}
		}
	}
	return fstab.Entry{Source: "tmpfs", MountPoint: d.Path, Type: "tmpfs", Options: append(options, p.SELinuxOptions(d)...)}
}

// compareFstab finds any line that is not [Place.FstabEntry], and says what the difference would do.
func (c *comparison) compareFstab(d *Disk) {
	isOurs := Mounting(d.Path)
	lines := slices.DeleteFunc(c.Fstab.Entries(), func(e fstab.Entry) bool { return !isOurs(e) })
	gap := Gap{Kind: WrongFstabLine, Disk: d}
	switch {
	case len(lines) == 0:
		c.add(gap, "fstab has no line for the RAM disk", "nothing mounts %s at boot, so temp tables will silently be back on disk", d.Path)
	case len(lines) > 1:
		c.add(gap, "fstab has several lines for the RAM disk", "fstab mounts %s %d times", d.Path, len(lines))
	case lines[0].String() != c.FstabEntry(*d).String():
		risks := c.risksOf(lines[0], d)
		for _, risk := range risks {
			c.add(gap, "the RAM disk's fstab line is risky", "the fstab line of database %s %s", d.Name, risk)
		}
		gap.Weight = Minor
		if len(risks) == 0 {
			c.add(gap, "the RAM disk's fstab line was edited", "the fstab line of %s is not the one that setup writes", d.Path)
		}
	}
}

func (c *comparison) risksOf(line fstab.Entry, d *Disk) (risks []string) {
	has := func(option string) bool { _, ok := line.Option(option); return ok }
	if !has("nofail") {
		risks = append(risks, "lacks nofail, so a failed mount drops the next boot into emergency mode")
	}
	if line.NoAuto() {
		risks = append(risks, "has noauto, so the next boot leaves temp tables on disk")
	}
	if has("ro") {
		risks = append(risks, "has ro, so after the next boot no temp table can be made")
	}
	owner, _ := line.Option("uid")
	uid, err := strconv.Atoi(owner)
	if owner == "" || !has("mode") || err == nil && uid != c.Owner.UID {
		risks = append(risks, fmt.Sprintf("lacks uid=%d or a mode, so after a boot the directory is not the server's alone", c.Owner.UID))
	}
	unit := c.Process.Unit()
	if unit != "" && !slices.Contains(line.Options, "x-systemd.before="+unit) {
		risks = append(risks, fmt.Sprintf("lacks x-systemd.before=%s, so the server may start before the mount", unit))
	}
	if c.shutsServerOut(line.Options) {
		risks = append(risks, fmt.Sprintf("lacks %s, so after the next boot SELinux lets no temp table be made", c.SELinux.Files.MountOption()))
	}
	size := c.sizeInFstab(d.Path)
	if size > 0 && size < d.Limits.Size {
		risks = append(risks, fmt.Sprintf("has a size of %s, so the next boot shrinks the RAM disk", units.Bytes(size)))
	}
	return risks
}
