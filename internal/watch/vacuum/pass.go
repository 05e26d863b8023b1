package vacuum

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// An outcome is what one pass did.
type outcome struct {
	catalogs []string      // nil unless it vacuumed
	holder   *bloat.Holder // that made it useless
	cost     time.Duration
}

// neediestSQL adds a fiftieth of a catalog's rows to the threshold, since each pass reads all of its indexes.
// The counters stand still during a DO block, so the churn that the host has seen ($3) counts too.
const neediestSQL = `
	select format('pg_catalog.%I', relname) from ` + bloat.CatalogsSQL + ` c
	where relnamespace = 'pg_catalog'::regnamespace
	  and greatest(pg_stat_get_dead_tuples(oid), case when relname::text = any($2::text[]) then $3::float8 end)
	      >= $1 + greatest(reltuples, 0) / 50
	order by oid`

// visit enters the database as a guest, and holds no connection afterwards.
func (r *run) visit(ctx context.Context, f func(context.Context, *connect.Guest, *connect.Conn) error) error {
	guest, err := r.Guest("", connect.Purpose{Name: "vacuum", LockTimeout: lookEvery})
	if err != nil {
		return err
	}
	defer guest.Close()
	r.port = guest.Port
	return guest.Enter(ctx, r.database, func(ctx context.Context, conn *connect.Conn) error {
		if r.dataDir == "" {
			identity, _ := conn.Identity(ctx) // the port must then do
			r.dataDir = identity.DataDir
		}
		return f(ctx, guest.Guest, conn)
	})
}

func (r *run) pass(ctx context.Context, relations float64) (result outcome, err error) {
	err = r.visit(ctx, func(ctx context.Context, guest *connect.Guest, conn *connect.Conn) (err error) {
		result, err = r.vacuum(ctx, guest, conn, relations)
		return err
	})
	return result, err
}

// vacuum vacuums the catalogs that have enough dead rows, unless none of those can be removed yet.
func (r *run) vacuum(ctx context.Context, guest *connect.Guest, conn *connect.Conn, relations float64) (result outcome, err error) {
	began := time.Now()
	self, err := connect.Row[struct {
		Superuser, Standby bool
		Started            time.Time
	}](ctx, conn, `select current_setting('is_superuser')::bool, pg_is_in_recovery(), pg_postmaster_start_time()`)
	switch {
	case err != nil || self.Standby:
		return result, err
	case !self.Superuser:
		return result, errors.New("role " + conn.User + " is not a superuser: name one with -U")
	}
	defer func() { result.cost = costOf(conn, began, self.Started) }()

	holders, err := bloat.ReadHolders(ctx, conn)
	if err != nil {
		return result, err
	}
	horizon := ""
	holders = holders.In(r.database)
	if len(holders) > 0 {
		// A setting holds a horizon that moves on, and has no transaction id.
		horizon = holders[0].Horizon
		if horizon != "" && horizon == r.horizon {
			return outcome{holder: &holders[0]}, nil
		}
	}
	r.unvacuumed += relations
	catalogs, err := connect.Values[string](ctx, conn, neediestSQL, leastDeadRows, bloat.Churned, r.unvacuumed)
	if err != nil || len(catalogs) == 0 {
		return result, err
	}
	statements := statementsFor(conn.VersionNum, catalogs)
	r.announce(statements)
	if err := execGivingWay(ctx, guest, conn, statements); err != nil {
		return result, err
	}
	r.horizon, r.unvacuumed = horizon, 0
	return outcome{catalogs: catalogs}, nil
}

// statementsFor never truncates: that takes an exclusive lock. The delay spreads the writes of a large catalog.
func statementsFor(versionNum int, catalogs []string) []string {
	options := "SKIP_LOCKED, TRUNCATE false, PARALLEL 0"
	if versionNum >= 160000 {
		options += ", SKIP_DATABASE_STATS"
	}
	vacuum := "VACUUM (" + options + ") " + strings.Join(catalogs, ", ") + ";"
	return []string{"SET vacuum_cost_delay = 2;", "SET vacuum_cost_limit = 1000;", vacuum}
}

// costOf is the backend's CPU time, with its start. From another host it is the time taken, which is more.
func costOf(conn *connect.Conn, began, serverStarted time.Time) time.Duration {
	pid := conn.PgConn().PID()
	if _, err := postmaster.OfBackend(int(pid), serverStarted); err == nil {
		if used, ok := postmaster.CPUUsed(int32(pid)); ok {
			const lookingFirst = 5 * time.Millisecond // the guest's other connection
			return used + lookingFirst
		}
	}
	return time.Since(began)
}
