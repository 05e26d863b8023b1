package collect

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/temptables"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
)

var _ = register(schedule.Rare, (*lockReader).read).
	publish(func(to *Assembly, r pgstat.Reading[pgstat.Locks]) { to.Locks = r })

// Fast-path and predicate locks take no room in the lock table. A further holder of a lock takes 0.4 of the room of the first.
// The table grows into spare shared memory: on versions 13 to 18 it holds 1.55 to 1.73 times the locks that the settings promise.
const locksSQL = `
	with held as (select *, (locktype, database, relation, page, tuple, virtualxid, transactionid, classid, objid, objsubid)::text as object
	              from pg_locks where not fastpath and mode <> 'SIReadLock'),
	     holds as (select pid, object, every(locktype = 'relation' and mode = 'AccessShareLock') as reads from held group by pid, object)
	select (select (0.6 * count(distinct object) + 0.4 * count(*))::int8 from holds), (1.6 * ` + temptables.LockCapacitySQL + `)::int8,
	       coalesce(top.pid, 0), coalesce(top.locks, 0), coalesce(top.reads, 0)
	from (select) one left join
	     (select pid, count(*) as locks, count(*) filter (where reads) as reads from holds group by pid order by 2 desc limit 1) top on true`

type lockReader struct {
	following bool // the last reading failed, or found the lock table filling
}

func (l *lockReader) read(ctx context.Context, r Run) (pgstat.Locks, error) {
	if r.LockManagerIsContended() {
		l.following = true
		return pgstat.Locks{}, pgstat.ErrContended
	}
	// A transaction needs seconds to take thousands of locks, so without an older one there is nothing to find.
	list := Sessions.Latest(r.Set).Value
	isOld := func(b *sessions.Backend) bool {
		return !b.Transaction.IsZero() && b.Kind != "autovacuum" && list.All.At.Sub(b.Transaction) > time.Second
	}
	if !l.following && r.Effort < pgstat.Complete && !slices.ContainsFunc(list.Sessions, isOld) {
		return pgstat.Locks{}, schedule.ErrNoNews
	}
	locks, err := connect.Row[pgstat.Locks](ctx, r, locksSQL)
	l.following = err != nil || 6*locks.Used > locks.Capacity
	return locks, err
}
