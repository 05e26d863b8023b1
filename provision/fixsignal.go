package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// PlanCancel plans to cancel the running statement of the session that has this
// pid and started at this time, and of no later one with the same pid. It needs
// neither root nor the server's host, and works while a catalog is locked.
func (t Target) PlanCancel(ctx context.Context, pid int32, started time.Time) (*Plan, error) {
	return t.plan(ctx, "fix", func(ctx context.Context, _ *lazyConn) (*Plan, error) {
		b := backend{target: t, pid: pid, started: started}
		found, err := b.describe(ctx)
		if err != nil {
			return nil, err
		}
		plan := &Plan{Title: fmt.Sprintf("Cancel the statement of pid %d", pid)}
		if found.State != "active" {
			plan.warn("The session is %s, so there may be no statement to cancel. Only ending it frees its temp tables and locks.", found.State)
		}
		plan.warn("The application gets an error, and its open transaction fails.")
		statement := b.signalSQL("pg_cancel_backend")
		plan.add(Step{ID: "cancel", Title: "Cancel the statement of " + found.name(pid), Commands: []string{statement}},
			func(ctx context.Context, _ waiter) (string, error) {
				return "", b.look(ctx, func(conn *connect.Conn) error { return b.signal(ctx, conn, statement) })
			})
		return plan, nil
	})
}

// PlanTerminate is [Target.PlanCancel] for ending the session.
func (t Target) PlanTerminate(ctx context.Context, pid int32, started time.Time) (*Plan, error) {
	return backend{target: t, pid: pid, started: started}.planTerminate(ctx)
}

// PlanTerminateBlocker is [Target.PlanTerminate] for a session that is to be ended only while it still blocks another.
func (t Target) PlanTerminateBlocker(ctx context.Context, pid int32, started time.Time, blocked int32) (*Plan, error) {
	blocks := condition{fmt.Sprintf("pid = ANY (pg_blocking_pids(%d))", blocked), fmt.Sprint("blocks pid ", blocked)}
	return backend{t, pid, started, blocks}.planTerminate(ctx)
}

// PlanTerminateHolder is [Target.PlanTerminate] for a session that is to be ended only while it
// still keeps vacuum from the dead rows of so many transactions.
func (t Target) PlanTerminateHolder(ctx context.Context, pid int32, started time.Time, xminAge int64) (*Plan, error) {
	holds := condition{fmt.Sprintf("greatest(age(backend_xid), age(backend_xmin)) >= %d", xminAge), "holds vacuum back"}
	return backend{t, pid, started, holds}.planTerminate(ctx)
}

func (b backend) planTerminate(ctx context.Context) (*Plan, error) {
	pid := b.pid
	return b.target.plan(ctx, "fix", func(ctx context.Context, db *lazyConn) (*Plan, error) {
		found, err := b.describe(ctx)
		if err != nil {
			return nil, err
		}
		plan := &Plan{Title: fmt.Sprintf("End session %d", pid)}
		plan.warn("The application loses this connection, its temp tables and its open transaction. That cannot be undone.")
		plan.warn("Its application is %s, and it is %s.", cmp.Or(found.Application, "unnamed"), found.State)
		held := b.holdings(ctx, db, found.Database)
		held.warn(plan)
		statement := b.signalSQL("pg_terminate_backend")
		plan.add(Step{ID: "terminate", Title: "End " + found.name(pid), Commands: []string{statement}},
			func(ctx context.Context, wait waiter) (string, error) {
				err := b.look(ctx, func(conn *connect.Conn) error {
					if err := b.signal(ctx, conn, statement); err != nil {
						return err
					}
					return wait.until(ctx, func() (string, error) { return b.pendingExit(ctx, conn) })
				})
				if err != nil {
					return "", err
				}
				freed, err := held.freed(ctx, db)
				return fmt.Sprintf("it was %s, and is gone%s", found.State, freed), err
			})
		return plan, nil
	})
}

