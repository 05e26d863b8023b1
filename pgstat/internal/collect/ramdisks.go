package collect

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

// RAMDisks are the tmpfs mounts of the server's tablespaces.
var RAMDisks = register(schedule.Tick, (*ramDiskReader).read).
	publish(func(to *Assembly, r pgstat.Reading[[]RAMDisk]) {
		to.RAMDisks = pgstat.Derive(r, make([]pgstat.RAMDisk, len(r.Value)))
		for i, disk := range r.Value {
			to.RAMDisks.Value[i] = disk.RAMDisk
		}
	})

// A RAMDisk is a [pgstat.RAMDisk] with its oids.
type RAMDisk struct {
	pgstat.RAMDisk
	TablespaceOID uint32
	databaseOID   uint32 // zero unless the tmpfs is one database's directory
}

// TablespacesInRAM returns those in which a database's files are on a RAM disk.
func TablespacesInRAM(disks []RAMDisk, database uint32) (oids []uint32) {
	for _, disk := range disks {
		if disk.databaseOID == 0 || disk.databaseOID == database {
			oids = append(oids, disk.TablespaceOID)
		}
	}
	return oids
}

type ramDiskReader struct{ fills map[string]*fill }

// A fill is how full a RAM disk has been lately.
type fill struct{ bytes, inodes window.Series }

func (d *ramDiskReader) read(ctx context.Context, r Run) (measured []RAMDisk, err error) {
	layout, err := reachableLayout(ctx, r)
	if err != nil {
		return nil, err
	}
	facts, fills := Server.Latest(r.Set).Value, map[string]*fill{}
	for _, mount := range layout.Tmpfses() {
		stat, err := safedir.StatTmpfs(layout.Process.Path(mount.Path))
		if err != nil {
			if !layout.Process.Running() {
				return nil, errors.New("the server has stopped")
			}
			continue // unmounted since the layout was read
		}
		disk := pgstat.RAMDisk{
			Path: mount.Path, Tablespace: facts.tablespaces[mount.Tablespace].Name, Database: facts.byOID[mount.Database].Name,
			SizeBytes: stat.Size, UsedBytes: stat.Used.Size, Inodes: stat.Inodes, InodesUsed: stat.Used.Inodes,
		}
		fills[disk.Path] = cmp.Or(d.fills[disk.Path], &fill{})
		fills[disk.Path].forecast(&disk, time.Now())
		measured = append(measured, RAMDisk{disk, mount.Tablespace, mount.Database})
	}
	d.fills = fills
	return measured, nil
}

func (f *fill) forecast(disk *pgstat.RAMDisk, now time.Time) {
	const span = 20 * time.Second
	f.bytes.Add(now, float64(disk.UsedBytes), span)
	f.inodes.Add(now, float64(disk.InodesUsed), span)
	bytes, inodes := f.bytes.Forecast(float64(disk.SizeBytes)), f.inodes.Forecast(float64(disk.Inodes))
	disk.Growth = bytes.Growth
	disk.FullIn, disk.Burst = window.Sooner(bytes, inodes)
}
