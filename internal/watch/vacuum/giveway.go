package vacuum

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// lookEvery is also about the longest that anybody waits for a pass. Most passes end before the first look.
const lookEvery = 100 * time.Millisecond

var errGaveWay = errors.New("another session waited for it")

// wantedSQL finds lock waits. The guest sees to DROP DATABASE and its kind, which wait in another way.
const wantedSQL = `
	select exists (
		select from pg_stat_get_backend_idset() id
		where case when pg_stat_get_backend_wait_event_type(id) = 'Lock'
		            and pg_stat_get_backend_wait_event(id) in ('relation', 'virtualxid', 'object', 'frozenid')
		           then $1 = any(pg_blocking_pids(pg_stat_get_backend_pid(id))) end)`

// execGivingWay runs statements, and cancels them if anybody comes to wait for the connection.
func execGivingWay(ctx context.Context, lookout *connect.Guest, conn *connect.Conn, statements []string) error {
	ctx, giveWay := context.WithCancelCause(ctx)
	var looking sync.WaitGroup
	defer looking.Wait()
	defer giveWay(nil)
	looking.Go(func() { giveWay(untilWanted(ctx, lookout, conn.PgConn().PID())) })
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	return nil
}

// untilWanted also returns if it cannot look, since a pass must not go on unwatched.
func untilWanted(ctx context.Context, lookout *connect.Guest, pid uint32) error {
	look := func(ctx context.Context, conn *connect.Conn) error {
		wanted, err := connect.Value[bool](ctx, conn, wantedSQL, int32(pid))
		if wanted {
			return errGaveWay
		}
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lookEvery):
		}
		// A look is not cut short when the pass ends: the server would log the cancelled statement.
		lookCtx, stop := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		err := lookout.Use(lookCtx, look)
		stop()
		if err != nil {
			return err
		}
	}
}
