package pgstat

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/temptables"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// Fast-path and predicate locks take no room in the lock table.
const locksSQL = `
	with held as (select * from pg_locks where not fastpath and mode <> 'SIReadLock'),
	     objects as (select distinct pid, locktype, database, relation, page, tuple, virtualxid, transactionid::text, classid, objid, objsubid from held)
	select (select count(*) from (select distinct locktype, database, relation, page, tuple, virtualxid, transactionid, classid, objid, objsubid from objects) o),
	       ` + temptables.LockCapacitySQL + `,
	       coalesce(top.pid, 0), coalesce(top.locks, 0),
	       (select count(*) from (select from held where pid = top.pid and locktype = 'relation'
	                              group by database, relation having every(mode = 'AccessShareLock')) read)
	from (select) one left join (select pid, count(*) as locks from objects group by pid order by 2 desc limit 1) top on true`

type lockReader struct {
	conns    *monitorConns
	sessions *source[sessionList]
	waits    *source[Waits]
	thorough bool

	following bool // the last reading failed, or found the lock table over a quarter full
}

func (r *lockReader) read(ctx context.Context, meter *pace.Meter) (locks clue.Locks, err error) {
	if lockManagerIsContended(r.waits) {
		r.following = true
		return clue.Locks{}, errors.New(clue.Contended)
	}
	// A transaction needs seconds to take thousands of locks, so without an older one there is nothing to find.
	list := r.sessions.Latest().Value
	if !r.following && !r.thorough && !slices.ContainsFunc(list.sessions, func(s *backend) bool {
		return !s.Transaction.IsZero() && s.Kind != "autovacuum" && list.all.At.Sub(s.Transaction) > time.Second
	}) {
		return clue.Locks{}, schedule.ErrNoNews
	}
	err = r.conns.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		locks, err = connect.Row[clue.Locks](ctx, conn, locksSQL)
		return err
	})
	r.following = err != nil || 4*locks.Used > locks.Capacity
	return locks, err
}

// lockManagerIsContended reports whether sessions wait for the lock manager. Reading pg_locks would make that worse.
func lockManagerIsContended(waits *source[Waits]) bool {
	const noticeable = 0.1 // sessions
	return slices.ContainsFunc(waits.Fresh().Value.Average, func(w Wait) bool { return w.Event == "LockManager" && w.Sessions >= noticeable })
}
