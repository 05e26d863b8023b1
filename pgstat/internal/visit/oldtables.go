package visit

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/orphans"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// These are the temp tables that hold back their database's frozen xid.
var _ = register(schedule.Slow, stateless(readOldTables)).
	publish(func(a *collect.Assembly, to *pgstat.Database, r pgstat.Reading[[]oldSchema]) {
		to.OldTables = pgstat.Derive(r, withOwners(r.Value, a.List.Owners))
	})

const oldTablesSQL = `
	select distinct on (nspname) nspname::text, $1::oid, substr(nspname, length('pg_temp_') + 1)::int4, count(*) over (partition by nspname),
	       oid, relname::text, xid_age, multixact_age, statement_timestamp()
	from (select nspname, c.oid, c.relname,
	             greatest(age(c.relfrozenxid), age(toast.relfrozenxid))::int8 xid_age,
	             greatest(mxid_age(c.relminmxid), mxid_age(toast.relminmxid))::int8 multixact_age
	      from pg_class c join pg_namespace n on n.oid = c.relnamespace left join pg_class toast on toast.oid = c.reltoastrelid
	      where c.relpersistence = 't' and c.relkind = 'r' and nspname ~ '^pg_temp_\d{1,9}$') temp
	where xid_age >= ` + collect.OldXIDAgeSQL + ` or multixact_age >= ` + collect.OldMultiXactAgeSQL + `
	order by nspname, greatest(xid_age, multixact_age) desc, temp.oid`

// An oldSchema is a temp schema with old tables, and the oldest of them.
type oldSchema struct {
	Name string
	files.Slot
	Tables               int64
	Oldest               uint32
	OldestName           string
	XIDAge, MultiXactAge int64
	Seen                 time.Time
}

// readOldTables scans pg_class only if the database's own age gives a reason.
func readOldTables(ctx context.Context, v Visit) ([]oldSchema, error) {
	old, err := collect.OldDatabases.Require(ctx, v.Run)
	if err != nil || !slices.Contains(old, v.OID) {
		return nil, err
	}
	schemas, err := connect.Rows[oldSchema](ctx, v, oldTablesSQL, v.OID)
	if err != nil || len(schemas) == 0 {
		return nil, err
	}
	var suspects []orphans.Schema
	for _, schema := range schemas {
		suspects = append(suspects, orphans.Schema{Slot: schema.Number, Witness: schema.Oldest})
	}
	orphaned, err := connect.Ask(ctx, v, func(ctx context.Context, conn *connect.Conn) ([]orphans.Schema, error) {
		return orphans.Among(ctx, conn, suspects)
	})
	return slices.DeleteFunc(schemas, func(s oldSchema) bool {
		return slices.ContainsFunc(orphaned, func(o orphans.Schema) bool { return o.Slot == s.Number })
	}), err
}

// withOwners goes by the latest list, in which more slots may be certain than at the scan, and some owners may have gone.
func withOwners(schemas []oldSchema, owners files.Owners) (tables []pgstat.OldTable) {
	for _, s := range schemas {
		table := pgstat.OldTable{Schema: s.Name, Name: s.OldestName, Tables: s.Tables, XIDAge: s.XIDAge, MultiXactAge: s.MultiXactAge}
		possible := owners.Suspects(s.Slot)
		if i, known := owners.Of(s.Slot); known {
			possible, table.SlotKnown = []int{i}, true
		}
		for _, i := range possible {
			if b := owners.Sessions[i]; b.Started.Before(s.Seen) {
				table.Owners = append(table.Owners, b.PID)
			}
		}
		if len(table.Owners) > 0 {
			tables = append(tables, table)
		}
	}
	return tables
}
