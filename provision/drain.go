package provision

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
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

const drainStep = "drain"

var drainCommands = []string{"CHECKPOINT; -- only if permanent tables have left files there"}

// planDrain waits until the directories of some databases are empty. A detour must keep them so.
func planDrain(p *Plan, db *lazyConn, place setup.Place, title string, databases ...setup.Database) {
	p.add(Step{ID: drainStep, Title: title, Commands: drainCommands}, func(ctx context.Context, wait waiter) (string, error) {
		// A statement that began before the detour can still make a table.
		now, err := db.now(ctx)
		if err != nil {
			return "", err
		}
		return "", awaitDrained(ctx, db, wait, place, now, databases)
	})
}

// planLastDrain waits until nothing is left of some databases in the tablespace, or with none given
// until all of it is empty. The setting must be gone by then.
func planLastDrain(p *Plan, db *lazyConn, place setup.Place, record *state.Setup, title string, databases ...setup.Database) {
	p.add(Step{ID: drainStep, Title: title, Commands: drainCommands}, func(ctx context.Context, wait waiter) (string, error) {
		if err := awaitLogins(ctx, db, wait, place.StateDir, record, databases); err != nil {
			return "", err
		}
		// A running statement does not see the reload, and can still make a table.
		// The second is for sessions to get the signal; a new connection is later than that anyway.
		reloaded, err := value[time.Time](ctx, db, anyDatabase, `select least(clock_timestamp(), pg_conf_load_time() + interval '1s')`)
		if err != nil {
			return "", err
		}
		return "", awaitDrained(ctx, db, wait, place, reloaded, databases)
	})
}

// awaitDrained waits for the transactions begun before a moment, and then for the temp tables. No databases means the whole tablespace.
func awaitDrained(ctx context.Context, db *lazyConn, wait waiter, place setup.Place, before time.Time, databases []setup.Database) error {
	err := awaitTransactions(ctx, db, wait, before, databases...)
	dirs := mapped(databases, place.PathOf)
	if err == nil && len(databases) == 0 {
		databases = place.Databases
		dirs, err = tablespaceDirs(place)
	}
	if err == nil {
		err = awaitEmpty(ctx, db, wait, dirs...)
	}
	if err != nil {
		return err
	}
	return awaitTablesWithoutFiles(ctx, db, wait, place, databases)
}

// Parts of queries on pg_stat_activity. Anybody can take pgtempest's name, so it counts only for a role that may monitor.
const (
	describeSession = `format('pid %s (%s) in database %s', pid, concat_ws(', ', usename, nullif(application_name, ''), state), datname)`
	isPgtempest     = `coalesce(starts_with(application_name, '` + connect.ApplicationName + ` ')
		and pg_has_role(usesysid, 'pg_monitor', 'member'), false)`
)

// awaitSessions waits until no session meets a condition. What it waits for completes "waiting for".
func awaitSessions(ctx context.Context, db *lazyConn, wait waiter, what, condition string, args ...any) error {
	return wait.until(ctx, func() (string, error) {
		pending, _, err := pendingSessions(ctx, db, what, condition, args...)
		return pending, err
	})
}

// pendingSessions describes the sessions that meet a condition, and gives the set of their pids.
func pendingSessions(ctx context.Context, db *lazyConn, what, condition string, args ...any) (string, map[int32]bool, error) {
	type session struct {
		PID  int32
		Name string
	}
	sessions, err := rows[session](ctx, db, anyDatabase,
		`select pid, `+describeSession+` from pg_stat_activity where datid is not null and not `+isPgtempest+`
		 and `+condition+` order by pid`, args...)
	if err != nil || len(sessions) == 0 {
		return "", nil, err
	}
	pids := make(map[int32]bool, len(sessions))
	for _, s := range sessions {
		pids[s.PID] = true
	}
	return what + ": " + listed(mapped(sessions, func(s session) string { return s.Name })), pids, nil
}

// awaitTransactions waits for those begun before a moment, in some databases or with none given in all.
func awaitTransactions(ctx context.Context, db *lazyConn, wait waiter, before time.Time, databases ...setup.Database) error {
	// A procedure that commits begins new transactions inside one old statement.
	return awaitSessions(ctx, db, wait, "older transactions to end", `
		coalesce(datid = any($2::oid[]), true) and backend_type not in ('autovacuum worker', 'parallel worker', 'walsender')
		and (xact_start <= $1 or state = 'active' and query_start <= $1
		     or state = 'disabled' and coalesce(backend_xid, backend_xmin) is not null)`,
		before, oidsOf(databases))
}

// awaitLogins waits for the sessions that got the tablespace from ALTER ROLE or ALTER DATABASE.
func awaitLogins(ctx context.Context, db *lazyConn, wait waiter, dir state.Dir, record *state.Setup, databases []setup.Database) error {
	if len(record.Logins) == 0 {
		return nil
	}
	now, err := db.now(ctx)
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
		err := awaitPool(ctx, db, wait, "sessions that got the setting at login to reconnect", `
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
	return mapped(databases, func(d setup.Database) uint32 { return d.OID })
}
