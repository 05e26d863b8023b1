package fix

import (
	"context"
	"errors"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/pgpool"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/provision"
)

// backendOf finds the process that has a pid and began at a time.
func backendOf(list slots.List, pid int32, started time.Time) *slots.Backend {
	return lists.Find(list.Backends, func(b slots.Backend) bool { return b.PID == pid && b.Started.Equal(started) })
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
func pgpoolRisk(ctx context.Context, db *provision.DB, pid int32) (string, error) {
	const harm = " through Pgpool-II, which can take its end for a failure of the server, and fail over"
	found, err := connect.Rows[struct {
		Port    int
		Address string
		Signs   bool
	}](ctx, db, pgpoolSignsSQL, pid)
	if len(found) == 0 {
		return "", err
	}
	from := found[0]
	_, elsewhere := db.Postmaster(ctx)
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
