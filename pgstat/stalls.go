package pgstat

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// A stallReader finds locked catalogs in the databases that the monitor is not connected to.
// It reads pg_locks only when the sessions give a reason, and leaves its result in the connections.
type stallReader struct {
	conns    *serverConns
	sessions *source[sessionList]
	waits    *source[Waits]
}

func (r stallReader) read(ctx context.Context, _ *pace.Meter) (struct{}, error) {
	list := r.sessions.Fresh().Value
	r.conns.mu.Lock()
	locked := len(r.conns.locks) > 0
	r.conns.mu.Unlock()
	switch {
	case locked:
		return struct{}{}, r.conns.readLocks(ctx, lockRecheck)
	case slices.ContainsFunc(list.sessions, func(b *backend) bool { return b.suggestsStall(list.all.At) }) && !lockManagerIsContended(r.waits):
		return struct{}{}, r.conns.readLocks(ctx, locksEvery)
	}
	return struct{}{}, nil
}

// suggestsStall reports whether a session has, for a second, waited for a table or done what could lock a catalog.
func (b *backend) suggestsStall(now time.Time) bool {
	if b.Transaction.IsZero() || now.Sub(b.Transaction) < time.Second {
		return false
	}
	return b.WaitType == "Lock" && b.WaitEvent == "relation" ||
		slices.ContainsFunc([]string{"VACUUM", "CLUSTER", "REINDEX", "LOCK"}, func(kind string) bool { return strings.HasPrefix(b.Kind, kind) })
}
