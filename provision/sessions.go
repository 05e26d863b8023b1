package provision

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
)

// Parts of queries on pg_stat_activity. Anybody can take pgtempest's name, so it counts only for a role that may monitor.
const (
	DescribeSessionSQL = `format('pid %s (%s) in database %s', pid, concat_ws(', ', usename, nullif(application_name, ''), state), datname)`
	// NameSessionSQL leaves out the state, so that it stays the same while a session works.
	NameSessionSQL = `format('pid %s (%s) in database %s', pid, concat_ws(', ', usename, nullif(application_name, '')), datname)`
	IsPgtempestSQL = `coalesce(starts_with(application_name, '` + connect.ApplicationName + ` ')
		and pg_has_role(usesysid, 'pg_monitor', 'member'), false)`
)

// A Client is a session as it was at one moment.
type Client struct {
	PID                   int32
	Started, StateSince   time.Time
	Name, Database, State string
	IdleSeconds           float64
	Statement             string // its last
}

// Clients lists those of the pids that are an application's sessions, by database.
func (db *DB) Clients(ctx context.Context, pids []int32) ([]Client, error) {
	return connect.Rows[Client](ctx, db, `
		select pid, backend_start, coalesce(state_change, backend_start), `+DescribeSessionSQL+`, datname::text, coalesce(state, ''),
		       coalesce(extract(epoch from clock_timestamp() - state_change), 0)::float8, coalesce(query, '')
		from pg_stat_activity where pid = any($1) and backend_type = 'client backend' and datid is not null and not `+IsPgtempestSQL+`
		order by datid, pid`, pids)
}

// OtherBackends lists the server's processes, with their slots as exactly as they can be told.
func (db *DB) OtherBackends(ctx context.Context) (slots.List, error) {
	conn, err := db.Open(ctx)
	if err != nil {
		return slots.List{}, err
	}
	list, err := slots.Read(ctx, conn)
	list.Backends = slices.DeleteFunc(list.Backends, func(b slots.Backend) bool { return uint32(b.PID) == conn.PgConn().PID() })
	if err != nil || slots.ServerKnowsSlots(conn.VersionNum) {
		return list, err
	}
	if server, err := db.Postmaster(ctx); err == nil { // from another host, the ranges must do
		for i, b := range list.Backends {
			if slot, ok := db.slotMemory.Slot(server, b.PID); ok {
				list.Backends[i].MinSlot, list.Backends[i].MaxSlot = slot, slot
			}
		}
	}
	return list, nil
}
