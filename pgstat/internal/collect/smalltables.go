package collect

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
)

var _ = register(schedule.Slow, (*smallTableReader).read).
	publish(func(to *Assembly, r pgstat.Reading[[]int32]) { to.SmallTables = r })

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
type smallTableReader struct{ areTables map[smallFiles]bool }

// smallFiles are one session's files on disk. The catalog is asked again only when they change.
type smallFiles struct {
	sessions.Process
	slot int32
	pgstat.Usage
}

func (s *smallTableReader) read(ctx context.Context, r Run) (pids []int32, err error) {
	disks, err := RAMDisks.Require(ctx, r)
	if err != nil || len(disks) == 0 {
		return nil, err
	}
	sizes, errSizes := DiskSizes.Require(ctx, r)
	list, errList := Sessions.Require(ctx, r)
	if err := cmp.Or(errSizes, errList); err != nil {
		return nil, err
	}
	areTables, toAsk := map[smallFiles]bool{}, map[uint32][]smallFiles{}
	for i, held := range list.Owners.Attribute(sizes).Holdings {
		if !pgstat.MayBeSequences(held.OnDisk.Files, held.OnDisk.Bytes) {
			continue
		}
		b := list.Sessions[i]
		small := smallFiles{sessions.ProcessOf(&b.Session), list.Owners.Sessions[i].MinSlot, held.OnDisk}
		if answer, asked := s.areTables[small]; asked {
			areTables[small] = answer
		} else {
			toAsk[b.DatabaseOID] = append(toAsk[b.DatabaseOID], small)
		}
	}
	s.areTables = areTables
	for database, unsure := range toAsk {
		if err := s.ask(ctx, r, database, TablespacesInRAM(disks, database), unsure); err != nil {
			return nil, err
		}
	}
	for small, yes := range s.areTables {
		if yes {
			pids = append(pids, small.PID)
		}
	}
	return pids, nil
}

func (s *smallTableReader) ask(ctx context.Context, r Run, database uint32, inRAM []uint32, unsure []smallFiles) error {
	listed, ok := Server.Latest(r.Set).Value.byOID[database]
	if len(inRAM) == 0 || !ok {
		return nil
	}
	slots := make([]int32, len(unsure))
	for i, small := range unsure {
		slots[i] = small.slot
	}
	return r.QueryIn(ctx, listed.Name, func(ctx context.Context, conn *connect.Conn) error {
		withTables, err := connect.Values[int32](ctx, conn, tablesOutsideSQL, slots, inRAM)
		if err != nil {
			return err
		}
		list := Sessions.Latest(r.Set).Value
		for _, small := range unsure {
			// A session in a transaction may have tables that nobody else sees yet.
			found, b := slices.Contains(withTables, small.slot), list.Find(small.PID)
			if found || b == nil || b.Transaction.IsZero() {
				s.areTables[small] = found
			}
		}
		return nil
	})
}
