package provision

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/connect"
)

// PlanCancel plans to cancel the running statement of the session that has this
// pid and started at this time, and of no later one with the same pid. It needs
// neither root nor the server's host, and works while a catalog is locked.
func (t Target) PlanCancel(ctx context.Context, pid int32, started time.Time) (*Plan, error) {
	return t.plan(ctx, "fix", func(ctx context.Context, _ *link) (*Plan, error) {
		b := backend{t, pid, started}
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
	return t.plan(ctx, "fix", func(ctx context.Context, _ *link) (*Plan, error) {
		b := backend{t, pid, started}
		found, err := b.describe(ctx)
		if err != nil {
			return nil, err
		}
		plan := &Plan{Title: fmt.Sprintf("End session %d", pid)}
		plan.warn("The application loses this connection, its temp tables and its open transaction. That cannot be undone.")
		statement := b.signalSQL("pg_terminate_backend")
		plan.add(Step{ID: "terminate", Title: "End " + found.name(pid), Commands: []string{statement}},
			func(ctx context.Context, wait waiter) (string, error) {
				return fmt.Sprintf("it was %s, and is gone", found.State), b.look(ctx, func(conn *connect.Conn) error {
					if err := b.signal(ctx, conn, statement); err != nil {
						return err
					}
					return wait.until(ctx, func() (string, error) { return b.pendingExit(ctx, conn) })
				})
			})
		return plan, nil
	})
}

// A backend is a session, which a pid alone does not identify.
type backend struct {
	target  Target
	pid     int32
	started time.Time
}

type backendFacts struct {
	Role, Database, State string
	Same, Visible, Ours   bool
	Self                  string
}

func (f backendFacts) name(pid int32) string {
	return fmt.Sprintf("pid %d (%s in %s)", pid, f.Role, f.Database)
}

// look connects through another database, since the session's own may have a locked catalog.
func (b backend) look(ctx context.Context, use func(*connect.Conn) error) error {
	dialCtx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	conn, err := connect.Lookout(dialCtx, b.target.ConnString, connect.Purpose{Name: "fix", LockTimeout: time.Second, StatementTimeout: 10 * time.Second})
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
	       me.rolname::text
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
			with("GRANT pg_monitor, pg_signal_backend TO " + identifier(found.Self) + ";")
	}
	return found, err
}

func (b backend) signalSQL(function string) string {
	return fmt.Sprintf("SELECT %s(pid) FROM pg_stat_activity WHERE pid = %d AND backend_start = '%s';",
		function, b.pid, b.started.UTC().Format("2006-01-02 15:04:05.000000+00"))
}

func (b backend) signal(ctx context.Context, conn *connect.Conn, statement string) error {
	sent, err := connect.Value[bool](ctx, conn, statement)
	if errors.Is(err, pgx.ErrNoRows) || err == nil && !sent {
		return fmt.Errorf("session %d ended by itself, and no signal was sent", b.pid)
	}
	return err
}

func (b backend) pendingExit(ctx context.Context, conn *connect.Conn) (string, error) {
	alive, err := connect.Value[bool](ctx, conn, `select exists (select from pg_stat_get_activity($1) where backend_start = $2)`, b.pid, b.started)
	if !alive {
		return "", err
	}
	return fmt.Sprintf("pid %d to drop its temp tables and exit", b.pid), nil
}
