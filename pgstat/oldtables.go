package pgstat

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/orphans"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

const (
	// From these ages autovacuum would freeze any other table. The cap keeps a high setting from delaying the warning.
	oldXIDAgeSQL       = `least(current_setting('autovacuum_freeze_max_age')::int4, 500000000)`
	oldMultiXactAgeSQL = `least(current_setting('autovacuum_multixact_freeze_max_age')::int4, 500000000)`

	// databaseIsOldSQL is for a row of pg_database. No table is older than its database.
	databaseIsOldSQL = `(not pg_is_in_recovery() and
		(age(datfrozenxid) >= ` + oldXIDAgeSQL + ` or mxid_age(datminmxid) >= ` + oldMultiXactAgeSQL + `))`

	oldTablesSQL = `
		select distinct on (nspname) nspname::text, substr(nspname, length('pg_temp_') + 1)::int4, count(*) over (partition by nspname),
		       oid, relname::text, xid_age, multixact_age, statement_timestamp()
		from (select nspname, c.oid, c.relname,
		             greatest(age(c.relfrozenxid), age(toast.relfrozenxid))::int8 xid_age,
		             greatest(mxid_age(c.relminmxid), mxid_age(toast.relminmxid))::int8 multixact_age
		      from pg_class c join pg_namespace n on n.oid = c.relnamespace left join pg_class toast on toast.oid = c.reltoastrelid
		      where c.relpersistence = 't' and c.relkind = 'r' and nspname ~ '^pg_temp_\d{1,9}$') temp
		where xid_age >= ` + oldXIDAgeSQL + ` or multixact_age >= ` + oldMultiXactAgeSQL + `
		order by nspname, greatest(xid_age, multixact_age) desc, oid`
)

// An oldSchema is a temp schema with old tables, and the oldest of them.
type oldSchema struct {
	Name                 string
	Slot                 int32
	Tables               int64
	Oldest               uint32
	OldestName           string
	XIDAge, MultiXactAge int64
	Seen                 time.Time
}

type oldSchemas struct {
	database uint32
	schemas  []oldSchema
}

// An oldTableReader finds temp tables that hold back their database's frozen xid.
// It scans pg_class only if the database's own age gives a reason.
type oldTableReader struct {
	conns  *monitorConns
	server *source[serverFacts]
}

func (r oldTableReader) read(ctx context.Context, meter *pace.Meter) (found oldSchemas, err error) {
	facts, err := r.server.Require(ctx)
	if err != nil || !facts.mayBeOld(r.conns.database) {
		return found, err
	}
	err = r.conns.inDatabaseSlowly(ctx, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		if found.database, err = connect.Value[uint32](ctx, conn, `select oid from pg_database where datname = current_database()`); err != nil {
			return err
		}
		if found.schemas, err = connect.Rows[oldSchema](ctx, conn, oldTablesSQL); err != nil || len(found.schemas) == 0 {
			return err
		}
		var suspects []orphans.Schema
		for _, schema := range found.schemas {
			suspects = append(suspects, orphans.Schema{Slot: schema.Slot, Witness: schema.Oldest})
		}
		orphaned, err := orphans.Among(ctx, conn, suspects)
		found.schemas = slices.DeleteFunc(found.schemas, func(s oldSchema) bool {
			return slices.ContainsFunc(orphaned, func(o orphans.Schema) bool { return o.Slot == s.Slot })
		})
		return err
	})
	return found, err
}

// mayBeOld answers for all databases if it does not know the name, which may be a pooler's own.
func (f serverFacts) mayBeOld(name string) (old bool) {
	for _, d := range f.databases {
		if d.Name == name {
			return d.Old
		}
		old = old || d.Old
	}
	return old
}

// withOwners goes by the latest list, in which more slots may be certain than at the scan, and some owners may have gone.
func (o oldSchemas) withOwners(list sessionList) []clue.OldTable {
	var tables []clue.OldTable
	for _, s := range o.schemas {
		table := clue.OldTable{Schema: s.Name, Name: s.OldestName, Tables: s.Tables, XIDAge: s.XIDAge, MultiXactAge: s.MultiXactAge}
		for _, b := range list.slots() {
			if b.MayHold(o.database, s.Slot) && b.Started.Before(s.Seen) {
				table.Owners = append(table.Owners, b.PID)
				_, table.SlotKnown = b.Slot()
			}
		}
		if len(table.Owners) > 0 {
			tables = append(tables, table)
		}
	}
	return tables
}
