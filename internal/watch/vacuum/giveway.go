package vacuum

import (
	"context"
	"errors"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// lookEvery is also about the longest that anybody waits for a pass. Most passes end before the first look.
const lookEvery = 100 * time.Millisecond

var errGaveWay = errors.New("another session waited for it")

// DROP DATABASE and its kind wait for the other sessions to leave, and that is no lock wait.
const wantedSQL = `
	select exists (
		select from pg_stat_get_backend_idset() id
		where case when pg_stat_get_backend_wait_event_type(id) = 'Lock' and pg_stat_get_backend_wait_event(id) in ('relation', 'virtualxid', 'object', 'frozenid')
		           then $1 = any(pg_blocking_pids(pg_stat_get_backend_pid(id))) end)
	    or exists (
		select from pg_stat_get_activity(null)
		where pid <> pg_backend_pid() and state = 'active' and encode(textsend(query), 'escape') ~* $2)`

// databaseCommand is matched against the statement's bytes in the escape format, since they may be in any encoding.
const databaseCommand = `(create|drop|alter)\s+database`

// execGivingWay runs statements, and cancels them if anybody comes to wait for the connection.
func (r *run) execGivingWay(ctx context.Context, conn *connect.Conn, statements []string) error {
	lookCtx, stopLooking := context.WithCancel(ctx)
	why := make(chan error, 1)
	go func() {
		err := r.untilWanted(lookCtx, conn.PgConn().PID())
		if ctx.Err() != nil || lookCtx.Err() == nil {
			cancelCtx, stop := context.WithTimeout(context.Background(), time.Second)
			defer stop()
			_ = conn.PgConn().CancelRequest(cancelCtx) // if it is lost, the pass only runs to its end
		}
		why <- err
	}()
	var err error
	for _, statement := range statements {
		if _, err = conn.Exec(ctx, statement); err != nil {
			break
		}
	}
	stopLooking()
	if reason := <-why; connect.HasCode(err, connect.QueryCanceled) && !errors.Is(reason, context.Canceled) {
		return reason
	}
	return err
}

// untilWanted also returns if it cannot look, since a pass must not go on unwatched.
func (r *run) untilWanted(ctx context.Context, pid uint32) error {
	var lookout *connect.Conn
	defer func() { lookout.Close() }()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lookEvery):
		}
		// A look is not cut short when the pass ends: the server would log the broken connection.
		lookCtx, stop := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		var wanted bool
		var err error
		if lookout == nil {
			lookout, err = connect.DialMaintenanceDB(lookCtx, connect.With(r.ConnString, "dbname", r.database), connect.Purpose{Name: "vacuum", LockTimeout: lookEvery})
		}
		if err == nil {
			wanted, err = connect.Value[bool](lookCtx, lookout, wantedSQL, int32(pid), databaseCommand)
		}
		if stop(); wanted {
			return errGaveWay
		} else if err != nil {
			return err
		}
	}
}
