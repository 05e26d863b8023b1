package visit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

var _ = register(schedule.Slow, stateless(readNeglected)).
	publish(func(_ *collect.Assembly, to *pgstat.Database, r pgstat.Reading[[]pgstat.NeglectedTable]) {
		to.Neglected = r
	})

// A smaller table is read so quickly that neither dead rows nor a bad plan matter.
const largeTableBytes, largeTableRows = units.MiB, 10_000

// readNeglected finds temp tables that autovacuum would long have seen to, if it could.
// The files tell which sessions could have one, so it asks the catalog only about those.
func readNeglected(ctx context.Context, v Visit) (found []pgstat.NeglectedTable, err error) {
	inRAM, onDisk, list := collect.RAMSizes.Latest(v.set), collect.DiskSizes.Latest(v.set), collect.Sessions.Latest(v.set)
	if !inRAM.Known() || !onDisk.Known() || !list.Known() {
		return nil, cmp.Or(cmp.Or(onDisk.Missing, inRAM.Missing, list.Missing).Err(), schedule.ErrNoNews)
	}
	owners, unsure := largestHolders(v, list.Value.Owners, inRAM.Value, onDisk.Value)
	var tables []heldTable
	if len(owners) > 0 {
		tables, err = connect.Ask(ctx, v, func(ctx context.Context, conn *connect.Conn) ([]heldTable, error) {
			return listTables(ctx, v.set, conn, owners)
		})
	}
	lately := list.Value.All.At.Add(-10 * time.Minute)
	for _, t := range tables {
		if t.mostlyDead() || t.lacksStatistics() && list.Value.Find(t.pid).WorkedSince(lately) {
			found = append(found, pgstat.NeglectedTable{
				PID: t.pid, Name: t.Name, Bytes: t.Bytes, Rows: t.Rows, DeadRows: t.DeadRows, Scans: t.scans, MostlyDead: t.mostlyDead(),
			})
		}
	}
	if len(found) == 0 && len(tables) > 0 && v.set.Age() < warmUp {
		v.own.Urge(v.Effort) // for the next visit: a session reports its counts a second late, or more
	}
	if err == nil && len(found) == 0 && unsure && !v.Conns.OnHost.Load() {
		err = fmt.Errorf("the owners of some temp tables are unknown, because %w", pgstat.ErrRemote)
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
func largestHolders(v Visit, all files.Owners, counts ...files.Counts) (owners []slots.Backend, unsure bool) {
	if !slices.ContainsFunc(all.Sessions, func(b slots.Backend) bool { return b.Database == v.OID }) {
		return nil, false
	}
	charged := all.Attribute(counts...)
	sizes := map[int32]int64{}
	for i, b := range all.Sessions {
		_, certain := b.Slot()
		size := charged.Holdings[i].InRAM.Bytes + charged.Holdings[i].OnDisk.Bytes
		switch {
		case b.Database != v.OID:
		case !certain:
			unsure = charged.ByDatabase[v.OID].Unknown.Bytes >= largeTableBytes
		case size >= largeTableBytes:
			owners, sizes[b.PID] = append(owners, b), size
		}
	}
	most := 20
	if v.Effort == pgstat.Thorough {
		most = 200
	}
	slices.SortFunc(owners, func(a, b slots.Backend) int { return cmp.Compare(sizes[b.PID], sizes[a.PID]) })
	return owners[:min(len(owners), most)], unsure
}
