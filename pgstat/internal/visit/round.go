package visit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/conns"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// An appointment is a visit that is to be made.
type appointment struct {
	*candidate
	effort pgstat.Effort
}

// round makes the visits that are due.
func (v *Visitor) round(ctx context.Context, r collect.Run) error {
	if err := v.prepare(ctx, r); err != nil {
		return err
	}
	due := v.due(r, time.Now())
	var next atomic.Int64
	var visitors sync.WaitGroup
	var meters [conns.MostVisits]schedule.Meter
	for i := range min(len(due), len(meters)) {
		visitors.Go(func() {
			for n := next.Add(1) - 1; n < int64(len(due)) && ctx.Err() == nil; n = next.Add(1) - 1 {
				r.Allow(longestVisit)
				meters[i].Effort = due[n].effort
				_ = schedule.Guard(func() { v.visit(ctx, &meters[i], due[n].candidate) }) // each reading is guarded too, and says so
			}
		})
	}
	visitors.Wait()
	for i := range meters {
		r.Cost += meters[i].Cost
	}
	return nil
}

const longestVisit = 2 * time.Minute

// prepare waits for what the first ranking needs. Readings of the cluster report their own failures.
func (v *Visitor) prepare(ctx context.Context, r collect.Run) error {
	facts, err := collect.Server.Require(ctx, r)
	if err != nil {
		return err
	}
	if facts.Pooled {
		v.resolveAlias(ctx, r, facts)
	}
	if r.Effort < pgstat.Complete && !v.rounds.Latest().At.IsZero() {
		return nil
	}
	_, _ = collect.Writes.Require(ctx, r)
	_, _ = collect.CatalogFiles.Require(ctx, r)
	if v.effort >= pgstat.Quick {
		_, _ = collect.RAMSizes.Require(ctx, r)
		_, _ = collect.DiskSizes.Require(ctx, r)
	}
	v.Assemble(&pgstat.Snapshot{TakenAt: time.Now()})
	return nil
}

// resolveAlias asks a pooler which database it means by the operator's name.
func (v *Visitor) resolveAlias(ctx context.Context, r collect.Run, facts collect.ServerFacts) {
	isListed := slices.ContainsFunc(facts.Databases, func(d collect.ListedDatabase) bool { return d.Name == v.only })
	if v.only == "" || isListed {
		return
	}
	// If it fails, the snapshot says that there is no such database.
	_ = r.QueryIn(ctx, v.dialAs, func(ctx context.Context, conn *connect.Conn) error {
		name, err := connect.Value[string](ctx, conn, `select current_database()::text`)
		if err == nil {
			v.mu.Lock()
			defer v.mu.Unlock()
			v.only, v.focus.name = name, name
		}
		return err
	})
}

// due lists the focus if it is due, and one other database. For one snapshot, it lists all that this still lacks.
func (v *Visitor) due(r collect.Run, now time.Time) (due []appointment) {
	const betweenRoutineVisits, few = time.Minute, 5
	ranking, urged := v.latestRanking(), r.Effort >= pgstat.Complete
	p := pace{r.Period(schedule.Slow), r.Period(schedule.Rare)}
	if v.effort == pgstat.Steady && r.LockManagerIsContended() { // each visit begins with a reading of pg_locks
		p = pace{4 * p.slow, 4 * p.rare}
	}
	working := 0
	for i, c := range ranking {
		rest, _ := c.rest(now, p)
		effort, unseen := pgstat.Steady, now.Sub(c.last.at)
		switch {
		case v.effort > pgstat.Steady && c.last.count == 0 && c.owesReading(now, v.effort, false):
			// A thorough reading takes time, so it is for the few worst, and the few worst of those at work.
			if c.working(now) {
				working++
			}
			effort = min(v.effort, pgstat.Complete)
			if i < few || c.working(now) && working <= few {
				effort = v.effort
			}
		case v.effort > pgstat.Steady && c.owesReading(now, v.effort, true) && unseen >= min(rest, p.rare):
		case v.effort >= pgstat.Complete && !c.hostKnowsChurn && i < few && c.working(now) && unseen >= p.slow: // only visits show its storms
		case c.isFocus && urged:
			effort = pgstat.Complete
		case !c.isFocus || unseen < rest:
			continue
		}
		due = append(due, appointment{c, effort})
	}
	if v.effort > pgstat.Steady || r.Age() < warmUp && !urged {
		return due
	}
	other, routine := mostOverdue(ranking, now, p)
	if other == nil && routine != nil && (urged || now.Sub(v.lastRoutine) >= betweenRoutineVisits) {
		other, v.lastRoutine = routine, now
	}
	if other != nil {
		due = append(due, appointment{other, pgstat.Steady})
	}
	return due
}

func (v *Visitor) visit(ctx context.Context, meter *schedule.Meter, c *candidate) {
	v.mu.Lock()
	its := v.databases[c.listed]
	if its == nil {
		its = &visited{database: newDatabase(v.set, c.listed, v.accounts)}
		v.databases[c.listed] = its
	}
	v.mu.Unlock()

	its.isFocus = c.isFocus
	its.quiet = !c.isFocus && c.worked.IsZero() && c.hostKnowsChurn && meter.Effort < pgstat.Thorough &&
		collect.CatalogFiles.Latest(v.set).Value.AllUnder(c.listed, leastMeasured)
	last := lastVisit{at: time.Now(), count: c.last.count + 1, early: v.set.Age() < warmUp, hostBytes: c.hostBytes}
	err := its.visit(ctx, meter, cmp.Or(v.dialAs, c.Name))
	_, isLocked := errors.AsType[*connect.CatalogLockError](err)
	last.failed = err != nil && !c.closed
	last.gone = connect.Refused(err, connect.NoDatabase) && !collect.Server.Latest(v.set).Value.Pooled
	if last.gone {
		collect.Server.In(v.set).Wake()
	}
	if isLocked && c.CatalogLock == nil {
		collect.CatalogLocks.In(v.set).Urge(pgstat.Complete)
	}

	v.mu.Lock()
	defer v.mu.Unlock()
	its.last = last
}
