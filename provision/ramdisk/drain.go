package ramdisk

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/pgbouncer"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/fix"
)

// planDrain empties the directories that are about to be mounted on.
func (s *setupPlanner) planDrain(ctx context.Context, gaps setup.Gaps) error {
	databases := databasesOf(gaps.Disks())
	if err := s.checkNothingPermanent(ctx, databases...); err != nil {
		return err
	}
	if !s.Standby && (s.Tablespace != nil || needsDetour(s.Place)) {
		s.addDrain("Wait until no session has temp tables where the RAM disk goes", closedNow, databases...)
	}
	return nil
}

// A drain waits for sessions to let go.
type drain struct {
	planner
	provision.Waiter
	// recycler is nil unless the step may end the idle sessions that it waits for.
	recycler *fix.Recycler
}

func (p planner) drain(wait provision.Waiter) drain { return drain{planner: p, Waiter: wait} }

const drainStep = "drain"

// addDrain waits until nothing is left of some databases in the tablespace, or with none given until all of it is empty.
// The function returns the moment after which no statement that begins can make a table there.
func (p planner) addDrain(title string, closed func(context.Context, drain) (time.Time, error), databases ...setup.Database) {
	step := provision.Step{ID: drainStep, Title: title, Commands: []string{"CHECKPOINT; -- only if permanent tables have left files there"}}
	p.plan.Add(step, func(ctx context.Context, wait provision.Waiter) (string, error) {
		w := p.drain(wait)
		if p.target.Recycle {
			w.recycler = &fix.Recycler{DB: p.db}
		}
		since, err := closed(ctx, w)
		if err == nil {
			err = w.awaitDrained(ctx, since, databases)
		}
		if w.recycler == nil || !w.recycler.Ended() {
			return "", err
		}
		return w.recycler.Summary(), w.recycler.Partly(err)
	})
}

// closedNow is for directories that a detour keeps empty. A statement that began before it can still make a table.
func closedNow(ctx context.Context, w drain) (time.Time, error) { return w.db.Now(ctx) }

// addLastDrain is for when the setting is gone.
func (u *undoPlanner) addLastDrain(title string, databases ...setup.Database) {
	u.addDrain(title, func(ctx context.Context, w drain) (time.Time, error) {
		if err := w.awaitLogins(ctx, &u.record, databases); err != nil {
			return time.Time{}, err
		}
		// A running statement does not see the reload, and can still make a table.
		// The second is for sessions to get the signal; a new connection is later than that anyway.
		return connect.Value[time.Time](ctx, u.db, `select least(clock_timestamp(), pg_conf_load_time() + interval '1s')`)
	}, databases...)
}

// awaitDrained waits for the transactions begun before a moment, and then for the temp tables. No databases means the whole tablespace.
func (w drain) awaitDrained(ctx context.Context, before time.Time, databases []setup.Database) error {
	err := w.awaitTransactions(ctx, before, databases...)
	dirs := lists.Map(databases, w.PathOf)
	if err == nil && len(databases) == 0 {
		databases = w.Databases
		dirs, err = tablespaceDirs(w.Place)
	}
	if err == nil {
		err = w.awaitEmpty(ctx, dirs...)
	}
	if err != nil {
		return err
	}
	return w.awaitTablesWithoutFiles(ctx, databases)
}

// awaitSessions waits until no session meets a condition. What it waits for completes "waiting for".
// Pooled sessions go only when their pool reconnects.
func (w drain) awaitSessions(ctx context.Context, pooled bool, what, condition string, args ...any) error {
	return w.Until(ctx, func() (string, error) {
		sessions, err := connect.Rows[struct {
			PID  int32
			Name string
		}](ctx, w.db, `select pid, `+provision.DescribeSessionSQL+` from pg_stat_activity
			where datid is not null and not `+provision.IsPgtempestSQL+` and `+condition+` order by pid`, args...)
		if err != nil || len(sessions) == 0 {
			return "", err
		}
		pids, names, offer := map[int32]bool{}, []string{}, ""
		for _, s := range sessions {
			pids[s.PID], names = true, append(names, s.Name)
		}
		if pooled {
			offer, err = w.offerRecycling(ctx, pids)
		}
		return what + ": " + lists.Brief(names) + offer, err
	})
}

// awaitTransactions waits for those begun before a moment, in some databases or with none given in all.
func (w drain) awaitTransactions(ctx context.Context, before time.Time, databases ...setup.Database) error {
	// A procedure that commits begins new transactions inside one old statement.
	return w.awaitSessions(ctx, false, "older transactions to end", `
		coalesce(datid = any($2::oid[]), true) and backend_type not in ('autovacuum worker', 'parallel worker', 'walsender')
		and (xact_start <= $1 or state = 'active' and query_start <= $1
		     or state = 'disabled' and coalesce(backend_xid, backend_xmin) is not null)`,
		before, oidsOf(databases))
}

// awaitLogins waits for the sessions that got the tablespace from ALTER ROLE or ALTER DATABASE.
func (w drain) awaitLogins(ctx context.Context, record *state.Setup, databases []setup.Database) error {
	if len(record.Logins) == 0 {
		return nil
	}
	now, err := w.db.Now(ctx)
	if err != nil {
		return err
	}
	for i, login := range record.Logins {
		if login.Until.IsZero() {
			record.Logins[i].Until = now.UTC()
		}
	}
	// A later run must not wait for sessions that have reconnected since.
	if err := w.StateDir.Save(*record); err != nil {
		return err
	}
	for _, login := range record.Logins {
		err := w.awaitSessions(ctx, true, "sessions that got the setting at login to reconnect", `
			backend_type = 'client backend' and backend_start <= $1 and coalesce(datid = any($4::oid[]), true)
			and $2::bytea in ('', textsend(datname::text)) and $3::bytea in ('', textsend(usename::text))`,
			login.Until, []byte(login.Database), []byte(login.Role), oidsOf(databases))
		if err != nil {
			return err
		}
	}
	if len(databases) == 0 {
		record.Logins = nil
	}
	return nil
}

func oidsOf(databases []setup.Database) []uint32 {
	return lists.Map(databases, func(d setup.Database) uint32 { return d.OID })
}

// offerRecycling ends a few of the sessions that a step waits for, if it may. Otherwise it
// returns the ways to have them go. The map is true for a session that is certainly in the way.
func (w drain) offerRecycling(ctx context.Context, sessions map[int32]bool) (string, error) {
	found, err := w.db.Clients(ctx, slices.Collect(maps.Keys(sessions)))
	if err != nil || len(found) == 0 {
		return "", err
	}
	if w.recycler != nil {
		_, err = w.recycler.EndSome(ctx, slices.DeleteFunc(found, func(c provision.Client) bool { return !sessions[c.PID] }))
		return ". Those that are at work, may have something to lose or come through Pgpool-II are left alone", err
	}
	offer := ". With --recycle on " + w.command + ", or c in the console, the idle ones whose tables are all empty are ended"
	if server, err := w.db.Postmaster(ctx); err == nil { // without it, no pooler is known
		if command := pgbouncer.Find(server).Reconnect(found[0].Database); command != "" {
			offer += ". Or have PgBouncer reconnect: " + command
		}
	}
	return offer, nil
}
