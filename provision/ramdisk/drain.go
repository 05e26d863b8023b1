package ramdisk

import (
	"context"
	"time"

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
	if err := checkNothingPermanent(ctx, s.db, s.Place, databases...); err != nil {
		return err
	}
	if !s.Standby && (s.Tablespace != nil || needsDetour(s.Place)) {
		planDrain(s.plan, s.db, s.Place, "Wait until no session has temp tables where the RAM disk goes", databases...)
	}
	return nil
}

// A drain waits for sessions to let go.
type drain struct {
	provision.Waiter
	db *provision.DB
	// recycler is nil unless the step may end the idle sessions that it waits for.
	recycler *fix.Recycler
}

const drainStep = "drain"

func addDrain(p *provision.Plan, db *provision.DB, title string, await func(context.Context, drain) error) {
	step := provision.Step{ID: drainStep, Title: title, Commands: []string{"CHECKPOINT; -- only if permanent tables have left files there"}}
	p.Add(step, func(ctx context.Context, wait provision.Waiter) (string, error) {
		if !wait.Recycle {
			return "", await(ctx, drain{wait, db, nil})
		}
		recycler := &fix.Recycler{DB: db}
		err := await(ctx, drain{wait, db, recycler})
		if !recycler.Ended() {
			return "", err
		}
		return recycler.Summary(), recycler.Partly(err)
	})
}

// planDrain waits until the directories of some databases are empty. A detour must keep them so.
func planDrain(p *provision.Plan, db *provision.DB, place setup.Place, title string, databases ...setup.Database) {
	addDrain(p, db, title, func(ctx context.Context, w drain) error {
		// A statement that began before the detour can still make a table.
		now, err := db.Now(ctx)
		if err != nil {
			return err
		}
		return w.awaitDrained(ctx, place, now, databases)
	})
}

// planLastDrain waits until nothing is left of some databases in the tablespace, or with none given
// until all of it is empty. The setting must be gone by then.
func planLastDrain(p *provision.Plan, db *provision.DB, place setup.Place, record *state.Setup, title string, databases ...setup.Database) {
	addDrain(p, db, title, func(ctx context.Context, w drain) error {
		if err := w.awaitLogins(ctx, place.StateDir, record, databases); err != nil {
			return err
		}
		// A running statement does not see the reload, and can still make a table.
		// The second is for sessions to get the signal; a new connection is later than that anyway.
		reloaded, err := connect.Value[time.Time](ctx, db, `select least(clock_timestamp(), pg_conf_load_time() + interval '1s')`)
		if err != nil {
			return err
		}
		return w.awaitDrained(ctx, place, reloaded, databases)
	})
}

// awaitDrained waits for the transactions begun before a moment, and then for the temp tables. No databases means the whole tablespace.
func (w drain) awaitDrained(ctx context.Context, place setup.Place, before time.Time, databases []setup.Database) error {
	err := w.awaitTransactions(ctx, before, databases...)
	dirs := lists.Map(databases, place.PathOf)
	if err == nil && len(databases) == 0 {
		databases = place.Databases
		dirs, err = tablespaceDirs(place)
	}
	if err == nil {
		err = w.awaitEmpty(ctx, dirs...)
	}
	if err != nil {
		return err
	}
	return w.awaitTablesWithoutFiles(ctx, place, databases)
}

// awaitSessions waits until no session meets a condition. What it waits for completes "waiting for".
func (w drain) awaitSessions(ctx context.Context, what, condition string, args ...any) error {
	return w.Until(ctx, func() (string, error) {
		pending, _, err := pendingSessions(ctx, w.db, what, condition, args...)
		return pending, err
	})
}

// pendingSessions describes the sessions that meet a condition, and gives the set of their pids.
func pendingSessions(ctx context.Context, db *provision.DB, what, condition string, args ...any) (string, map[int32]bool, error) {
	type session struct {
		PID  int32
		Name string
	}
	sessions, err := connect.Rows[session](ctx, db,
		`select pid, `+provision.DescribeSessionSQL+` from pg_stat_activity where datid is not null and not `+provision.IsPgtempestSQL+`
		 and `+condition+` order by pid`, args...)
	if err != nil || len(sessions) == 0 {
		return "", nil, err
	}
	pids := make(map[int32]bool, len(sessions))
	for _, s := range sessions {
		pids[s.PID] = true
	}
	return what + ": " + lists.Brief(lists.Map(sessions, func(s session) string { return s.Name })), pids, nil
}

// awaitTransactions waits for those begun before a moment, in some databases or with none given in all.
func (w drain) awaitTransactions(ctx context.Context, before time.Time, databases ...setup.Database) error {
	// A procedure that commits begins new transactions inside one old statement.
	return w.awaitSessions(ctx, "older transactions to end", `
		coalesce(datid = any($2::oid[]), true) and backend_type not in ('autovacuum worker', 'parallel worker', 'walsender')
		and (xact_start <= $1 or state = 'active' and query_start <= $1
		     or state = 'disabled' and coalesce(backend_xid, backend_xmin) is not null)`,
		before, oidsOf(databases))
}

// awaitLogins waits for the sessions that got the tablespace from ALTER ROLE or ALTER DATABASE.
func (w drain) awaitLogins(ctx context.Context, dir state.Dir, record *state.Setup, databases []setup.Database) error {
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
	if err := dir.Save(*record); err != nil {
		return err
	}
	for _, login := range record.Logins {
		err := w.awaitPool(ctx, "sessions that got the setting at login to reconnect", `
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
