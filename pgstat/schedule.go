package pgstat

import (
	"context"
	"sync"
	"time"
)

// A schedule runs the sources. Their readings fall on common ticks, so that the
// process wakes once for all of them.
type schedule struct {
	sources []runner
	epoch   time.Time
	news    chan struct{} // a source has something that should not wait for a tick

	mu      sync.Mutex
	current wishes
}

// wishes are what the operator has asked for.
type wishes struct {
	interval  time.Duration
	refreshes int
	changed   chan struct{} // closed when these are replaced
}

type runner interface {
	run(context.Context)
	tried() bool
}

func newSchedule(interval time.Duration) *schedule {
	return &schedule{epoch: time.Now(), news: make(chan struct{}, 1), current: wishes{interval: interval, changed: make(chan struct{})}}
}

func (s *schedule) start(ctx context.Context) {
	for _, source := range s.sources {
		go source.run(ctx) // never waited for: a hung mount may hold it for ever
	}
}

func (s *schedule) allTried() bool {
	for _, source := range s.sources {
		if !source.tried() {
			return false
		}
	}
	return true
}

func (s *schedule) setInterval(interval time.Duration) {
	s.change(func() { s.current.interval = interval })
}

func (s *schedule) refresh() { s.change(func() { s.current.refreshes++ }) }

func (s *schedule) change(apply func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apply()
	close(s.current.changed)
	s.current.changed = make(chan struct{})
}

func (s *schedule) wishes() wishes {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *schedule) tickAfter(t time.Time, step time.Duration) time.Time {
	return s.epoch.Add(t.Sub(s.epoch).Truncate(step) + step)
}

// awaitTick waits for the first tick after t, with ticks at most finest apart
// if that is not zero. It reports whether a refresh cut the wait short.
func (s *schedule) awaitTick(ctx context.Context, t time.Time, finest time.Duration, refreshesSeen int) (refreshed bool) {
	for ctx.Err() == nil {
		asked := s.wishes()
		if asked.refreshes != refreshesSeen {
			return true
		}
		step := asked.interval
		if finest != 0 {
			step = min(step, finest)
		}
		select {
		case <-time.After(time.Until(s.tickAfter(t, step))):
			return false
		case <-asked.changed:
		case <-ctx.Done():
		}
	}
	return false
}

func (s *schedule) announce() {
	select {
	case s.news <- struct{}{}:
	default:
	}
}

// awaitNews waits until a snapshot is due, and reports false when ctx ends.
func (s *schedule) awaitNews(ctx context.Context) bool {
	// The quick readings of a tick have ended by then, and news comes in bursts.
	const grace, burst = 60 * time.Millisecond, 5 * time.Millisecond
	asked := s.wishes()
	select {
	case <-time.After(time.Until(s.tickAfter(time.Now().Add(-grace), asked.interval).Add(grace))):
	case <-s.news:
		time.Sleep(burst)
	case <-asked.changed:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
