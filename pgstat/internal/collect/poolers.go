package collect

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/host/pgbouncer"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

var _ = register(schedule.Rare, stateless(readPoolers)).
	publish(func(to *Assembly, r pgstat.Reading[pgbouncer.Poolers]) { to.Poolers = r })

// readPoolers looks through all the host's processes, so it does that only while a pool may have to reconnect.
func readPoolers(ctx context.Context, r Run) (found pgbouncer.Poolers, _ error) {
	disks, _ := RAMDisks.Require(ctx, r) // their own readings report a failure
	onDisk, _ := DiskSizes.Require(ctx, r)
	if len(disks) == 0 || onDisk.Files() == 0 {
		return nil, schedule.ErrNoNews
	}
	r.OnThread(func() { found = pgbouncer.Find(Layout.Latest(r.Set).Value.Process) })
	return found, nil
}
