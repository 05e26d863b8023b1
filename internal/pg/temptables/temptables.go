// Package temptables tells what a session would lose, and what it would free, if it were ended.
// It takes no lock on the tables.
package temptables

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/internal/text/platform"
)

// LockCapacitySQL is the number of locks that the server sets room aside for.
const LockCapacitySQL = `current_setting('max_locks_per_transaction')::int8 * (
	1 + current_setting('max_connections')::int8 + current_setting('max_prepared_transactions')::int8
	+ current_setting('max_worker_processes')::int8 + current_setting('max_wal_senders')::int8
	+ coalesce(current_setting('autovacuum_worker_slots', true), current_setting('autovacuum_max_workers'))::int8)`

// A Table is a temp table that has storage.
type Table struct {
	OID, Tablespace uint32
	// Bytes is the size of the first file of its rows, or -1 if it has none.
	Bytes int64
}

// Tables are those of one session, or of every session that it cannot be told apart from.
type Tables []Table

// ProvablyEmpty rests on the files: the server extends a table's file before it puts a row on the new page.
// A table whose rows were deleted keeps its pages, and a missing file proves nothing.
func (t Tables) ProvablyEmpty() bool {
	for _, table := range t {
		if table.Bytes != 0 {
			return false
		}
	}
	return true
}

// membersSQL goes through pg_depend, because no index of pg_class finds the tables of a schema.
const membersSQL = `
	select d.classid, d.objid from pg_namespace n,
	     lateral (select classid, objid from pg_depend where refclassid = 'pg_namespace'::regclass and refobjid = n.oid offset 0) d
	where case when nspname ~ '^pg_temp_\d{1,9}$' then substr(nspname, 9)::int4 between $1 and $2 end`

// Of lists the tables that a session may own. It needs a superuser's connection to the session's database.
func Of(ctx context.Context, conn *connect.Conn, session slots.Backend) (Tables, error) {
	return connect.Rows[Table](ctx, conn, `
		select c.oid, c.reltablespace, coalesce((pg_stat_file(pg_relation_filepath(c.oid), true)).size, -1)
		from (`+membersSQL+`) member, lateral (select * from pg_class where oid = member.objid and relkind = 'r' offset 0) c
		where member.classid = 'pg_class'::regclass`, session.MinSlot, session.MaxSlot)
}

// Locks compares what a session needs to end with what the server has.
type Locks struct{ Needed, Capacity int64 }

// LocksToDrop counts a session's temp objects. As it ends, it locks them all in one transaction, and drops none if it cannot.
func LocksToDrop(ctx context.Context, conn *connect.Conn, session slots.Backend) (Locks, error) {
	return connect.Row[Locks](ctx, conn, `
		with recursive objects as (`+membersSQL+`
			union
			select d.* from objects o, lateral (select classid, objid from pg_depend where refclassid = o.classid and refobjid = o.objid offset 0) d)
		select count(*), `+LockCapacitySQL+` from objects`, session.MinSlot, session.MaxSlot)
}

// HiddenByBuild returns a setting with which some 1C builds keep temp tables out of the files or the catalog, or "".
// A session can turn it on for itself, so its value here does not matter.
func HiddenByBuild(ctx context.Context, conn *connect.Conn) (string, error) {
	var names []string
	for _, hider := range platform.Hiders() {
		names = append(names, hider.Setting)
	}
	return connect.Value[string](ctx, conn, `
		select coalesce(min(name), '') from unnest($1::text[]) name where current_setting(name, true) is not null`, names)
}
