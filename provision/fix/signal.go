package fix

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
)

// A Session is the one that has this pid and started at this time, and no later one with the same pid.
type Session struct {
	PID     int32
	Started time.Time
	// Named is set if the operator chose this very session.
	Named bool
	// OnlyIf, if set, must still hold when the signal is sent.
	OnlyIf Condition
}

// A Condition is SQL about a row of pg_stat_activity, and the same in words.
type Condition struct{ sql, words string }

// Blocks holds while a session keeps another one waiting.
func Blocks(waiter int32) Condition {
	return Condition{fmt.Sprintf("pid = ANY (pg_blocking_pids(%d))", waiter), fmt.Sprint("blocks pid ", waiter)}
}

// HoldsVacuumBack holds while a session keeps vacuum from the dead rows of so many transactions.
func HoldsVacuumBack(xminAge int64) Condition {
	return Condition{fmt.Sprintf("greatest(age(backend_xid), age(backend_xmin)) >= %d", xminAge), "holds vacuum back"}
}

func idleSince(since time.Time) Condition {
	return Condition{"state = 'idle' AND state_change = " + timestamp(since), "is idle"}
}

func timestamp(t time.Time) string { return t.UTC().Format("'2006-01-02 15:04:05.000000+00'") }

// PlanCancelStatement plans to cancel a session's running statement. It needs neither
// root nor the server's host, and works while a catalog is locked.
func PlanCancelStatement(ctx context.Context, t provision.Target, s Session) (*provision.Plan, error) {
	return t.Plan(ctx, "fix", func(ctx context.Context, db *provision.DB) (*provision.Plan, error) {
		found, err := describe(ctx, t, db, s)
		if err != nil {
			return nil, err
		}
		plan := &provision.Plan{Title: fmt.Sprintf("Cancel the statement of pid %d", s.PID)}
		if found.State != "active" {
			plan.Warn("The session is %s, so there may be no statement to cancel. Only ending it frees its temp tables and locks.", found.State)
		}
		plan.Warn("The application gets an error, and its open transaction fails.")
		plan.Do("cancel", "Cancel the statement of "+found.name(s.PID), []string{s.signalSQL(cancelBackend)},
			func(ctx context.Context) error { return s.signal(ctx, db.In(provision.Maintenance), cancelBackend) })
		return plan, nil
	})
}

// PlanEndSession is [PlanCancelStatement] for ending the session. One of Pgpool-II is ended only if it is Named.
func PlanEndSession(ctx context.Context, t provision.Target, s Session) (*provision.Plan, error) {
	return t.Plan(ctx, "fix", func(ctx context.Context, db *provision.DB) (*provision.Plan, error) {
		found, err := describe(ctx, t, db, s)
		if err != nil {
			return nil, err
		}
		plan := &provision.Plan{Title: fmt.Sprintf("End session %d", s.PID)}
		switch risk, err := pgpoolRisk(ctx, db, s.PID); {
		case err != nil:
			return nil, err
		case risk != "" && !s.Named:
			next := fmt.Sprintf("have its application disconnect. To end it even so, add --pid %d, or choose it in the console", s.PID)
			return nil, provision.Refuse(next, "%s %s", found.name(s.PID), risk)
		case risk != "":
			plan.Warn("This session %s. A failover disconnects everybody. It is safer to have the application disconnect.", risk)
		case found.Remote:
			plan.Warn("Its client is on another host. %s", unseenPgpool)
		}
		plan.Warn("The application loses this connection, its temp tables and its open transaction. That cannot be undone.")
		plan.Warn("Its application is %s, and it is %s.", cmp.Or(found.Application, "unnamed"), found.State)
		held := s.holdings(ctx, db, found.Database)
		held.warn(plan)
		plan.Add(provision.Step{ID: "terminate", Title: "End " + found.name(s.PID), Commands: []string{s.signalSQL(terminateBackend)}},
			func(ctx context.Context, wait provision.Waiter) (string, error) {
				if err := s.signal(ctx, db.In(provision.Maintenance), terminateBackend); err != nil {
					return "", err
				}
				freed, err := s.awaitEnd(ctx, db, wait, held)
				if ctx.Err() != nil {
					err = provision.Partly(err, fmt.Sprintf("told pid %d to end", s.PID))
				}
				return fmt.Sprintf("it was %s, and is gone%s", found.State, freed), err
			})
		return plan, nil
	})
}

