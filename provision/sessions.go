package provision

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
)

// A client is a session as it was at one moment.
type client struct {
	PID                   int32
	Started, StateSince   time.Time
	Name, Database, State string
	IdleSeconds           float64
}

// clients lists those of the pids that are an application's sessions, by database.
func clients(ctx context.Context, db *lazyConn, pids []int32) ([]client, error) {
	return rows[client](ctx, db, anyDatabase, `
		select pid, backend_start, coalesce(state_change, backend_start), `+describeSession+`, datname::text, coalesce(state, ''),
		       coalesce(extract(epoch from clock_timestamp() - state_change), 0)::float8
		from pg_stat_activity where pid = any($1) and backend_type = 'client backend' and datid is not null and not `+isPgtempest+`
		order by datid, pid`, pids)
}

// otherBackends lists the server's processes, with their slots as exactly as they can be told.
func otherBackends(ctx context.Context, db *lazyConn) (slots.List, error) {
	conn, err := db.to(ctx, anyDatabase)
	if err != nil {
		return slots.List{}, err
	}
	list, err := slots.Read(ctx, conn)
	list.Backends = slices.DeleteFunc(list.Backends, func(b slots.Backend) bool { return uint32(b.PID) == conn.PgConn().PID() })
	if err != nil || slots.ServerKnowsSlots(conn.VersionNum) {
		return list, err
	}
	if server, err := db.server(ctx); err == nil { // from another host, the ranges must do
		for i, b := range list.Backends {
			if slot, ok := db.slotMemory.Slot(server, b.PID); ok {
				list.Backends[i].MinSlot, list.Backends[i].MaxSlot = slot, slot
			}
		}
	}
	return list, nil
}

// backendOf finds the process that has a pid and began at a time.
func backendOf(list slots.List, pid int32, started time.Time) *slots.Backend {
	return find(list.Backends, func(b slots.Backend) bool { return b.PID == pid && b.Started.Equal(started) })
}

func advisoryLockHolders(ctx context.Context, conn *connect.Conn) ([]int32, error) {
	return connect.Values[int32](ctx, conn, `select distinct pid from pg_locks where locktype = 'advisory' and pid is not null`)
}
