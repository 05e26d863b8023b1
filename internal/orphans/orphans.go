// Package orphans finds the temp tables of sessions that have ended.
//
// A session empties its temp schema before its first use of it, so a schema's
// tables are either all a live session's or all orphans. They are orphans when
// no session could have the schema's slot, or when a restart has wiped their
// files. In doubt they are not, and no verdict rests on the clock.
package orphans

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/connect"
	"github.com/pgtempest/pgtempest/internal/roster"
)

// A Schema is a temp schema that has tables.
type Schema struct {
	Name   string
	Slot   int32
	Tables int64
	XIDAge int64 // of the oldest
	// Witness is the table that the schema is judged by.
	Witness uint32
}

// A standby sees the tables of its primary's sessions, but not the sessions.
const schemasSQL = `
	select nspname::text, substr(nspname, length('pg_temp_') + 1)::int4, tables, xid_age, witness
	from pg_namespace n join (
		select relnamespace, count(*) as tables, coalesce(max(age(relfrozenxid)) filter (where relkind = 'r'), 0)::int8 xid_age,
		       coalesce(min(oid) filter (where relkind = 'r'), min(oid)) witness
		from pg_class where relpersistence = 't' and relkind in ('r', 'p') group by 1) c on c.relnamespace = n.oid
	where nspname ~ '^pg_temp_\d{1,9}$' and not pg_is_in_recovery()
	order by 2`

// Find returns the orphaned schemas of the connection's database. It scans pg_class.
func Find(ctx context.Context, conn *connect.Conn) ([]Schema, error) {
	schemas, err := connect.Rows[Schema](ctx, conn, schemasSQL)
	if err != nil || len(schemas) == 0 {
		return nil, err
	}
	return Among(ctx, conn, schemas)
}

// A file that is missing from a tablespace proves nothing: a mount may have come or gone beneath a live session.
const wipedSQL = `
	select c.oid, c.relfilenode from pg_class c, pg_relation_filepath(c.oid) path
	where c.oid = any($1) and c.reltablespace = 0 and path ~ ('_' || c.relfilenode || '$')
	  and (pg_stat_file(path, true)).size is null`

type file struct{ Table, Node uint32 }

// Among returns those of the schemas that are orphaned now. Within a
// transaction, it must be the first to ask about sessions.
func Among(ctx context.Context, conn *connect.Conn, schemas []Schema) ([]Schema, error) {
	self, err := connect.Row[struct {
		Database uint32
		MayStat  bool
	}](ctx, conn, `select oid, has_function_privilege('pg_stat_file(text, bool)', 'execute') from pg_database where datname = current_database()`)
	if err != nil {
		return nil, err
	}
	sessions, err := possibleOwners(ctx, conn)
	if err != nil {
		return nil, err
	}
	witnesses := make([]uint32, len(schemas))
	for i, schema := range schemas {
		witnesses[i] = schema.Witness
	}
	var wiped []file
	if self.MayStat {
		if wiped, err = connect.Rows[file](ctx, conn, wipedSQL, witnesses); err != nil {
			return nil, err
		}
	}
	// Read last: a session that has just ended, or just replaced a file, changed the catalog first.
	standing, err := connect.Rows[file](ctx, conn, `select oid, relfilenode from pg_class where oid = any($1)`, witnesses)
	return slices.DeleteFunc(slices.Clone(schemas), func(schema Schema) bool {
		i := slices.IndexFunc(standing, func(f file) bool { return f.Table == schema.Witness })
		_, verdict := sessions.Holder(self.Database, schema.Slot)
		return i < 0 || verdict != roster.Leftover && !slices.Contains(wiped, standing[i])
	}), err
}

// These never make temp tables. Anybody can take a monitor's name, so it counts only for a role that is trusted anyway.
const bystandersSQL = `
	select pid, backend_start from pg_stat_get_activity(null)
	where backend_start is not null and (pid = pg_backend_pid() or backend_type = 'autovacuum worker'
	   or application_name = any($1) and usesysid in (select oid from pg_roles where rolsuper or rolname = session_user))`

func possibleOwners(ctx context.Context, conn *connect.Conn) (roster.Roster, error) {
	sessions, err := roster.Read(ctx, conn)
	if err != nil {
		return roster.Roster{}, err
	}
	type process struct {
		PID     int32
		Started time.Time
	}
	monitors := []string{connect.ApplicationName + " activity", connect.ApplicationName + " catalog", connect.ApplicationName + " survey"}
	bystanders, err := connect.Rows[process](ctx, conn, bystandersSQL, monitors)
	sessions.Members = slices.DeleteFunc(sessions.Members, func(m roster.Member) bool {
		return slices.ContainsFunc(bystanders, func(p process) bool { return p.PID == m.PID && p.Started.Equal(m.Started) })
	})
	return sessions, err
}
