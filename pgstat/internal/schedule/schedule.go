// Package schedule runs readers in the background, within a budget, and says when their results are ready to publish.
//
// Each reading has its own goroutine, so one that hangs or is costly holds up no other.
// Waking the process costs more than most readings do, so they all start on common ticks.
package schedule

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
)

const (
	shortestInterval = 50 * time.Millisecond
	// tickWait is the longest that publishing waits for the readings of a tick.
	tickWait = 60 * time.Millisecond
	// batchWait lets results that arrive close together, between ticks, be published at once.
	batchWait = 5 * time.Millisecond
	// On a large server a snapshot takes long to make. The wait is then so many times that, up to longestBatchWait.
	waitPerPublish   = 20
	longestBatchWait = 200 * time.Millisecond
)

// A Schedule starts the jobs that were added to it.
type Schedule struct {
	*Budget
	least    pgstat.Effort
	created  time.Time
	interval atomic.Int64
	jobs     []*Job

	changed chan struct{} // the interval has changed, or a job was urged
	late    chan struct{} // a result has come that should not wait for the next tick
}

// New returns a schedule with no jobs. For the interval, see [Schedule.SetInterval]. No reading has less than the given effort.
func New(interval time.Duration, budget *Budget, least pgstat.Effort) *Schedule {
	s := &Schedule{Budget: budget, least: least, created: time.Now(), changed: make(chan struct{}, 1), late: make(chan struct{}, 1)}
	s.SetInterval(interval)
	return s
}

// Add adds a job, before the schedule runs.
func (s *Schedule) Add(job *Job) { s.jobs = append(s.jobs, job) }

// Age is the time since the schedule was made.
func (s *Schedule) Age() time.Duration { return time.Since(s.created) }

// Interval is the time between ticks.
func (s *Schedule) Interval() time.Duration { return time.Duration(s.interval.Load()) }

// SetInterval changes the time between ticks, to no less than 50 ms. Zero or less means a second.
func (s *Schedule) SetInterval(interval time.Duration) {
	if interval <= 0 {
		interval = time.Second
	}
	s.interval.Store(int64(max(interval, shortestInterval)))
	notify(s.changed)
}

// Period is the time between the readings of a cadence.
func (s *Schedule) Period(cadence Cadence) time.Duration {
	return time.Duration(cadence) * min(s.Interval(), time.Second)
}

// Urge is [Job.Urge] for every job.
func (s *Schedule) Urge(effort pgstat.Effort) {
	for _, job := range s.jobs {
		job.Urge(effort)
	}
}

// Wake is [Job.Wake] for every job.
func (s *Schedule) Wake() {
	for _, job := range s.jobs {
		job.Wake()
	}
}

// AllTried reports whether every job has had its first chance to give a value.
func (s *Schedule) AllTried() bool {
	all := true
	for _, job := range s.jobs {
		all = job.Tried() && all
	}
	return all
}

// Guard runs work, and returns a panic in it as an error. A panic in the
// background would otherwise end the process with the terminal in raw mode.
func Guard(work func()) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("a fault in pgtempest: %v", fault)
		}
	}()
	work()
	return nil
}

// Run calls publish at every tick, and sooner when a first reading or an urged one comes in. It returns when ctx ends.
func (s *Schedule) Run(ctx context.Context, publish func()) {
	s.start(ctx, true)
	timer := time.NewTimer(0)
	for last, batch := s.created, batchWait; ; {
		timer.Reset(time.Until(s.nextStep(last, s.Interval())))
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
			s.start(ctx, false)
			continue
		case <-s.late:
			time.Sleep(batch)
		case now := <-timer.C:
			s.pay(now.Sub(last))
			last = now
			waitFor(s.start(ctx, true), timer)
		}
		select {
		case <-s.late: // it is in this snapshot
		default:
		}
		began := time.Now()
		publish()
		batch = min(max(batchWait, waitPerPublish*time.Since(began)), longestBatchWait)
	}
}

// start starts the jobs that are urged, and at a tick those that are due.
func (s *Schedule) start(ctx context.Context, isTick bool) (ends []<-chan struct{}) {
	// All begin before any runs, so that a reader finds those that it uses under way.
	var begun []*Job
	for _, job := range s.jobs {
		if end := job.begin(isTick); end != nil {
			begun, ends = append(begun, job), append(ends, end)
		}
	}
	for _, job := range begun {
		go job.run(ctx) // nothing waits for it: a hung mount may block it for ever
	}
	return ends
}

func waitFor(ends []<-chan struct{}, timer *time.Timer) {
	timer.Reset(tickWait)
	for _, end := range ends {
		select {
		case <-end:
		case <-timer.C:
			return
		}
	}
}

// next returns when a cadence is next due after a time.
func (s *Schedule) next(after time.Time, cadence Cadence) time.Time {
	return s.nextStep(after, s.Period(cadence))
}

// nextStep returns the first time after t at which the schedule's age is a multiple of step.
func (s *Schedule) nextStep(t time.Time, step time.Duration) time.Time {
	return s.created.Add(t.Sub(s.created).Truncate(step) + step)
}

func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// Sleep waits for a time, or until ctx ends.
func Sleep(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}
