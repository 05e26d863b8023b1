package connect

import (
	"context"
	"fmt"
)

// A NoSlotError means that a connection of ours would take the last free slot. With no name, the limit is the server's.
type NoSlotError struct{ Database, Role string }

func (e *NoSlotError) Error() string {
	limit := "the server is at max_connections"
	switch {
	case e.Database != "":
		limit = fmt.Sprintf("database %q is at its CONNECTION LIMIT", e.Database)
	case e.Role != "":
		limit = fmt.Sprintf("role %q is at its CONNECTION LIMIT", e.Role)
	}
	return limit + " or nearly so, and pgtempest leaves the last slot free"
}

// room is how many more connections would be let in. A limit that does not apply is very large.
type room struct {
	Server, Reserved, Database, Role int
	Superuser                        bool
	// Command is set if a session may be waiting for one of our databases to be empty. A role that
	// sees no statements suspects every session that is running one, and that has the right to.
	Command bool
}

// roomSQL avoids pg_stat_activity, which copies every statement. Background workers have no client, and they and
// the WAL senders have slots of their own. DROP DATABASE and its kind wait for the other sessions with no wait event.
// Asking for a wait event searches all processes under a lock, so that is not done for idle ones.
const roomSQL = `
	with sessions as materialized (
		select id, pg_stat_get_backend_dbid(id) as db, pg_stat_get_backend_userid(id) as role
		from pg_stat_get_backend_idset() id
		where pg_stat_get_backend_dbid(id) <> 0 and pg_stat_get_backend_userid(id) <> 0
		  and (pg_stat_get_backend_client_port(id) is not null or not (select pg_has_role('pg_read_all_stats', 'usage')))
		  and pg_stat_get_backend_pid(id) not in (select pid from pg_stat_get_wal_senders()))
	select current_setting('max_connections')::int - count(*),
	       current_setting('superuser_reserved_connections')::int + coalesce(current_setting('reserved_connections', true)::int, 0),
	       coalesce((select datconnlimit from pg_database where namesend(datname) = $1 and datconnlimit > 0), 1000000)
	           - count(*) filter (where db = (select oid from pg_database where namesend(datname) = $1)),
	       coalesce((select rolconnlimit from pg_roles where rolname = session_user and rolconnlimit > 0 and not rolsuper), 1000000)
	           - count(*) filter (where role = (select oid from pg_roles where rolname = session_user)),
	       current_setting('is_superuser')::bool,
	       case when pg_has_role('pg_read_all_stats', 'usage') and current_setting('track_activities')::bool
	       then count(*) filter (where case
	           when pg_stat_get_backend_xact_start(id) < now() - interval '0.3 s' and pg_stat_get_backend_wait_event(id) is null
	           then encode(textsend(pg_stat_get_backend_activity(id)), 'escape') ~* '(create|drop|alter)\s+database' end) > 0
	       else exists (select from pg_stat_get_activity(null), pg_database
	           where namesend(datname) = any($2::bytea[]) and backend_xmin is not null and pid <> pg_backend_pid()
	             and (datistemplate or pg_has_role(usesysid, datdba, 'member'))) end
	from sessions`

// roomIn sends names as bytes, since they need not be valid in this database's encoding.
func roomIn(ctx context.Context, conn *Conn, database string, ours ...[]byte) (room, error) {
	return Row[room](ctx, conn, roomSQL, []byte(database), ours)
}

// after returns an error if, with that many more connections of ours, nobody else could log in.
func (r room) after(more int, database, role string) error {
	switch {
	case r.Server <= more:
		return &NoSlotError{}
	case r.Database <= more:
		return &NoSlotError{Database: database}
	case r.Role <= more:
		return &NoSlotError{Role: role}
	}
	return nil
}

// forVisit also leaves the application the last slot that is not reserved. If it has none, a superuser may take a reserved one.
func (r room) forVisit(more int, database, role string) error {
	if ordinary := r.Server - r.Reserved; ordinary <= more && (ordinary > 0 || !r.Superuser) {
		return &NoSlotError{}
	}
	return r.after(more, database, role)
}

// sharedCatalogLocked needs no shared catalog itself.
func sharedCatalogLocked(ctx context.Context, conn *Conn) bool {
	const lockedSQL = `
		select exists (select from pg_lock_status() where locktype = 'relation' and database = 0 and mode = 'AccessExclusiveLock')`
	locked, _ := Value[bool](ctx, conn, lockedSQL) // it fails if the lock is in this database
	return locked
}
