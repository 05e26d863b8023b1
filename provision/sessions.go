package provision

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/pgpool"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
)

// A client is a session as it was at one moment.
type client struct {
	PID                   int32
	Started, StateSince   time.Time
	Name, Database, State string
	IdleSeconds           float64
	Statement             string // its last
}

// clients lists those of the pids that are an application's sessions, by database.
func clients(ctx context.Context, db *lazyConn, pids []int32) ([]client, error) {
	return rows[client](ctx, db, anyDatabase, `
		select pid, backend_start, coalesce(state_change, backend_start), `+describeSession+`, datname::text, coalesce(state, ''),
		       coalesce(extract(epoch from clock_timestamp() - state_change), 0)::float8, coalesce(query, '')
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

// holdersSQL says what sessions are seen to hold. An idle session has a temp file only for a cursor that is kept.
const holdersSQL = `
	select pid, 'holds an advisory lock' from pg_locks where locktype = 'advisory' and pid is not null
	union
	select substring(name from '^pgsql_tmp([0-9]{1,9})\.')::int, 'holds a cursor'
	from pg_tablespace t, pg_ls_tmpdir(t.oid) where name ~ '^pgsql_tmp[0-9]{1,9}\.'`

// pgpoolSignsSQL looks for the marks of a Pgpool-II on another host: its usual role, and the space with which
// its reset statement begins if pgpool.conf sets that, in any session from the same address. It may leave neither.
const pgpoolSignsSQL = `
	select coalesce(client_port, 0), coalesce(host(client_addr), 'localhost'),
	       exists (select from pg_roles where rolname = 'pgpool')
	       or exists (select from pg_stat_activity b where b.client_addr is not distinct from a.client_addr and b.query = ' DISCARD ALL')
	from pg_stat_activity a where pid = $1 and client_port is not null`

const unseenPgpool = "A Pgpool-II on another host cannot always be recognised, and can fail over when one of its sessions is ended."

// pgpoolRisk continues "the session ...", if ending it could make Pgpool-II fail over.
func pgpoolRisk(ctx context.Context, db *lazyConn, pid int32) (string, error) {
	const harm = " through Pgpool-II, which can take its end for a failure of the server, and fail over"
	found, err := rows[struct {
		Port    int
		Address string
		Signs   bool
	}](ctx, db, anyDatabase, pgpoolSignsSQL, pid)
	if len(found) == 0 {
		return "", err
	}
	from := found[0]
	_, elsewhere := db.server(ctx)
	switch {
	case errors.Is(elsewhere, postmaster.ErrElsewhere):
	case postmaster.IsThisHost(from.Address):
		served, err := pgpool.Serves(int(pid), from.Port)
		if served {
			return "comes" + harm, nil
		}
		from.Signs = err != nil // one runs here, and its connections cannot be seen
	case len(postmaster.Named("pgpool")) > 0:
		from.Signs = true // with its watchdog, one runs on each node, and any of them may be the leader
	}
	if from.Signs {
		return "may come" + harm, nil
	}
	return "", nil
}
