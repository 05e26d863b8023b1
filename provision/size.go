package provision

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/shirou/gopsutil/v3/mem"

	"github.com/pgtempest/pgtempest/internal/postmaster"
	"github.com/pgtempest/pgtempest/internal/safedir"
	"github.com/pgtempest/pgtempest/internal/tempfiles"
	"github.com/pgtempest/pgtempest/internal/units"
)

const (
	smallestSize = units.MiB
	// Half the files of temp tables are empty and the rest take at least a page,
	// so with this many inodes the space runs out first.
	bytesPerInode = 2 * units.KiB
)

// memory is the host's, or that of the server's cgroup if it is less.
func (s *site) memory(ctx context.Context) (postmaster.MemoryLimit, error) {
	host, err := mem.VirtualMemoryWithContext(ctx)
	if err != nil {
		return postmaster.MemoryLimit{}, err
	}
	memory := postmaster.MemoryLimit{Bytes: int64(host.Total), Available: int64(host.Available)}
	if limit, ok := s.process.MemoryLimit(); ok {
		memory = postmaster.MemoryLimit{Bytes: min(memory.Bytes, limit.Bytes), Available: min(memory.Available, limit.Available)}
	}
	return memory, nil
}

// knownSize returns the size that a database's RAM disk already has, or zero.
func (s *site) knownSize(d disk) (size int64, reason string) {
	if stored := s.storedDatabase(d.database); stored != nil {
		return stored.Size, "as it is set up"
	}
	if d.mounted != nil {
		return d.mounted.Size, "as it is mounted now"
	}
	// A line for this very directory, or else one that pg_upgrade or a restore left stale.
	for _, paths := range [][]string{{d.path}, s.ramDisksIn(s.location)} {
		if entry := find(s.fstab.Entries(), mounting(paths...)); entry != nil && s.stored == nil {
			option, _ := entry.Option("size")
			if size, err := units.ParseSize(option, 0); err == nil {
				return size, "as fstab has it"
			}
		}
	}
	return 0, ""
}

func (s *site) proposeSize(ctx context.Context, d disk) (size int64, reason string, err error) {
	if size, reason := s.knownSize(d); size > 0 {
		return size, reason, nil
	}
	memory, err := s.memory(ctx)
	if err != nil {
		return 0, "", err
	}
	used, err := s.tempBytes(ctx, d.database)
	size, reason = proposedSize(used, memory)
	return size, reason, err
}

func proposedSize(used int64, memory postmaster.MemoryLimit) (size int64, reason string) {
	const headroom, floor, grain = 3, units.GiB, 64 * units.MiB
	size, reason = (headroom*used+grain-1)/grain*grain, "three times that leaves room for peaks"
	if size < floor {
		size, reason = floor, "1 GiB leaves room for peaks"
	}
	if ceiling := max(grain, min(memory.Bytes/4, memory.Available/2)/grain*grain); size > ceiling {
		size, reason = ceiling, "the size is held to a quarter of all memory and half of what is available"
	}
	return size, fmt.Sprintf("temp tables take %s now, and %s of %s memory is available; %s. Only what is in use takes memory",
		units.Bytes(used), units.Bytes(memory.Available), units.Bytes(memory.Bytes), reason)
}

func (s *site) tempBytes(ctx context.Context, d database) (total int64, err error) {
	dirs := []string{filepath.Join(s.process.DataDir, "base", fmt.Sprint(d.OID))}
	for _, t := range s.tablespaces {
		dirs = append(dirs, filepath.Join(t.Location, s.server.versionDir(), fmt.Sprint(d.OID)))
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

// limitsFor returns the limits to store for a disk, and sets those to mount it
// with. They differ while it holds more than the stored ones allow.
func (s *site) limitsFor(ctx context.Context, p *Plan, d *disk, asked int64) (safedir.Limits, error) {
	size := asked
	if size == 0 {
		var err error
		if size, _, err = s.proposeSize(ctx, *d); err != nil {
			return safedir.Limits{}, err
		}
	}
	if size < smallestSize {
		return safedir.Limits{}, refuse("give a --size of at least 1M", "%s is too small for a RAM disk", units.Bytes(size))
	}
	page := int64(os.Getpagesize())
	size = (size + page - 1) / page * page
	spec := safedir.Limits{Size: size, Inodes: size / bytesPerInode}
	d.want = spec
	if d.mounted == nil {
		return spec, nil
	}
	if d.mounted.Size == 0 || d.mounted.Inodes == 0 {
		return spec, s.unfit(s.tablespace, "the tmpfs on %s was mounted without a limit, and the kernel cannot add one", d.path)
	}
	// Shrinking to the brim would fail the next INSERT.
	tight := func(used, limit, current int64) bool { return limit < current && used+used/10 > limit }
	if tight(d.mounted.Used.Inodes, spec.Inodes, d.mounted.Inodes) {
		d.want.Inodes = d.mounted.Inodes
	}
	if tight(d.mounted.Used.Size, spec.Size, d.mounted.Size) {
		if asked != 0 && (s.storedDatabase(d.database) == nil || s.storedDatabase(d.database).Size != size) {
			return spec, refuse("choose a larger --size, or wait until it holds less",
				"the RAM disk of database %q holds %s, too much for a size of %s", d.Name, units.Bytes(d.mounted.Used.Size), units.Bytes(size))
		}
		d.want = d.mounted.Limits
		p.warn("The RAM disk of database %s has grown to %s and holds too much to go back to %s. Give a --size to keep it larger.",
			d.Name, units.Bytes(d.mounted.Size), units.Bytes(size))
	}
	return spec, nil
}

func (s *site) checkMemory(ctx context.Context, p *Plan, disks []disk) error {
	var total, growth int64
	for _, d := range disks {
		total, growth = total+d.want.Size, growth+d.want.Size
		if d.mounted != nil {
			growth -= d.mounted.Size
		}
	}
	memory, err := s.memory(ctx)
	switch {
	case err != nil || growth <= 0:
		return err
	case total > memory.Bytes:
		return refuse("choose a smaller --size", "%s of RAM disk is more than the %s of memory that the server can use",
			units.Bytes(total), units.Bytes(memory.Bytes))
	case total > memory.Bytes/2 || growth > memory.Available:
		p.warn("A full RAM disk would take %s, with %s of %s available now. The host may then swap, or kill the server for memory.",
			units.Bytes(total), units.Bytes(memory.Available), units.Bytes(memory.Bytes))
	}
	return nil
}
