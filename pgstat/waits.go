package pgstat

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

// waitsSQL avoids pg_stat_activity, which copies every statement's text whichever
// columns are read. A session that waits for input from its client counts as idle.
const waitsSQL = `
	select coalesce(pg_stat_get_backend_wait_event_type(id), ''), coalesce(event, ''), count(*)::float8
	from (select id, pg_stat_get_backend_wait_event(id) as event
	      from pg_stat_get_backend_idset() id
	      where pg_stat_get_backend_dbid(id) <> 0 and pg_stat_get_backend_pid(id) <> all($1::int4[] || pg_backend_pid())
	      offset 0) backend
	where event is distinct from 'ClientRead'
	group by 1, 2`

// hidden is what the server gives in place of another role's activity.
const hidden = "<insufficient privilege>"

type waitEvent struct{ Type, Event string }

// eventOf names a wait the same way on every version. It reports false for a process
// that has nothing to do, and for one that ended while it was being read.
func eventOf(versionNum int, waitType, event string) (waitEvent, bool) {
	switch {
	case waitType == "Activity", event == "ClientRead", event == "WalSenderWaitForWAL", event == "WalSenderWaitForWal",
		strings.HasPrefix(waitType, "<"), strings.HasPrefix(event, "<"):
		return waitEvent{}, false
	case waitType == "" || event == "":
		return waitEvent{OnCPU, OnCPU}, true
	case waitType == "LWLock" && versionNum >= 170000 && versionNum <= 170002:
		event = strings.TrimSuffix(event, "Lock")
	}
	return waitEvent{waitType, event}, true
}

type waitReader struct {
	conns    *monitorConns
	sessions *source[sessionList]

	samples window.Tally[waitEvent]
	listed  time.Time // of the last list of sessions that was used as a sample
}

func (r *waitReader) read(ctx context.Context, meter *pace.Meter) (Waits, error) {
	sample, err := r.sample(ctx, meter)
	if err != nil {
		return Waits{}, err
	}
	for event := range sample {
		// These waits are over in milliseconds, so sample faster while there are any.
		meter.Hurry = meter.Hurry || event.Type == "LWLock" || event.Type == "IO"
	}
	now := time.Now()
	r.samples.Add(now, sample)
	return Waits{Average: ranked(r.samples.Mean(now, time.Minute)), Latest: ranked(r.samples.Mean(now, time.Second))}, nil
}

// sample asks the server only if the sessions have not just been listed.
func (r *waitReader) sample(ctx context.Context, meter *pace.Meter) (map[waitEvent]float64, error) {
	if list := r.sessions.Fresh(); list.Known() && !list.Value.hidden && list.At.After(r.listed) && time.Since(list.At) < schedule.ShortStep {
		r.listed = list.At
		return list.Value.waits, nil
	}
	sample := map[waitEvent]float64{}
	return sample, r.conns.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) error {
		rows, err := connect.Rows[Wait](ctx, conn, waitsSQL, r.conns.pids())
		for _, row := range rows {
			if row.Type == hidden {
				return missingGrant(conn, "pg_monitor")
			}
			if event, ok := eventOf(conn.VersionNum, row.Type, row.Event); ok {
				sample[event] += row.Sessions
			}
		}
		return err
	})
}

func ranked(means map[waitEvent]float64) []Wait {
	waits := make([]Wait, 0, len(means))
	for event, sessions := range means {
		waits = append(waits, Wait{event.Type, event.Event, sessions})
	}
	slices.SortFunc(waits, compareWaits)
	return waits
}

func compareWaits(a, b Wait) int {
	return cmp.Or(cmp.Compare(b.Sessions, a.Sessions), cmp.Compare(a.Type, b.Type), cmp.Compare(a.Event, b.Event))
}
