package provision

import (
	"context"
	"maps"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/pgbouncer"
)

// awaitPool is [awaitSessions] for sessions that go only when their pool reconnects.
func awaitPool(ctx context.Context, db *lazyConn, wait waiter, what, condition string, args ...any) error {
	return wait.until(ctx, func() (string, error) {
		pending, pids, err := pendingSessions(ctx, db, what, condition, args...)
		if pending == "" {
			return "", err
		}
		offer, err := offerRecycling(ctx, db, wait, pids)
		return pending + offer, err
	})
}

// offerRecycling ends a few of the sessions that a step waits for, if it may. Otherwise it
// returns the ways to have them go. The map is true for a session that is certainly in the way.
func offerRecycling(ctx context.Context, db *lazyConn, wait waiter, sessions map[int32]bool) (string, error) {
	found, err := clients(ctx, db, slices.Collect(maps.Keys(sessions)))
	if err != nil || len(found) == 0 {
		return "", err
	}
	if wait.recycler != nil {
		_, err = wait.recycler.endSome(ctx, slices.DeleteFunc(found, func(c client) bool { return !sessions[c.PID] }))
		return ". Those that are at work, may have something to lose or come through Pgpool-II are left alone", err
	}
	offer := ". With --recycle on " + db.command + ", or c in the console, the idle ones whose tables are all empty are ended"
	if server, err := db.server(ctx); err == nil { // without it, no pooler is known
		if command := pgbouncer.Find(server).Reconnect(found[0].Database); command != "" {
			offer += ". Or have PgBouncer reconnect: " + command
		}
	}
	return offer, nil
}
