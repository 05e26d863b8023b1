package ramdisk

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
)

const smallestSize = units.MiB

// proposeSize returns the size that a database's RAM disk has, or else one that fits its use.
func proposeSize(ctx context.Context, place setup.Place, database setup.Database) (size int64, reason string, err error) {
	if d, source := place.DiskOf(database); d.Limits.Size > 0 {
		return d.Limits.Size, source, nil
	}
	usable, err := memory.Of(ctx, place.Process)
	if err != nil {
		return 0, "", err
	}
	used, err := tempBytes(ctx, place, database)
	size, reason = proposedSize(used, sessionMemory(place.Process), usable)
	return size, reason, err
}

// sessionMemory is the private memory of all the server's processes.
func sessionMemory(server postmaster.Process) (total int64) {
	family, _ := postmaster.FamilyOf(server.PID) // a server that has stopped has none
	for _, pid := range family.Children {
		bytes, _ := postmaster.PrivateMemory(pid) // nor has a session that has ended
		total += bytes
	}
	return total
}

// proposedSize leaves room for the sessions to double their memory, since their caches and temp buffers only grow.
func proposedSize(used, sessions int64, usable memory.Reading) (size int64, reason string) {
	const headroom, floor, grain = 3, units.GiB, 64 * units.MiB
	size, reason = (headroom*used+grain-1)/grain*grain, "three times the size of the temp tables leaves room for peaks"
	if size < floor {
		size, reason = floor, "1 GiB leaves room for peaks"
	}
	ceiling := max(grain, min(usable.Total/4, (usable.Available-sessions)/2)/grain*grain)
	if size > ceiling {
		size, reason = ceiling, "this size is a quarter of all memory at most, and leaves the sessions room to double theirs"
	}
	return size, fmt.Sprintf("temp tables take %s now, sessions keep %s of their own, and %s; %s. Only what is in use takes memory",
		units.Bytes(used), units.Bytes(sessions), usable, reason)
}

func tempBytes(ctx context.Context, place setup.Place, d setup.Database) (total int64, err error) {
	dirs := []string{filepath.Join(place.Process.DataDir, "base", fmt.Sprint(d.OID))}
	for _, t := range place.Tablespaces {
		dirs = append(dirs, filepath.Join(t.Location, place.VersionDirName(), fmt.Sprint(d.OID)))
	}
	for _, dir := range dirs {
		err = cmp.Or(err, tempfiles.Each(ctx, dir, func(file tempfiles.Entry) {
			if file.Kind == tempfiles.Temp {
				size, _, _ := file.Stat()
				total += size
			}
		}))
	}
	return total, err
}

func (s *setupPlanner) chooseSize(ctx context.Context, d *setup.Disk) (err error) {
	if d.Mounted != nil && (d.Mounted.Size == 0 || d.Mounted.Inodes == 0) {
		return s.observer.unfit(s.Place, "the tmpfs on %s was mounted without a limit, and the kernel cannot add one", d.Path)
	}
	size := s.spec.givenSize(d.Name).Bytes
	if s.reviewed != nil {
		decided := lists.Find(s.reviewed.Disks, func(other setup.Disk) bool { return other.OID == d.OID })
		if decided != nil {
			size = decided.Limits.Size
		}
	}
	if size == 0 {
		if size, _, err = proposeSize(ctx, s.Place, d.Database); err != nil {
			return err
		}
	}
	if size < smallestSize {
		return provision.Refuse("run setup with a --size of at least 1M", "%s is too small for a RAM disk", units.Bytes(size))
	}
	before := d.Limits
	d.Limits = setup.LimitsFor(size)
	switch {
	case d.LiveLimits().Size == d.Limits.Size:
	case d.Limits != before:
		return provision.Refuse("run setup with a larger --size, or wait until it holds less",
			"the RAM disk of database %q holds %s, too much for a size of %s",
			d.Name, units.Bytes(d.Mounted.Used.Size), units.Bytes(d.Limits.Size))
	default:
		s.plan.Warn("The RAM disk of database %s has grown to %s and holds too much to go back to %s. "+
			"To keep it larger, run setup with a --size.",
			d.Name, units.Bytes(d.Mounted.Size), units.Bytes(d.Limits.Size))
	}
	return nil
}

func (s *setupPlanner) checkMemory(ctx context.Context, disks []setup.Disk) error {
	var total, growth int64
	for _, d := range disks {
		total, growth = total+d.LiveLimits().Size, growth+d.LiveLimits().Size
		if d.Mounted != nil {
			growth -= d.Mounted.Size
		}
	}
	usable, err := memory.Of(ctx, s.Process)
	switch {
	case err != nil || growth <= 0:
		return err
	case total > usable.Total:
		return provision.Refuse("run setup with a smaller --size, or "+usable.TotalLimit.Raise(),
			"%s of RAM disk is more than the %s of memory that the server can use %s",
			units.Bytes(total), units.Bytes(usable.Total), usable.TotalLimit.Where())
	case total > usable.Total/2 || growth > usable.Available:
		s.plan.Warn("A full RAM disk would take %s, and %s. %s", units.Bytes(total), usable, usable.LimitOn(total, growth).Cost())
	}
	return nil
}
