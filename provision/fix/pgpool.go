package fix

import (
	"context"
	"errors"

	"github.com/pgtempest/pgtempest/internal/host/pgpool"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/provision"
)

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
