package collect

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

var disks = register(schedule.Slow, (*diskReader).read).
	publish(func(to *Assembly, r pgstat.Reading[[]pgstat.Disk]) { to.Disks = r })

// A diskReader measures the file systems that hold temp tables or spills. It counts no file itself.
type diskReader struct {
	located files.Layout
	devices map[string]uint64 // by directory, for as long as the layout stays the same
	disks   map[uint64]*fileSystem
}

// A fileSystem is one disk, with the temp files that were on it at the latest reading.
type fileSystem struct {
	mount, dir    string // dir is a directory on it
	bytes, inodes gaugeSeries

	tables [2]files.Counts // in RAM and on disk, which are counted at different times
	spills []files.Spill
}

func (r *diskReader) read(ctx context.Context, run Run) (measured []pgstat.Disk, err error) {
	layout, err := reachableLayout(ctx, run)
	if err != nil {
		return nil, err
	}
	spilled, errSpills := spillFiles.Require(ctx, run)
	_, errInRAM := RAMSizes.Require(ctx, run)
	_, errOnDisk := DiskSizes.Require(ctx, run)
	if err := cmp.Or(errSpills, errInRAM, errOnDisk); err != nil {
		return nil, err
	}
	inRAM, onDisk := grownSizes(run.Set)
	owners := Sessions.Fresh(run).Value.Owners
	run.OnThread(func() {
		r.sortFiles(layout, spilled, inRAM.Value, onDisk.Value)
		for device, d := range r.disks {
			var stat unix.Statfs_t
			if unix.Statfs(layout.Process.Path(d.dir), &stat) != nil {
				delete(r.disks, device) // its tablespace or database was dropped
				continue
			}
			figures := d.measure(stat, owners)
			wal, _ := r.device(layout.Process.DataDir + "/pg_wal")
			figures.HoldsWAL = wal == device
			figures.IsRAMDisk = slices.ContainsFunc(layout.Tmpfses(), func(t files.Tmpfs) bool { return t.Path == d.mount })
			measured = append(measured, figures)
		}
	})
	slices.SortFunc(measured, func(a, b pgstat.Disk) int { return cmp.Compare(a.Path, b.Path) })
	return measured, nil
}

// sortFiles gives each disk its files.
func (r *diskReader) sortFiles(layout files.Layout, spills files.Spills, tables ...files.Counts) {
	if !layout.Same(r.located) {
		r.located, r.devices, r.disks = layout, map[string]uint64{}, map[uint64]*fileSystem{}
	}
	for _, d := range r.disks {
		d.tables, d.spills = [2]files.Counts{}, nil
	}
	// These are measured even while they have no temp file, so that a rise is seen from its start.
	for _, dir := range append(slices.Collect(maps.Values(layout.Locations)), layout.Process.DataDir+"/base") {
		r.diskOf(dir)
	}
	for _, spill := range spills.Each {
		if d := r.diskOf(spill.Dir); d != nil {
			d.spills = append(d.spills, spill)
		}
	}
	for i, counts := range tables {
		for path, dir := range counts.Dirs {
			if dir.Total.Files == 0 || dir.InRAM && dir.Tablespace != 0 { // a RAM disk has readings of its own
				continue
			}
			if d := r.diskOf(path); d != nil {
				if d.tables[i].Dirs == nil {
					d.tables[i] = files.Counts{Dirs: map[string]*files.Dir{}, Connected: counts.Connected}
				}
				d.tables[i].Dirs[path] = dir
			}
		}
	}
}

// diskOf returns nil if the directory is gone.
func (r *diskReader) diskOf(dir string) *fileSystem {
	device, ok := r.device(dir)
	if ok && r.disks[device] == nil {
		r.disks[device] = &fileSystem{mount: r.mountOf(dir, device), dir: dir}
	}
	return r.disks[device]
}

// device asks the kernel, and not the mount table, since pgsql_tmp and pg_wal are often symlinks to other disks.
func (r *diskReader) device(dir string) (uint64, bool) {
	device, ok := r.devices[dir]
	if stat := new(unix.Stat_t); !ok && unix.Stat(r.located.Process.Path(dir), stat) == nil {
		device, ok, r.devices[dir] = stat.Dev, true, stat.Dev
	}
	return device, ok
}

func (r *diskReader) mountOf(dir string, device uint64) string {
	holding := r.located.Mounts.Holding(dir)
	for _, mount := range slices.Insert(slices.Clone(r.located.Mounts), 0, holding) {
		if unix.Mkdev(uint32(mount.Major), uint32(mount.Minor)) == device {
			return mount.Mountpoint
		}
	}
	return dir // a btrfs subvolume has a device of its own
}

func (d *fileSystem) measure(stat unix.Statfs_t, owners files.Owners) pgstat.Disk {
	figures := pgstat.Disk{Path: d.mount}
	for _, counts := range d.tables {
		for _, dir := range counts.Dirs {
			figures.Tables.Add(dir.Total)
		}
	}
	for _, spill := range d.spills {
		figures.Spills.Add(spill.Usage)
		if spill.Slot != "" {
			figures.SlotSpills.Add(spill.Usage)
		}
	}
	// As df does, leave out the blocks that are kept for root: the server cannot have them.
	used := int64(stat.Blocks-stat.Bfree) * stat.Frsize
	figures.Bytes = d.bytes.add(used+int64(stat.Bavail)*stat.Frsize, used, figures.Tables.Bytes+figures.Spills.Bytes)
	figures.Inodes = d.inodes.add(int64(stat.Files), int64(stat.Files-stat.Ffree), figures.Tables.Files+figures.Spills.Files)
	if figures.Bytes.IsTemp() || figures.Inodes.IsTemp() {
		d.findHolders(&figures, owners)
	}
	return figures
}

func (d *fileSystem) findHolders(of *pgstat.Disk, owners files.Owners) {
	charged := owners.Attribute(d.tables[:]...)
	of.Leftover, of.Unknown = charged.Leftover, charged.Unknown
	spilled := map[int32]pgstat.Usage{}
	for _, spill := range d.spills {
		if spill.Leftover {
			of.Leftover.Add(spill.Usage)
			continue
		}
		sum := spilled[spill.PID]
		sum.Add(spill.Usage)
		spilled[spill.PID] = sum
	}
	for i, held := range charged.Holdings {
		held.OnDisk.Add(held.InRAM)
		if pid := owners.Sessions[i].PID; held.OnDisk.Files+spilled[pid].Files > 0 {
			of.Holders = append(of.Holders, pgstat.DiskHolder{PID: pid, Tables: held.OnDisk, Spills: spilled[pid]})
		}
	}
}

// A gaugeSeries follows a disk's bytes or inodes, and the part of them that is temp files.
type gaugeSeries struct{ used, temp window.Series }

func (g *gaugeSeries) add(size, used, temp int64) pgstat.Gauge {
	const span = time.Minute
	now := time.Now()
	g.used.Add(now, float64(used), span)
	g.temp.Add(now, float64(temp), span)
	forecast := g.used.Forecast(float64(size))
	return pgstat.Gauge{
		Size: size, Used: used, Temp: temp,
		Growth: forecast.Growth.PerSecond, TempGrowth: g.temp.Forecast(0).Growth.PerSecond, FullIn: forecast.FullIn, Burst: forecast.Burst,
	}
}
