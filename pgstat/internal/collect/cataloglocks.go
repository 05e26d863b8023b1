package collect

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
)

// CatalogLocks are the locks that keep everybody out of a database, by its name. A visit that meets one urges this reading.
var CatalogLocks = register(schedule.Tick, (*catalogLockReader).read).
	publish(func(to *Assembly, r pgstat.Reading[catalogLocks]) {
		for _, d := range to.EachDatabase() {
			d.CatalogLock = r.OrZero()[d.Name]
		}
	})

type catalogLocks = map[string]*connect.CatalogLockError

// lockRecheck is the least time between two readings of pg_locks for one purpose. Each stops the lock manager for a moment.
const lockRecheck = 3 * time.Second

// A catalogLockReader reads pg_locks only while a catalog is locked, or when the sessions give a reason.
type catalogLockReader struct {
	locked   bool
	lastRead time.Time
}

func (c *catalogLockReader) read(ctx context.Context, r Run) (catalogLocks, error) {
	if r.Effort < pgstat.Complete && !c.isDue(r) {
		return nil, schedule.ErrNoNews
	}
	c.lastRead = time.Now()
	locks, err := connect.Ask(ctx, r, connect.CatalogLocks)
	c.locked = len(locks) > 0
	return locks, err
}

func (c *catalogLockReader) isDue(r Run) bool {
	rested := time.Since(c.lastRead)
	switch {
	case rested < lockRecheck || c.locked:
		return rested >= lockRecheck
	case r.LockManagerIsContended():
		return false
	case rested < r.Period(schedule.Rare):
		return c.hasSuspect(r, c.lastRead.Add(-time.Second))
	}
	return c.hasSuspect(r, time.Time{})
}

// hasSuspect looks for a session that has, for a second, waited for a table or done what could lock a catalog.
func (c *catalogLockReader) hasSuspect(r Run, statementAfter time.Time) bool {
	list := Sessions.Fresh(r).Value
	return slices.ContainsFunc(list.Sessions, func(b *sessions.Backend) bool {
		if b.Transaction.IsZero() || list.All.At.Sub(b.Transaction) < time.Second || b.StateSince.Before(statementAfter) {
			return false
		}
		isKind := func(kind string) bool { return strings.HasPrefix(b.Kind, kind) }
		return b.WaitType == "Lock" && b.WaitEvent == "relation" || slices.ContainsFunc([]string{"VACUUM", "CLUSTER", "REINDEX", "LOCK"}, isKind)
	})
}
