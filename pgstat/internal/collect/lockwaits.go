package collect

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
)

var _ = register(schedule.Tick, (*lockWaitReader).read).
	publish(func(to *Assembly, r pgstat.Reading[[]pgstat.LockWait]) { to.LockWaits = r })

// Catalogs have the same oids in every database. The detour through JSON lets version 13 lack waitstart.
const blockersSQL = `
	select pid, coalesce((to_jsonb(l) ->> 'waitstart')::timestamptz, statement_timestamp()),
	       case when locktype = 'relation' and relation < 10000 then relation::regclass::text else '' end,
	       array(select distinct unnest(pg_blocking_pids(pid)) order by 1)
	from pg_locks l where not granted and pid = any($1::int4[])`

type blockersRow struct {
	PID      int32
	Since    time.Time
	Catalog  string
	Blockers []int32
}

// A lockWaitReader finds who blocks whom. Asking stops the lock manager for a moment,
// so it asks only about long waits, and keeps an answer while the sessions show no change.
type lockWaitReader struct {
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
	pgstat.LockWait
	waiter      *sessions.Backend
	seen, asked time.Time
}

func (l *lockWaitReader) read(ctx context.Context, r Run) (found []pgstat.LockWait, err error) {
	reading, err := Sessions.Require(ctx, r)
	if err != nil {
		return nil, err
	}
	list := reading
	if list.Hidden {
		_, err := waits.Require(ctx, r) // it names the grant
		return nil, err
	}
	l.follow(list)
	if len(l.followed) == 0 {
		return nil, nil
	}
	if err := l.ask(ctx, r, l.due(r, list), list.All.At); err != nil {
		return nil, err
	}
	guessStart := !Server.Latest(r.Set).Value.TellsWaitStart()
	for _, w := range l.followed {
		wait := w.LockWait
		if guessStart && !w.asked.IsZero() {
			wait.Since = w.guessStart(list)
		}
		found = append(found, wait)
	}
	slices.SortFunc(found, func(a, b pgstat.LockWait) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.PID, b.PID)) })
	return found, nil
}

func (l *lockWaitReader) follow(list sessions.List) {
	followed, now := map[waitID]*followedWait{}, list.All.At
	for _, b := range list.Sessions {
		if b.WaitType == "Lock" && now.Sub(b.StateSince) >= time.Second {
			id := waitID{b.PID, b.StateSince.UnixMicro(), b.WaitEvent}
			followed[id] = cmp.Or(l.followed[id], &followedWait{LockWait: notAsked(b.PID, now), waiter: b, seen: now})
		}
	}
	l.followed = followed
}

func notAsked(pid int32, now time.Time) pgstat.LockWait {
	return pgstat.LockWait{PID: pid, Since: now, WhyUnknown: pgstat.ErrPostponed}
}

// due returns the waits to ask about now, the oldest statements first, since they are nearest the root.
func (l *lockWaitReader) due(r Run, list sessions.List) []*followedWait {
	const mostAtOnce, mostIfContended, longestTrust = 32, 4, 15 * time.Second
	urged := r.Effort >= pgstat.Complete
	due := slices.DeleteFunc(slices.Collect(maps.Values(l.followed)), func(w *followedWait) bool {
		isNew := w.seen.Equal(list.All.At) && w.asked.IsZero() // most waits are over by the next list
		return !urged && (isNew || time.Since(w.asked) < longestTrust && !w.blockerHasMovedOn(list))
	})
	slices.SortFunc(due, func(a, b *followedWait) int {
		return cmp.Or(a.asked.Compare(b.asked), a.waiter.StateSince.Compare(b.waiter.StateSince))
	})
	most, contended := mostAtOnce, r.LockManagerIsContended()
	if contended {
		most = mostIfContended
		for _, w := range due {
			if w.asked.IsZero() || w.blockerHasMovedOn(list) {
				w.Blockers, w.WhyUnknown = nil, pgstat.ErrContended
			}
		}
	}
	if !urged && (contended || time.Since(l.asked) < min(lockRecheck, r.Period(schedule.Slow))) {
		return nil
	}
	return due[:min(len(due), most)]
}

func (w *followedWait) blockerHasMovedOn(list sessions.List) bool {
	return w.waiter.WaitEvent != "advisory" && slices.ContainsFunc(w.Blockers, func(pid int32) bool {
		b := list.Find(pid)
		return pid != 0 && (b == nil || b.Transaction.IsZero() || b.Transaction.After(w.asked))
	})
}

func (l *lockWaitReader) ask(ctx context.Context, r Run, due []*followedWait, now time.Time) error {
	if len(due) == 0 {
		return nil
	}
	pids := make([]int32, len(due))
	for i, w := range due {
		pids[i] = w.PID
	}
	l.asked = time.Now()
	rows, err := connect.Rows[blockersRow](ctx, r, blockersSQL, pids)
	if err != nil {
		return err
	}
	answers := Index(rows, func(row blockersRow) int32 { return row.PID })
	for _, w := range due {
		answer := notAsked(w.PID, now) // if the wait has just ended
		if row := answers[w.PID]; len(row.Blockers) > 0 {
			answer = pgstat.LockWait{PID: w.PID, Since: row.Since, Catalog: row.Catalog, Blockers: row.Blockers}
		}
		if !slices.Equal(answer.Blockers, w.Blockers) && !w.asked.IsZero() {
			w.seen = now
		}
		w.LockWait, w.asked = answer, time.Now()
	}
	return nil
}

// guessStart is for version 13. Once a wait has been watched for a few seconds, it is taken to
// have begun with the statement or with the blockers' transactions, whichever is later.
func (w *followedWait) guessStart(list sessions.List) time.Time {
	const longEnough = 3 * time.Second
	if list.All.At.Sub(w.seen) < longEnough {
		return w.seen
	}
	earliest := w.seen
	for _, pid := range w.Blockers {
		if began := cmp.Or(list.Find(pid), &sessions.Backend{}).Transaction; began.Before(earliest) {
			earliest = began
		}
	}
	return slices.MaxFunc([]time.Time{earliest, w.waiter.StateSince}, time.Time.Compare)
}