// A backend is a session, which a pid alone does not identify.
type backend struct {
	target  Target
	pid     int32
	started time.Time
	// onlyIf, if set, must still hold when the signal is sent.
	onlyIf condition
}

// A condition is SQL about a row of pg_stat_activity, and the same in words.
type condition struct{ sql, words string }

type backendFacts struct {
	Role, Database, State string
	Same, Visible, Ours   bool
	Self, Application     string
}

func (f backendFacts) name(pid int32) string {
	return fmt.Sprintf("pid %d (%s in %s)", pid, f.Role, f.Database)
}

// look connects through another database, since the session's own may have a locked catalog.
func (b backend) look(ctx context.Context, use func(*connect.Conn) error) error {
	dialCtx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	conn, err := connect.DialMaintenanceDB(dialCtx, b.target.ConnString, connect.Purpose{Name: "fix", LockTimeout: time.Second, StatementTimeout: 10 * time.Second})
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := b.target.checkFix(conn); err != nil {
		return err
	}
	return use(conn)
}

const backendSQL = `
	select coalesce(usename::text, backend_type, ''), coalesce(datname::text, 'no database'), coalesce(state, 'running'),
	       coalesce(backend_start = $2, false), backend_start is not null,
	       me.rolsuper or coalesce(not owner.rolsuper and (pg_has_role(owner.oid, 'usage') or pg_has_role('pg_signal_backend', 'usage')), false),
	       me.rolname::text, coalesce(application_name, '')
	from pg_stat_activity left join pg_roles owner on owner.oid = usesysid, pg_roles me
	where pid = $1 and me.rolname = current_user`

func (b backend) describe(ctx context.Context) (found backendFacts, err error) {
	err = b.look(ctx, func(conn *connect.Conn) (err error) {
		found, err = connect.Row[backendFacts](ctx, conn, backendSQL, b.pid, b.started)
		return err
	})
	switch {
	case errors.Is(err, pgx.ErrNoRows), err == nil && found.Visible && !found.Same:
		return found, refuse("there is nothing left to do", "session %d has ended", b.pid)
	case err == nil && (!found.Visible || !found.Ours):
		return found, refuse("connect as a superuser, or grant these, which cover all but a superuser's sessions",
			"role %q may not see and signal %s", found.Self, found.name(b.pid)).
			with("GRANT pg_monitor, pg_signal_backend TO " + quote.Identifier(found.Self) + ";")
	}
	return found, err
}

func (b backend) signalSQL(function string) string {
	statement := fmt.Sprintf("SELECT %s(pid) FROM pg_stat_activity WHERE pid = %d AND backend_start = '%s'",
		function, b.pid, b.started.UTC().Format("2006-01-02 15:04:05.000000+00"))
	if b.onlyIf.sql != "" {
		statement += " AND " + b.onlyIf.sql
	}
	return statement + ";"
}

func (b backend) signal(ctx context.Context, conn *connect.Conn, statement string) error {
	sent, err := connect.Value[bool](ctx, conn, statement)
	if errors.Is(err, pgx.ErrNoRows) && b.onlyIf.sql != "" {
		return fmt.Errorf("session %d no longer %s, and no signal was sent", b.pid, b.onlyIf.words)
	}
	if errors.Is(err, pgx.ErrNoRows) || err == nil && !sent {
		return fmt.Errorf("session %d ended by itself, and no signal was sent", b.pid)
	}
	return err
}

func (b backend) pendingExit(ctx context.Context, conn *connect.Conn) (string, error) {
	alive, err := connect.Value[bool](ctx, conn, `select exists (select from pg_stat_get_activity($1) where backend_start = $2)`, b.pid, b.started)
	const outOfLocks = "53200" // the session can take them all as it drops its tables
	if !alive && !connect.HasCode(err, outOfLocks) {
		return "", err
	}
	return fmt.Sprintf("pid %d to drop its temp tables and exit", b.pid), nil
}
