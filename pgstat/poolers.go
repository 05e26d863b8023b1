package pgstat

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/host/pgbouncer"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A poolerReader looks through all the host's processes, so it does that only while a pool may have to reconnect.
type poolerReader struct {
	layout    *source[files.Layout]
	ramDisks  *source[[]ramDisk]
	diskSizes *source[files.Counts]
}

func (r poolerReader) read(ctx context.Context, meter *pace.Meter) (found pgbouncer.Poolers, _ error) {
	meter.End()                         // waiting for a long count is not being stuck
	disks, _ := r.ramDisks.Require(ctx) // their own sections report a failure
	onDisk, _ := r.diskSizes.Require(ctx)
	if len(disks) == 0 || onDisk.Files() == 0 {
		return nil, schedule.ErrNoNews
	}
	meter.OnThread(func() { found = pgbouncer.Find(r.layout.Latest().Value.Process) })
	return found, nil
}