type sessionFacts struct {
	Role, Database, State string
	Same, Visible, Ours   bool
	Self, Application     string
	Remote                bool
}

func (f sessionFacts) name(pid int32) string {
	return fmt.Sprintf("pid %d (%s in %s)", pid, f.Role, f.Database)
}

const sessionFactsSQL = `
	select coalesce(usename::text, backend_type, ''), coalesce(datname::text, 'no database'), coalesce(state, 'running'),
	       coalesce(backend_start = $2, false), backend_start is not null,
	       me.rolsuper or
	       coalesce(not owner.rolsuper and (pg_has_role(owner.oid, 'usage') or pg_has_role('pg_signal_backend', 'usage')), false),
	       me.rolname::text, coalesce(application_name, ''), coalesce(client_addr <> '::1' and not client_addr << '127.0.0.0/8', false)
	from pg_stat_activity left join pg_roles owner on owner.oid = usesysid, pg_roles me
	where pid = $1 and me.rolname = current_user`

// describe connects through the maintenance database, since the session's own may have a locked catalog.
func describe(ctx context.Context, t provision.Target, db *provision.DB, s Session) (found sessionFacts, err error) {
	conn, err := db.In(provision.Maintenance).Open(ctx)
	if err == nil {
		err = checkFix(t, conn)
	}
	if err != nil {
		return found, err
	}
	found, err = connect.Row[sessionFacts](ctx, conn, sessionFactsSQL, s.PID, s.Started)
	switch {
	case errors.Is(err, pgx.ErrNoRows), err == nil && found.Visible && !found.Same:
		return found, provision.Refuse("there is nothing left to do", "session %d has ended", s.PID)
	case err == nil && (!found.Visible || !found.Ours):
		return found, provision.Refuse("connect as a superuser, or grant these, which cover all but a superuser's sessions",
			"role %q may not see and signal %s", found.Self, found.name(s.PID)).
			With("GRANT pg_monitor, pg_signal_backend TO " + quote.Identifier(found.Self) + ";")
	}
	return found, err
}

const cancelBackend, terminateBackend = "pg_cancel_backend", "pg_terminate_backend"

func (s Session) signalSQL(function string) string {
	statement := fmt.Sprintf("SELECT %s(pid) FROM pg_stat_activity WHERE pid = %d AND backend_start = %s",
		function, s.PID, timestamp(s.Started))
	if s.OnlyIf.sql != "" {
		statement += " AND " + s.OnlyIf.sql
	}
	return statement + ";"
}

var errNoSignal = errors.New("no signal was sent")

// signal is the only place from which a plan signals a session.
func (s Session) signal(ctx context.Context, db *provision.DB, function string) error {
	conn, err := db.Open(ctx)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	// If this were cancelled, nobody would know whether the signal had gone out.
	sent, err := connect.Value[bool](context.WithoutCancel(ctx), conn, s.signalSQL(function))
	switch {
	case errors.Is(err, pgx.ErrNoRows) && s.OnlyIf.sql != "":
		return fmt.Errorf("session %d no longer %s, and %w", s.PID, s.OnlyIf.words, errNoSignal)
	case errors.Is(err, pgx.ErrNoRows), err == nil && !sent:
		return fmt.Errorf("session %d ended by itself, and %w", s.PID, errNoSignal)
	}
	return err
}

// awaitEnd waits for a session that was told to end, and then says what became of its tables.
func (s Session) awaitEnd(ctx context.Context, db *provision.DB, wait provision.Waiter, held holdings) (freed string, err error) {
	const aliveSQL = `select exists (select from pg_stat_get_activity($1) where backend_start = $2)`
	const outOfLocks = "53200" // the session can take them all as it drops its tables
	err = wait.Until(ctx, func() (string, error) {
		alive, err := connect.Value[bool](ctx, db, aliveSQL, s.PID, s.Started)
		if !alive && !connect.HasCode(err, outOfLocks) {
			return "", err
		}
		return fmt.Sprintf("pid %d to drop its temp tables and exit", s.PID), nil
	})
	if err != nil {
		return "", err
	}
	return held.freed(ctx, db)
}
