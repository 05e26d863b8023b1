package pgstat

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// survey makes the visits for one snapshot. Only a catalog can tell that a database has no orphans, so
// a diagnosis visits them all. Those at work are visited again at the end, which gives their rates.
func (t *tour) survey(ctx context.Context, until time.Time, rank func()) {
	const timeForARate = time.Second
	_, _ = t.sources.writes.Require(ctx) // the snapshot shows their problems
	hostBytes, _ := t.sources.catalogFiles.Require(ctx)
	diagnosis := t.config.diagnosis
	working := func(r rankedDatabase) bool { return t.workedSince(r.watched, t.started) }
	rank()
	// With many databases the visits outlast the watching, and quick ticks would only compete with them.
	interval := t.schedule.Interval()
	slowDown := time.AfterFunc(time.Until(until), func() { t.schedule.SetInterval(time.Second) })
	t.visitEach(ctx, func(r rankedDatabase) bool {
		_, hostKnows := hostBytes[r.watched.OID]
		return diagnosis || !hostKnows || r.Name == t.conns.focused() || working(r) && !t.hostKnowsChurn()
	})
	slowDown.Stop()
	t.schedule.SetInterval(interval)
	sleep(ctx, time.Until(until))
	rank()
	t.mu.Lock()
	t.settled = !diagnosis // the focus must be one that was visited
	t.mu.Unlock()
	t.visitEach(ctx, func(r rankedDatabase) bool {
		return r.Name == t.conns.focused() || r.Catalogs.Problem != "" || working(r) && (diagnosis || !t.hostKnowsChurn()) ||
			diagnosis && r.watched.last.Load() == nil
	})
	rank()
	lacksRate := func(r rankedDatabase) bool {
		return r.Churn.At.IsZero() && r.Churn.Problem == "" && r.watched.last.Load() != nil
	}
	if until.Sub(t.started) > timeForARate && !t.hostKnowsChurn() && slices.ContainsFunc(t.latestRanking(), lacksRate) {
		sleep(ctx, timeForARate)
		t.visitEach(ctx, lacksRate)
	}
}

// visitEach visits the chosen databases, the worst first and two at a time. It does not wait for one that is stuck.
func (t *tour) visitEach(ctx context.Context, chosen func(rankedDatabase) bool) {
	// A thorough reading takes time, so it is for the few worst, and the few worst of those at work.
	const few = 5
	queue := slices.DeleteFunc(slices.Clone(t.latestRanking()), func(r rankedDatabase) bool { return !chosen(r) })
	amongWorst, working := make([]bool, len(queue)), 0
	for i, r := range queue {
		if amongWorst[i] = i < few; working < few && t.workedSince(r.watched, t.started) {
			amongWorst[i], working = true, working+1
		}
	}
	var taken atomic.Int64
	var visitors sync.WaitGroup
	for _, conn := range []*lazyConn{t.conns.slow, t.conns.catalog} {
		visitors.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(queue)) && ctx.Err() == nil; i = taken.Add(1) - 1 {
				if !t.visitUnlessStuck(ctx, queue[i].watched, conn, t.depthFor(queue[i].watched, amongWorst[i])) {
					return // and so is the connection
				}
			}
		})
	}
	visitors.Wait()
}

func (t *tour) depthFor(d *watchedDatabase, amongWorst bool) depth {
	layout := t.sources.layout.Latest()
	switch {
	case amongWorst && t.config.Thorough:
		return thorough
	case amongWorst, d.Name == t.conns.focused(), t.workedSince(d, t.started), d.whyClosed(t.role) != nil, !layout.Known(), !t.hostKnowsChurn():
		return ordinary
	case t.sources.catalogRelations.Latest().Value.areSmall(layout.Value, d.database):
		return glance
	}
	return ordinary
}

func (t *tour) visitUnlessStuck(ctx context.Context, d *watchedDatabase, on *lazyConn, how depth) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		t.visit(ctx, &pace.Meter{}, d, on, how) // it guards each reader against a panic
	}()
	for began := time.Now(); ; {
		select {
		case <-done:
			return true
		case <-time.After(time.Second):
			if readers := d.readers.Load(); readers != nil && readers.schedule.Stuck() || time.Since(began) > 2*slowQueryTimeout {
				return false
			}
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
