// Package orphans finds the temp tables of sessions that have ended.
//
// A session empties its temp schema before its first use of it, so a schema's
// tables are either all a live session's or all orphans. They are orphans when
// no session could have the schema's slot, or when they are older than the
// server's last restart. In doubt they are not. No verdict rests on the clock, or
// on a missing file: some builds give a small temp table none.
package orphans

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
)

// A Schema is a temp schema that has tables.
type Schema struct {
	Name   string
	Slot   int32
	Tables int64
	XIDAge int64 // of the oldest
	// Witness is the oid of the table that the schema is judged by.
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

// Find returns the orphaned schemas of the connection's database. It scans pg_class. For clients, see [Among].
func Find(ctx context.Context, conn *connect.Conn, clients ...slots.Backend) ([]Schema, error) {
	schemas, err := connect.Rows[Schema](ctx, conn, schemasSQL)
	if err != nil || len(schemas) == 0 {
		return nil, err
	}
	return Among(ctx, conn, schemas, clients...)
}

// Among returns those of the schemas that are orphaned now. Within a
// transaction, it must be the first to ask about sessions.
//
// The caller may name clients that it has just seen. If they have all the
// schemas' slots, the server is spared a list of its sessions and of its locks.
func Among(ctx context.Context, conn *connect.Conn, schemas []Schema, clients ...slots.Backend) ([]Schema, error) {
	self, err := connect.Row[struct {
		Database       uint32
		MayReadControl bool
	}](ctx, conn, `select oid, has_function_privilege('pg_control_checkpoint()', 'execute')
		from pg_database where datname = current_database()`)
	if err != nil {
		return nil, err
	}
	sessions := slots.List{Backends: clients}
	verdictOn := func(schema Schema) slots.Verdict {
		_, verdict := sessions.Holder(self.Database, schema.Slot)
		return verdict
	}
	if slices.ContainsFunc(schemas, func(schema Schema) bool { return verdictOn(schema) != slots.Owned }) {
		if sessions, err = possibleOwners(ctx, conn); err != nil {
			return nil, err
		}
	}
	witnesses := make([]uint32, len(schemas))
	for i, schema := range schemas {
		witnesses[i] = schema.Witness
	}
	var beforeRestart []uint32
	if self.MayReadControl {
		if beforeRestart, err = connect.Values[uint32](ctx, conn, beforeRestartSQL, witnesses); err != nil {
			return nil, err
		}
	}
	proved := slices.DeleteFunc(slices.Clone(schemas), func(schema Schema) bool {
		return verdictOn(schema) != slots.Leftover && !slices.Contains(beforeRestart, schema.Witness)
	})
	if len(proved) == 0 {
		return nil, nil
	}
	// Read last: a session that has just ended dropped its tables first.
	standing, err := connect.Values[uint32](ctx, conn, `select oid from pg_class where oid = any($1)`, witnesses)
	return slices.DeleteFunc(proved, func(schema Schema) bool { return !slices.Contains(standing, schema.Witness) }), err
}

// No session outlives the checkpoint of a shutdown or of the end of recovery. Until the next one replaces
// it, it tells which transactions came before. Such a checkpoint is its own redo point and names no
// running transaction; with wal_level = minimal, an ordinary one can look the same before version 17.
const beforeRestartSQL = `
	select c.oid from pg_class c, pg_control_checkpoint() restart
	where c.oid = any($1) and age(c.xmin) > age(split_part(next_xid, ':', 2)::xid)
	  and checkpoint_lsn = redo_lsn and oldest_active_xid = '0'
	  and (current_setting('wal_level') <> 'minimal' or current_setting('server_version_num')::int4 >= 170000)`

// These never make temp tables. Anybody can take a monitor's name, so it counts only for a role that is trusted anyway.
const bystandersSQL = `
	select pid, backend_start from pg_stat_get_activity(null)
	where backend_start is not null and case when pid = pg_backend_pid() then pg_my_temp_schema() = 0 -- a pooler may have lent it
	   else backend_type = 'autovacuum worker'
	     or application_name = any($1) and usesysid in (select oid from pg_roles where rolsuper or rolname = session_user) end`

func possibleOwners(ctx context.Context, conn *connect.Conn) (slots.List, error) {
	sessions, err := slots.Read(ctx, conn)
	if err != nil {
		return slots.List{}, err
	}
	type process struct {
		PID     int32
		Started time.Time
	}
	monitors := []string{connect.ApplicationName + " activity", connect.ApplicationName + " catalog", connect.ApplicationName + " survey"}
	bystanders, err := connect.Rows[process](ctx, conn, bystandersSQL, monitors)
	sessions.Backends = slices.DeleteFunc(sessions.Backends, func(m slots.Backend) bool {
		return slices.ContainsFunc(bystanders, func(p process) bool { return p.PID == m.PID && p.Started.Equal(m.Started) })
	})
	return sessions, err
}
