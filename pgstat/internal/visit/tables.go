package visit

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
)

// tempTablesSQL takes no lock on the tables, as pg_relation_size would. It goes through
// pg_depend, because no index of pg_class finds the tables of a schema. A table's own file comes first.
const tempTablesSQL = `
	select slot, c.relname::text, c.reltablespace,
	       array(select pg_relation_filepath(part)
	             from unnest(array[c.oid, c.reltoastrelid]
	                         || array(select indexrelid from pg_index where indrelid in (c.oid, c.reltoastrelid))) part
	             where pg_relation_filepath(part) is not null),
	       pg_stat_get_live_tuples(c.oid), pg_stat_get_dead_tuples(c.oid), age(c.relfrozenxid)::int8,
	       pg_stat_get_numscans(c.oid)
	       + (select coalesce(sum(pg_stat_get_numscans(indexrelid) - 1), 0)::int8 from pg_index where indrelid = c.oid),
	       pg_stat_get_last_analyze_time(c.oid) is not null,
	       c.reltuples::int8, c.relpages * current_setting('block_size')::int8,
	       pg_stat_get_tuples_inserted(c.oid) - pg_stat_get_tuples_deleted(c.oid)
	from unnest($1::int4[]) slot,
	     lateral (select objid from pg_depend
	              where refclassid = 'pg_namespace'::regclass and refobjid = to_regnamespace('pg_temp_' || slot)
	                and classid = 'pg_class'::regclass
	              offset 0) member,
	     lateral (select * from pg_class where oid = member.objid and relkind = 'r' offset 0) c`

type tableRow struct {
	Slot                   int32
	Name                   string
	Tablespace             uint32
	Paths                  []string
	Rows, DeadRows, XIDAge int64
	Scans                  int64 // without the one that builds each index
	Analyzed               bool
	// CountedRows and CountedBytes are from the last ANALYZE or VACUUM, and NetInserts since the table was made.
	CountedRows, CountedBytes, NetInserts int64
}

// liveRows corrects the statistics for a table that was analyzed right after it was filled, as
// temp tables are. ANALYZE then counts the rows, and the session reports the same inserts afterwards.
func (r tableRow) liveRows(heapBytes int64) int64 {
	once := r.Rows - r.CountedRows
	if r.CountedRows > 0 && (once == r.NetInserts || once == r.CountedRows && heapBytes == r.CountedBytes) {
		return once
	}
	return r.Rows
}

// A heldTable is a temp table with what only the findings need.
type heldTable struct {
	pgstat.TempTable
	pid       int32
	heapBytes int64
	scans     int64
	analyzed  bool
}

// listTables returns the tables of sessions of one database, whose slots must be certain.
func listTables(ctx context.Context, set *collect.Set, conn *connect.Conn, owners []slots.Backend) ([]heldTable, error) {
	bySlot := collect.Index(owners, func(b slots.Backend) int32 { return b.MinSlot })
	rows, err := connect.Rows[tableRow](ctx, conn, tempTablesSQL, slices.Collect(maps.Keys(bySlot)))
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, row := range rows {
		paths = append(paths, row.Paths...)
	}
	measured, sizesKnown, err := collect.Layout.Latest(set).Value.MeasureRelations(ctx, conn, paths)
	if err != nil {
		return nil, err
	}
	disks := collect.RAMDisks.Latest(set)
	var tables []heldTable
	for _, row := range rows {
		owner := bySlot[row.Slot]
		if len(row.Paths) == 0 {
			continue // it has just been dropped
		}
		heap := measured[row.Paths[0]]
		if !heap.Modified.IsZero() && !owner.CouldHaveWritten(heap.Modified) {
			continue // an earlier session left it
		}
		table := heldTable{pid: owner.PID, heapBytes: heap.Bytes, scans: row.Scans, analyzed: row.Analyzed}
		table.TempTable = pgstat.TempTable{Name: row.Name, SizeKnown: sizesKnown, PlaceKnown: disks.Known(), XIDAge: row.XIDAge}
		if heap.Bytes > 0 || heap.Modified.IsZero() { // the statistics miss ON COMMIT DELETE ROWS
			table.Rows, table.DeadRows = row.liveRows(heap.Bytes), row.DeadRows
		}
		for _, path := range row.Paths {
			table.Bytes += measured[path].Bytes
		}
		table.InRAM = slices.Contains(collect.TablespacesInRAM(disks.Value, owner.Database), row.Tablespace)
		tables = append(tables, table)
	}
	slices.SortFunc(tables, func(a, b heldTable) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name)) })
	return tables, nil
}

// ErrEnded means that a session is no longer there.
var ErrEnded = errors.New("the session has ended")

// TempTables lists a session's temp tables, the largest first. It takes no lock on them, so it never waits for the session.
func (v *Visitor) TempTables(ctx context.Context, session pgstat.Session) (tables []pgstat.TempTable, _ error) {
	r := collect.Run{Set: v.set, Meter: &schedule.Meter{}}
	list, err := collect.Sessions.Require(ctx, r)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(list.Sessions,
		func(b *sessions.Backend) bool { return sessions.ProcessOf(&b.Session) == sessions.ProcessOf(&session) })
	if i < 0 {
		return nil, ErrEnded
	}
	if _, certain := list.Owners.Sessions[i].Slot(); !certain {
		return nil, errors.New("before PostgreSQL 16, only the server's host can tell which temp schema an idle session has: " +
			"run pgtempest there, with sudo")
	}
	err = r.QueryIn(ctx, session.Database, func(ctx context.Context, conn *connect.Conn) error {
		held, err := listTables(ctx, v.set, conn, list.Owners.Sessions[i:i+1])
		for _, table := range held {
			tables = append(tables, table.TempTable)
		}
		return err
	})
	return tables, err
}
