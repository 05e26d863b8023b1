package collect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/conns"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

var waits = register(schedule.Tick, (*waitReader).read).
	publish(func(to *Assembly, r pgstat.Reading[pgstat.Waits]) { to.Waits = r })

// waitsSQL avoids pg_stat_activity, which copies every statement's text whichever
// columns are read. A session that waits for input from its client counts as idle.
const waitsSQL = `
	select coalesce(pg_stat_get_backend_wait_event_type(id), ''), coalesce(event, ''),
	       pg_stat_get_backend_client_port(id) is null and pg_stat_get_backend_xact_start(id) is null, count(*)::float8
	from (select id, pg_stat_get_backend_wait_event(id) as event
	      from pg_stat_get_backend_idset() id
	      where pg_stat_get_backend_dbid(id) <> 0 and pg_stat_get_backend_pid(id) <> pg_backend_pid()
	      offset 0) backend
	where event is distinct from 'ClientRead'
	group by 1, 2, 3`

type waitSample = map[sessions.WaitEvent]float64

type waitReader struct {
	samples window.Tally[sessions.WaitEvent]
	listed  time.Time // of the last list of sessions that was used as a sample
}

func (w *waitReader) read(ctx context.Context, r Run) (_ pgstat.Waits, err error) {
	sample := waitSample{}
	list := Sessions.Fresh(r)
	if list.Known() && !list.Value.Hidden && list.At.After(w.listed) {
		w.listed = list.At
		for _, b := range list.Value.Sessions {
			sample[b.Wait]++
		}
	} else if sample, err = connect.Ask(ctx, r, askForWaits); err != nil { // the list may be too costly for every tick
		return pgstat.Waits{}, err
	}
	delete(sample, sessions.WaitEvent{})
	now := time.Now()
	w.samples.Add(now, sample)
	return pgstat.Waits{Average: ranked(w.samples.Mean(now, time.Minute)), Latest: ranked(w.samples.Mean(now, time.Second))}, nil
}

func askForWaits(ctx context.Context, conn *connect.Conn) (waitSample, error) {
	rows, err := connect.Rows[struct {
		sessions.WaitEvent
		BetweenJobs bool
		Sessions    float64
	}](ctx, conn, waitsSQL)
	sample := waitSample{}
	for _, row := range rows {
		if row.Type == sessions.HiddenText {
			return nil, conns.MissingGrant(conn.User, "pg_monitor")
		}
		sample[row.Busy(conn.VersionNum, row.BetweenJobs)] += row.Sessions
	}
	return sample, err
}

func ranked(means waitSample) []pgstat.Wait {
	ranking := make([]pgstat.Wait, 0, len(means))
	for event, sessions := range means {
		ranking = append(ranking, pgstat.Wait{Type: event.Type, Event: event.Event, Sessions: sessions})
	}
	slices.SortFunc(ranking, compareWaits)
	return ranking
}

func compareWaits(a, b pgstat.Wait) int {
	return cmp.Or(cmp.Compare(b.Sessions, a.Sessions), cmp.Compare(a.Type, b.Type), cmp.Compare(a.Event, b.Event))
}

// LockManagerIsContended reports whether sessions wait for the lock manager. Reading pg_locks would make that worse.
func (r Run) LockManagerIsContended() bool {
	const noticeable = 0.1 // sessions
	return slices.ContainsFunc(waits.Fresh(r).Value.Average, func(w pgstat.Wait) bool {
		return w.Event == "LockManager" && w.Sessions >= noticeable
	})
}
