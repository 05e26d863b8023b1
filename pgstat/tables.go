package pgstat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// A TempTable is one of a session's temp tables. Those of a transaction that is still open cannot be seen.
type TempTable struct {
	Name string
	// Bytes includes its indexes and TOAST. SizeKnown is false if the files cannot be read.
	Bytes     int64
	SizeKnown bool
	// InRAM is where the table itself lies, if PlaceKnown.
	InRAM, PlaceKnown bool
	// Rows and DeadRows are the statistics system's estimates, which a session reports some seconds late.
	Rows, DeadRows int64
	// XIDAge is in transactions, since it was made, truncated or frozen.
	XIDAge int64
}

// tempTablesSQL takes no lock on the tables, as pg_relation_size would. It goes through
// pg_depend, because no index of pg_class finds the tables of a schema. A table's own file comes first.
const tempTablesSQL = `
	select slot, c.relname::text, c.reltablespace,
	       array(select pg_relation_filepath(part)
	             from unnest(array[c.oid, c.reltoastrelid] || array(select indexrelid from pg_index where indrelid in (c.oid, c.reltoastrelid))) part
	             where pg_relation_filepath(part) is not null),
	       pg_stat_get_live_tuples(c.oid), pg_stat_get_dead_tuples(c.oid), age(c.relfrozenxid)::int8,
	       pg_stat_get_numscans(c.oid) + (select coalesce(sum(pg_stat_get_numscans(indexrelid) - 1), 0)::int8 from pg_index where indrelid = c.oid),
	       pg_stat_get_last_analyze_time(c.oid) is not null,
	       c.reltuples::int8, c.relpages * current_setting('block_size')::int8, pg_stat_get_tuples_inserted(c.oid) - pg_stat_get_tuples_deleted(c.oid)
	from unnest($1::int4[]) slot,
	     lateral (select objid from pg_depend
	              where refclassid = 'pg_namespace'::regclass and refobjid = to_regnamespace('pg_temp_' || slot) and classid = 'pg_class'::regclass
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
	if once := r.Rows - r.CountedRows; r.CountedRows > 0 && (once == r.NetInserts || once == r.CountedRows && heapBytes == r.CountedBytes) {
		return once
	}
	return r.Rows
}

// A heldTable is a temp table with what only the findings need.
type heldTable struct {
	TempTable
	pid       int32
	heapBytes int64
	scans     int64
	analyzed  bool
}

// listTables returns the tables of sessions of one database, whose slots must be certain.
func (s *clusterSources) listTables(ctx context.Context, conn *connect.Conn, owners []slots.Backend) ([]heldTable, error) {
	bySlot := index(owners, func(b slots.Backend) int32 { return b.MinSlot })
	rows, err := connect.Rows[tableRow](ctx, conn, tempTablesSQL, slices.Collect(maps.Keys(bySlot)))
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, row := range rows {
		paths = append(paths, row.Paths...)
	}
	measured, sizesKnown, err := s.layout.Latest().Value.MeasureRelations(ctx, conn, paths)
	if err != nil {
		return nil, err
	}
	disks := s.ramDisks.Latest()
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
		table := heldTable{TempTable{Name: row.Name, SizeKnown: sizesKnown, PlaceKnown: disks.Known(), XIDAge: row.XIDAge}, owner.PID, heap.Bytes, row.Scans, row.Analyzed}
		if heap.Bytes > 0 || heap.Modified.IsZero() { // the statistics miss ON COMMIT DELETE ROWS
			table.Rows, table.DeadRows = row.liveRows(heap.Bytes), row.DeadRows
		}
		for _, path := range row.Paths {
			table.Bytes += measured[path].Bytes
		}
		table.InRAM = slices.ContainsFunc(disks.Value, func(d ramDisk) bool {
			return d.tablespace == row.Tablespace && (d.database == 0 || d.database == owner.Database)
		})
		tables = append(tables, table)
	}
	slices.SortFunc(tables, func(a, b heldTable) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name)) })
	return tables, nil
}

var errEnded = errors.New("the session has ended")

// TempTables lists a session's temp tables, the largest first. It takes no lock on them, so it never waits for the session.
func (m *Monitor) TempTables(ctx context.Context, session Session) ([]TempTable, error) {
	list, err := m.sources.sessions.Require(ctx)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(list.sessions, func(b *backend) bool { return b.process() == session.process() })
	if i < 0 {
		return nil, errEnded
	}
	owner := list.all.Backends[list.indexes[i]]
	if _, certain := owner.Slot(); !certain {
		return nil, errors.New("before PostgreSQL 16, only the server's host can tell which temp schema an idle session has: run pgtempest there, with sudo")
	}
	var tables []TempTable
	err = m.conns.visit(ctx, &pace.Meter{}, session.Database, func(ctx context.Context, conn *connect.Conn) error {
		held, err := m.sources.listTables(ctx, conn, []slots.Backend{owner})
		for _, table := range held {
			tables = append(tables, table.TempTable)
		}
		return err
	})
	return tables, err
}

// TakeSession is [Take] for one session: the snapshot's Sessions hold only that one.
func TakeSession(ctx context.Context, config Config, watch time.Duration, pid int32) (s Snapshot, tables Section[[]TempTable], err error) {
	err = take(ctx, config, watch, func(m *Monitor) error {
		s = m.snapshot()
		i := slices.IndexFunc(s.Sessions.Value, func(s Session) bool { return s.PID == pid })
		switch {
		case s.Sessions.Problem != "":
			return errors.New(s.Sessions.Problem)
		case i < 0:
			return fmt.Errorf("no session has pid %d: pgtempest status --json lists them all", pid)
		}
		s.Sessions.Value = s.Sessions.Value[i : i+1]
		if tables.Value, err = m.TempTables(ctx, s.Sessions.Value[0]); err != nil {
			tables.fail(err)
		} else {
			tables.At = time.Now()
		}
		return nil
	})
	return s, tables, err
}
