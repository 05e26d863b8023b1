package pgstat

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

type ramDisk struct {
	RAMDisk
	tablespace uint32
	database   uint32 // zero unless the tmpfs is one database's directory
}

type ramDiskReader struct {
	server *source[serverFacts]
	layout *source[files.Layout]
	fills  map[string]*fill
}

// A fill is how full a RAM disk has been lately.
type fill struct{ bytes, inodes window.Series }

func (r *ramDiskReader) read(ctx context.Context, _ *pace.Meter) ([]ramDisk, error) {
	layout, err := r.layout.Require(ctx)
	if err = cmp.Or(err, layout.Unreachable); err != nil {
		return nil, err
	}
	facts := r.server.Latest().Value
	fills := map[string]*fill{}
	var measured []ramDisk
	for _, mount := range layout.Tmpfses() {
		stat, err := safedir.StatTmpfs(layout.Process.Path(mount.Path))
		if err != nil {
			if !layout.Process.Running() {
				return nil, errors.New("the server has stopped")
			}
			continue // unmounted since the layout was read
		}
		disk := ramDisk{RAMDisk{
			Path: mount.Path, Tablespace: facts.tablespaces[mount.Tablespace].Name, Database: facts.databases[mount.Database].Name,
			SizeBytes: stat.Size, UsedBytes: stat.Used.Size, Inodes: stat.Inodes, InodesUsed: stat.Used.Inodes,
		}, mount.Tablespace, mount.Database}
		fills[disk.Path] = cmp.Or(r.fills[disk.Path], &fill{})
		fills[disk.Path].forecast(&disk.RAMDisk, time.Now())
		measured = append(measured, disk)
	}
	r.fills = fills
	return measured, nil
}

func (f *fill) forecast(disk *RAMDisk, now time.Time) {
	const span = 20 * time.Second
	f.bytes.Add(now, float64(disk.UsedBytes), span)
	f.inodes.Add(now, float64(disk.InodesUsed), span)
	bytes, inodes := f.bytes.Forecast(float64(disk.SizeBytes)), f.inodes.Forecast(float64(disk.Inodes))
	disk.Growth = Rate(bytes.Growth)
	disk.FullIn, disk.Burst = window.Sooner(bytes, inodes)
}
