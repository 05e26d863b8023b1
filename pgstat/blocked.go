package pgstat

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// A LockWait is a session that waits for a lock, in a statement that is over a second old.
type LockWait struct {
	PID int32
	// Since is when the wait began. On PostgreSQL 13, or if Blockers are unknown, it may have begun earlier.
	Since time.Time
	// Catalog is the system catalog that it wants to lock, if any.
	Catalog string
	// Blockers hold the lock, or are ahead in its queue. A prepared transaction is pid 0.
	Blockers []int32
	// WhyUnknown is set if the server was not asked for Blockers.
	WhyUnknown string
}

// LockWaitOf returns a session's entry in LockWaits. It has no Blockers if there is none.
func (s *Snapshot) LockWaitOf(pid int32) LockWait {
	if i := slices.IndexFunc(s.LockWaits.Value, func(w LockWait) bool { return w.PID == pid }); i >= 0 && s.LockWaits.Known() {
		return s.LockWaits.Value[i]
	}
	return LockWait{PID: pid}
}

// Catalogs have the same oids in every database. The detour through JSON lets version 13 lack waitstart.
const blockersSQL = `
	select pid, coalesce((to_jsonb(l) ->> 'waitstart')::timestamptz, statement_timestamp()),
	       case when locktype = 'relation' and relation < 10000 then relation::regclass::text else '' end,
	       array(select distinct unnest(pg_blocking_pids(pid)) order by 1), ''
	from pg_locks l where not granted and pid = any($1::int4[])`

// A lockWaitReader finds who blocks whom. Asking stops the lock manager for a moment,
// so it asks only about long waits, and keeps an answer while the sessions show no change.
type lockWaitReader struct {
	conns    *serverConns
	sessions *source[sessionList]
	waits    *source[Waits]
	thorough bool

	followed map[waitID]*followedWait
	asked    time.Time
}

// A waitID is one kind of wait in one statement.
type waitID struct {
	pid       int32
	statement int64
	event     string
}

type followedWait struct {
	LockWait
	waiter         *backend
	seen, asked    time.Time
	startIsGuessed bool
}

func (r *lockWaitReader) read(ctx context.Context, meter *pace.Meter) ([]LockWait, error) {
	list, err := r.sessions.Require(ctx)
	if err != nil {
		return nil, err
	}
	if list.hidden {
		_, err := r.waits.Require(ctx) // it names the grant
		return nil, err
	}
	if r.follow(list); len(r.followed) == 0 {
		return nil, nil
	}
	byPID := index(list.sessions, func(b *backend) int32 { return b.PID })
	if err := r.ask(ctx, meter, r.due(byPID, list.all.At, meter.Asked), list.all.At); err != nil {
		return nil, err
	}
	waits := make([]LockWait, 0, len(r.followed))
	for _, w := range r.followed {
		waits = append(waits, w.dated(byPID, list.all.At))
	}
	slices.SortFunc(waits, func(a, b LockWait) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.PID, b.PID)) })
	return waits, nil
}

func (r *lockWaitReader) follow(list sessionList) {
	var followed map[waitID]*followedWait
	for _, b := range list.sessions {
		if b.WaitType != "Lock" || list.all.At.Sub(b.StateSince) < time.Second {
			continue
		}
		if followed == nil {
			followed = map[waitID]*followedWait{}
		}
		id := waitID{b.PID, b.StateSince.UnixMicro(), b.WaitEvent}
		followed[id] = cmp.Or(r.followed[id], &followedWait{
			LockWait: LockWait{PID: b.PID, Since: list.all.At, WhyUnknown: clue.Postponed}, waiter: b, seen: list.all.At,
		})
	}
	r.followed = followed
}

// due returns the waits to ask about now, the oldest statements first, since they are nearest the root.
func (r *lockWaitReader) due(byPID map[int32]*backend, now time.Time, asked bool) []*followedWait {
	const mostAtOnce, mostIfContended, longestTrust = 32, 4, 15 * time.Second
	waits := slices.DeleteFunc(slices.Collect(maps.Values(r.followed)), func(w *followedWait) bool {
		isNew := w.seen.Equal(now) && w.asked.IsZero() // most waits are over by the next list
		return !asked && (isNew || time.Since(w.asked) < longestTrust && !w.blockerHasMovedOn(byPID))
	})
	slices.SortFunc(waits, func(a, b *followedWait) int {
		return cmp.Or(a.asked.Compare(b.asked), a.waiter.StateSince.Compare(b.waiter.StateSince))
	})
	most, rest := mostAtOnce, lockRecheck
	if r.thorough {
		rest = time.Second
	}
	if lockManagerIsContended(r.waits) {
		for _, w := range waits {
			if w.asked.IsZero() || w.blockerHasMovedOn(byPID) {
				w.Blockers, w.WhyUnknown = nil, clue.Contended
			}
		}
		if most = mostIfContended; !asked && (!r.thorough || !r.asked.IsZero()) {
			return nil // only the operator may ask now, and doctor does so once
		}
	}
	if !asked && time.Since(r.asked) < rest {
		return nil
	}
	return waits[:min(len(waits), most)]
}

func (w *followedWait) blockerHasMovedOn(byPID map[int32]*backend) bool {
	return w.waiter.WaitEvent != "advisory" && slices.ContainsFunc(w.Blockers, func(pid int32) bool {
		b, listed := byPID[pid]
		return pid != 0 && (!listed || b.Transaction.IsZero() || b.Transaction.After(w.asked))
	})
}

func (r *lockWaitReader) ask(ctx context.Context, meter *pace.Meter, waits []*followedWait, now time.Time) error {
	if len(waits) == 0 {
		return nil
	}
	pids := make([]int32, len(waits))
	for i, w := range waits {
		pids[i] = w.PID
	}
	r.asked = time.Now()
	return r.conns.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) error {
		rows, err := connect.Rows[LockWait](ctx, conn, blockersSQL, pids)
		if err != nil {
			return err
		}
		answers := index(rows, func(w LockWait) int32 { return w.PID })
		for _, w := range waits {
			answer, waiting := answers[w.PID]
			if !waiting || len(answer.Blockers) == 0 { // the wait has just ended
				answer = LockWait{PID: w.PID, Since: now, WhyUnknown: clue.Postponed}
			}
			if w.startIsGuessed = !clue.TellsWaitStart(conn.VersionNum); !slices.Equal(answer.Blockers, w.Blockers) && !w.asked.IsZero() {
				w.seen = now
			}
			w.LockWait, w.asked = answer, time.Now()
		}
		return nil
	})
}

// dated returns the wait with its start. Version 13 does not tell that. Once a wait has been watched for
// a few seconds, it is taken to have begun with the statement or with the blockers' transactions, whichever is later.
func (w *followedWait) dated(byPID map[int32]*backend, now time.Time) LockWait {
	const longEnough = 3 * time.Second
	wait := w.LockWait
	if !w.startIsGuessed {
		return wait
	}
	if wait.Since = w.seen; now.Sub(w.seen) < longEnough {
		return wait
	}
	earliest := w.seen
	for _, pid := range w.Blockers {
		if b := byPID[pid]; b == nil || b.Transaction.Before(earliest) {
			earliest = cmp.Or(b, &backend{}).Transaction
		}
	}
	wait.Since = slices.MaxFunc([]time.Time{earliest, w.waiter.StateSince}, time.Time.Compare)
	return wait
}
