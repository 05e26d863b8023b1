package monitor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// Take returns one snapshot. It watches for the given time, which must be over
// a second for rates to be known, and then until every reading has been tried.
func Take(ctx context.Context, config Config, effort pgstat.Effort, watch time.Duration) (pgstat.Snapshot, error) {
	return TakeWhile(ctx, config, effort, watch, never)
}

// TakeWhile is [Take], but goes on watching for as long as a function says so of the latest snapshot.
func TakeWhile(ctx context.Context, config Config, effort pgstat.Effort, watch time.Duration, goOn func(*pgstat.Snapshot) bool) (
	pgstat.Snapshot, error,
) {
	m := startOnce(ctx, config, effort)
	defer m.Close()
	return m.complete(ctx, watch, goOn)
}

func never(*pgstat.Snapshot) bool { return false }

// TakeSession is a quick [TakeWhile] for one session: the snapshot's Sessions hold only that one.
func TakeSession(ctx context.Context, config Config, watch time.Duration, goOn func(*pgstat.Snapshot) bool, pid int32) (
	s pgstat.Snapshot, tables pgstat.Reading[[]pgstat.TempTable], err error,
) {
	m := startOnce(ctx, config, pgstat.Quick)
	defer m.Close()
	s, err = m.complete(ctx, watch, goOn)
	if err := cmp.Or(err, s.Sessions.Missing.Err()); err != nil {
		return s, tables, err
	}
	i := slices.IndexFunc(s.Sessions.Value, func(s pgstat.Session) bool { return s.PID == pid })
	if i < 0 {
		return s, tables, fmt.Errorf("no session has pid %d: pgtempest status --json lists them all", pid)
	}
	s.Sessions.Value = s.Sessions.Value[i : i+1]
	tables.Value, err = m.TempTables(ctx, s.Sessions.Value[0])
	tables.At, tables.Missing = time.Now(), pgstat.ReasonOf(err)
	return s, tables, nil
}

func startOnce(ctx context.Context, config Config, effort pgstat.Effort) *Monitor {
	const interval = 250 * time.Millisecond
	return start(ctx, config, schedule.New(interval, schedule.NewBudget(oneSnapshotBudget), pgstat.Quick), max(effort, pgstat.Quick))
}

func (m *Monitor) complete(ctx context.Context, watch time.Duration, goOn func(*pgstat.Snapshot) bool) (s pgstat.Snapshot, _ error) {
	needsRates := watch > time.Second
	for s = range m.Snapshots() {
		if m.set.Age() < watch || !m.set.AllTried() {
			continue
		}
		// On a loaded host the first of churn's two readings can be late.
		churn := collect.FileChurn.Latest(m.set)
		if needsRates && !churn.Known() && churn.Missing == nil {
			continue
		}
		spilling := collect.Spilling.Latest(m.set)
		if needsRates && !spilling.Known() && spilling.Missing == nil {
			continue
		}
		s = m.snapshot()
		s.WatchedFor = m.set.Age()
		if !m.visitor.OwesReading(needsRates) && ctx.Err() == nil && !goOn(&s) {
			return s, nil
		}
	}
	return s, cmp.Or(ctx.Err(), s.Server.Missing.Err())
}
