package pgstat

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// tablesOutsideSQL tells which slots have a table outside some tablespaces. It goes
// through pg_depend, because no index of pg_class finds the tables of a schema.
const tablesOutsideSQL = `
	select slot from unnest($1::int4[]) slot
	where (select true from pg_depend
	       where refclassid = 'pg_namespace'::regclass and refobjid = to_regnamespace('pg_temp_' || slot) and classid = 'pg_class'::regclass
	         and (select relkind = 'r' and reltablespace <> all($2::oid[]) from pg_class where oid = objid)
	       limit 1)`

// A smallTableReader finds the sessions whose files on disk look like temp
// sequences, but are tables that miss a RAM disk. Only the catalog can tell.
type smallTableReader struct {
	conns     *monitorConns
	server    *source[serverFacts]
	sessions  *source[sessionList]
	ramDisks  *source[[]ramDisk]
	diskSizes *source[files.Counts]

	areTables map[smallFiles]bool
}

// smallFiles are one session's files on disk. The catalog is asked again only when they change.
type smallFiles struct {
	pid, slot int32
	started   int64
	files.Usage
}

func (r *smallTableReader) read(ctx context.Context, meter *pace.Meter) (pids []int32, err error) {
	meter.End() // waiting for a long count is not being stuck
	disks, err := r.ramDisks.Require(ctx)
	if err != nil || len(disks) == 0 {
		return nil, err
	}
	sizes, errSizes := r.diskSizes.Require(ctx)
	list, errList := r.sessions.Require(ctx)
	if err := cmp.Or(errSizes, errList); err != nil {
		return nil, err
	}
	areTables, toAsk := map[smallFiles]bool{}, map[uint32][]smallFiles{}
	backends := list.slots()
	for i, held := range files.Attribute(backends, sizes).Holdings {
		if b := backends[i]; clue.MayBeSequences(held.OnDisk.Files, held.OnDisk.Bytes) {
			small := smallFiles{b.PID, b.MinSlot, b.Started.UnixMicro(), held.OnDisk}
			if answer, asked := r.areTables[small]; asked {
				areTables[small] = answer
			} else {
				toAsk[b.Database] = append(toAsk[b.Database], small)
			}
		}
	}
	r.areTables = areTables
	for database, sessions := range toAsk {
		if err := r.ask(ctx, meter, database, disks, sessions); err != nil {
			return nil, err
		}
	}
	for small, yes := range r.areTables {
		if yes {
			pids = append(pids, small.pid)
		}
	}
	return pids, nil
}

func (r *smallTableReader) ask(ctx context.Context, meter *pace.Meter, database uint32, disks []ramDisk, sessions []smallFiles) error {
	var inRAM []uint32
	for _, disk := range disks {
		if disk.database == 0 || disk.database == database {
			inRAM = append(inRAM, disk.tablespace)
		}
	}
	listed, ok := r.server.Latest().Value.databases[database]
	if len(inRAM) == 0 || !ok {
		return nil
	}
	slots := make([]int32, len(sessions))
	for i, session := range sessions {
		slots[i] = session.slot
	}
	return r.conns.visit(ctx, meter, listed.Name, func(ctx context.Context, conn *connect.Conn) error {
		withTables, err := connect.Values[int32](ctx, conn, tablesOutsideSQL, slots, inRAM)
		if err != nil {
			return err
		}
		for _, session := range sessions {
			// A session in a transaction may have tables that nobody else sees yet.
			if found := slices.Contains(withTables, session.slot); found || !r.inTransaction(session.pid) {
				r.areTables[session] = found
			}
		}
		return nil
	})
}

func (r *smallTableReader) inTransaction(pid int32) bool {
	return slices.ContainsFunc(r.sessions.Latest().Value.sessions, func(b *backend) bool { return b.PID == pid && !b.Transaction.IsZero() })
}
