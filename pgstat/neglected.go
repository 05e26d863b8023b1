package pgstat

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// A smaller table is read so quickly that neither dead rows nor a bad plan matter.
const largeTableBytes, largeTableRows = units.MiB, 10_000

// A neglectReader finds temp tables that autovacuum would long have seen to, if it could.
// The files tell which sessions could have one, so it asks the catalog only about those.
type neglectReader struct {
	conns    *monitorConns
	sources  *clusterSources
	thorough bool
}

func (r neglectReader) read(ctx context.Context, meter *pace.Meter) (found []clue.NeglectedTable, err error) {
	meter.End() // waiting for a long count is not being stuck
	inRAM, errRAM := r.sources.ramSizes.Require(ctx)
	onDisk, errDisk := r.sources.diskSizes.Require(ctx)
	list, errList := r.sources.sessions.Require(ctx)
	if err := cmp.Or(errDisk, errRAM, errList); err != nil {
		return nil, err
	}
	owners, unsure := r.largestHolders(list, inRAM, onDisk)
	if len(owners) > 0 {
		byPID := index(list.sessions, func(b *backend) int32 { return b.PID })
		err = r.conns.inDatabaseSlowly(ctx, meter, func(ctx context.Context, conn *connect.Conn) error {
			tables, err := r.sources.listTables(ctx, conn, owners)
			for _, t := range tables {
				const lately = 10 * time.Minute
				if dead := t.mostlyDead(); dead || t.lacksStatistics() && byPID[t.pid].workedSince(list.all.At.Add(-lately)) {
					found = append(found, clue.NeglectedTable{
						PID: t.pid, Name: t.Name, Bytes: t.Bytes, Rows: t.Rows, DeadRows: t.DeadRows, Scans: t.scans, MostlyDead: dead,
					})
				}
			}
			return err
		})
	}
	if err == nil && len(found) == 0 && unsure {
		err = errors.New("the owners of some temp tables are unknown, because " + clue.Remote)
	}
	return found, err
}

func (t heldTable) mostlyDead() bool {
	return t.heapBytes >= largeTableBytes && t.DeadRows >= largeTableRows && t.DeadRows >= 9*t.Rows
}

// lacksStatistics leaves out a table that is only filled and then read once, as a staging table is.
func (t heldTable) lacksStatistics() bool {
	return t.heapBytes >= largeTableBytes && t.Rows >= largeTableRows && !t.analyzed && t.scans >= 2
}

// largestHolders also reports whether a large table may belong to a session that it cannot name.
func (r neglectReader) largestHolders(list sessionList, counts ...files.Counts) (owners []slots.Backend, unsure bool) {
	backends := list.slots()
	charged := files.Attribute(backends, counts...)
	sizes := map[int32]int64{}
	for i, held := range charged.Holdings {
		if list.sessions[i].Database != r.conns.database {
			continue
		}
		_, certain := backends[i].Slot()
		unsure = unsure || !certain && charged.Unknown.Bytes >= largeTableBytes && !isLocal(r.sources.server.Latest())
		if size := held.InRAM.Bytes + held.OnDisk.Bytes; size >= largeTableBytes && certain {
			owners, sizes[backends[i].PID] = append(owners, backends[i]), size
		}
	}
	most := 20
	if r.thorough {
		most = 200
	}
	slices.SortFunc(owners, func(a, b slots.Backend) int { return cmp.Compare(sizes[b.PID], sizes[a.PID]) })
	return owners[:min(len(owners), most)], unsure
}
