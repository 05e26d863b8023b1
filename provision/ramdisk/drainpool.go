package ramdisk

import (
	"context"
	"maps"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/pgbouncer"
	"github.com/pgtempest/pgtempest/provision"
)

// awaitPool is [awaitSessions] for sessions that go only when their pool reconnects.
func (w drain) awaitPool(ctx context.Context, what, condition string, args ...any) error {
	return w.Until(ctx, func() (string, error) {
		pending, pids, err := pendingSessions(ctx, w.db, what, condition, args...)
		if pending == "" {
			return "", err
		}
		offer, err := w.offerRecycling(ctx, pids)
		return pending + offer, err
	})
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
	offer := ". With --recycle on " + w.Command + ", or c in the console, the idle ones whose tables are all empty are ended"
	if server, err := w.db.Postmaster(ctx); err == nil { // without it, no pooler is known
		if command := pgbouncer.Find(server).Reconnect(found[0].Database); command != "" {
			offer += ". Or have PgBouncer reconnect: " + command
		}
	}
	return offer, nil
}
