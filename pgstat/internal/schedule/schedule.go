// Package schedule runs readers in the background and says when their results
// are ready to publish.
//
// Each [Source] has its own goroutine and its own share of a core, so one that
// hangs or is costly holds up no other. Waking the process costs more than most
// readings do, so all readings start on common ticks.
package schedule

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// ShortStep is the time between the readings of a source that is in a hurry.
	ShortStep = 250 * time.Millisecond

	defaultInterval  = time.Second
	shortestInterval = 50 * time.Millisecond
	// tickWait is the longest that publishing waits for the readings of a tick.
	tickWait = 60 * time.Millisecond
	// batchWait lets results that arrive close together, between ticks, be published at once.
	batchWait = 5 * time.Millisecond
)

// A Schedule starts the readings of the sources that were added to it.
type Schedule struct {
	created  time.Time
	jobs     []*job
	finished chan *job

	interval *atomic.Int64
	refresh  atomic.Bool
	changed  chan struct{} // tells Run to look at interval and refresh again

	publishBy time.Time // zero while there is nothing to publish
}

// A job is the part of a Source that does not depend on the type of its value.
type job struct {
	source interface {
		serve(context.Context)
		serveOne(context.Context) (cost time.Duration)
		begin(asked bool)
		tried() bool
		stuck() time.Duration
	}
	woken, urged atomic.Bool

	// The source sets these before it reports that it has finished.
	affordable, due  time.Time
	hurried, resting bool

	running bool
	asked   bool // a refresh has not been served yet
	urgent  bool // publish its result without waiting for a tick
	awaited bool // publishing waits for it
}

// New returns a schedule with no sources. For the interval, see [Schedule.SetInterval].
func New(interval time.Duration) *Schedule {
	s := &Schedule{created: time.Now(), interval: new(atomic.Int64), finished: make(chan *job), changed: make(chan struct{}, 1)}
	s.SetInterval(interval)
	return s
}

// Interval is the time between ticks.
func (s *Schedule) Interval() time.Duration { return time.Duration(s.interval.Load()) }

// SetInterval changes the time between ticks, to no less than 50 ms. Zero or less means a second.
func (s *Schedule) SetInterval(interval time.Duration) {
	if interval <= 0 {
		interval = defaultInterval
	}
	s.interval.Store(int64(max(interval, shortestInterval)))
	s.notify()
}

// Refresh has every source read now, whatever that costs.
func (s *Schedule) Refresh() {
	s.refresh.Store(true)
	s.notify()
}

func (s *Schedule) notify() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// AllTried reports whether every source has had its first chance to give a value.
func (s *Schedule) AllTried() bool {
	return !slices.ContainsFunc(s.jobs, func(j *job) bool { return !j.source.tried() })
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

// Run calls publish at every tick, and sooner while the first readings come in.
// It returns why it stopped: the end of ctx, or a panic outside the readers.
func (s *Schedule) Run(ctx context.Context, publish func()) error {
	ctx, stop := context.WithCancelCause(ctx)
	stop(Guard(func() {
		for _, j := range s.jobs {
			// Nothing waits for this goroutine: a hung mount may block it for ever.
			go func() { stop(Guard(func() { j.source.serve(ctx) })) }()
		}
		s.loop(ctx, publish)
	}))
	return context.Cause(ctx)
}

func (s *Schedule) loop(ctx context.Context, publish func()) {
	for _, j := range s.jobs {
		j.start()
		j.urgent = true
	}
	timer := time.NewTimer(0)
	for last := s.created; ; {
		timer.Reset(time.Until(s.nextWaking(last)))
		select {
		case j := <-s.finished:
			s.finish(j)
		case <-timer.C:
		case <-s.changed:
			s.startUrged()
		case <-ctx.Done():
			return
		}
		now := time.Now()
		switch {
		case s.refresh.Swap(false):
			for _, j := range s.jobs {
				j.asked = true
			}
			s.startDue(now)
		case !now.Before(s.nextStep(last, s.Interval())):
			last = now
			s.startDue(now)
		case !now.Before(s.nextStep(last, ShortStep)):
			last = now
			s.startHurried(now)
		}
		if !s.publishBy.IsZero() && !now.Before(s.publishBy) {
			for _, j := range s.jobs {
				// A late result waits for the next tick only if that is at most a second away.
				j.urgent, j.awaited = j.urgent || j.awaited && s.Interval() > time.Second, false
			}
			s.publishBy = time.Time{}
			publish()
		}
	}
}

// nextStep returns the first time after t at which the schedule's age is a multiple of step.
func (s *Schedule) nextStep(t time.Time, step time.Duration) time.Time {
	return s.created.Add(t.Sub(s.created).Truncate(step) + step)
}

func (s *Schedule) startDue(now time.Time) {
	deadline := now
	for _, j := range s.jobs {
		if !j.running && (j.asked || j.isDue(now)) {
			j.start()
			j.awaited, deadline = true, now.Add(tickWait)
		}
	}
	s.publishNoLaterThan(deadline)
}

func (s *Schedule) startUrged() {
	for _, j := range s.jobs {
		if j.urged.Swap(false) {
			if j.asked = true; !j.running {
				j.start()
			}
		}
	}
}

func (s *Schedule) startHurried(now time.Time) {
	for _, j := range s.jobs {
		if j.inAHurry() && !now.Before(j.affordable) {
			j.start()
		}
	}
}

func (j *job) isDue(now time.Time) bool {
	return !now.Before(j.affordable) && (j.woken.Load() || !now.Before(j.due))
}

func (j *job) inAHurry() bool { return !j.running && j.hurried }

func (j *job) start() {
	j.woken.Store(false)
	j.source.begin(j.asked)
	j.running, j.urgent, j.asked = true, j.asked, false
}

func (s *Schedule) finish(j *job) {
	awaited, urgent := j.awaited, j.urgent
	j.running, j.awaited = false, false
	switch {
	case slices.ContainsFunc(s.jobs, func(j *job) bool { return j.awaited }):
	case awaited:
		s.publishNoLaterThan(time.Now())
	case urgent:
		s.publishNoLaterThan(time.Now().Add(batchWait))
	}
	if j.asked {
		j.start()
	}
}

func (s *Schedule) publishNoLaterThan(deadline time.Time) {
	if s.publishBy.IsZero() || deadline.Before(s.publishBy) {
		s.publishBy = deadline
	}
}

func (s *Schedule) nextWaking(last time.Time) time.Time {
	next := s.nextStep(last, s.Interval())
	if soon := s.nextStep(last, ShortStep); soon.Before(next) && slices.ContainsFunc(s.jobs, (*job).inAHurry) {
		next = soon
	}
	if !s.publishBy.IsZero() && s.publishBy.Before(next) {
		return s.publishBy
	}
	return next
}
