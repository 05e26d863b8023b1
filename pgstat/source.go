package pgstat

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/units"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// A cadence says how often a source is read.
type cadence struct {
	share float64       // of one core, at most
	every time.Duration // the least time between readings; zero for every tick
	// eager, if it returns other than zero, asks for readings that far apart, between ticks.
	eager  func() time.Duration
	primes bool // it has no news until its second reading, which therefore does not wait for the budget
	slow   bool // one reading may rightly take many seconds
}

// patience is how long a reading may go without progress before its section is stale.
const (
	patience     = 4 * time.Second
	slowPatience = slowQueryTimeout + patience
)

// errNoNews is a reader's way to leave its section as it is.
var errNoNews = errors.New("no news")

// A source keeps one section up to date, in a goroutine of its own.
type source[T any] struct {
	schedule *schedule
	cadence  cadence
	read     func(context.Context, *pace.Meter) (T, error)
	meter    pace.Meter
	first    chan struct{} // closed after the first reading

	mu      sync.Mutex
	section Section[T]
}

func (s *source[T]) add(to *schedule, c cadence, read func(context.Context, *pace.Meter) (T, error)) {
	s.schedule, s.cadence, s.read, s.first = to, c, read, make(chan struct{})
	to.sources = append(to.sources, s)
}

func (s *source[T]) run(ctx context.Context) {
	budget := pace.NewBudget(s.cadence.share, time.Now())
	for first, asked := true, false; ctx.Err() == nil; first = false {
		refreshes := s.schedule.wishes().refreshes
		began := time.Now()
		err := s.readOnce(ctx)
		if first {
			close(s.first)
		}
		if first || asked {
			s.schedule.announce()
		}

		next := budget.Spend(s.meter.Cost, time.Now())
		// A little early, so that it falls on the tick and not the one after.
		if rested := began.Add(s.cadence.every * 9 / 10); err == nil && rested.After(next) {
			next = rested
		}
		if s.cadence.primes && errors.Is(err, errNoNews) {
			next = time.Now()
		}
		var finest time.Duration
		if s.cadence.eager != nil {
			finest = s.cadence.eager()
		}
		asked = s.schedule.awaitTick(ctx, next, finest, refreshes)
	}
}

func (s *source[T]) readOnce(ctx context.Context) error {
	s.meter.Begin()
	defer s.meter.End()
	value, err := s.readSafely(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil:
		s.section = Section[T]{Value: value, At: time.Now()}
	case !errors.Is(err, errNoNews):
		s.section.Problem = err.Error()
	}
	return err
}

// readSafely keeps a fault in one reader from ending a console or a plan that is under way.
func (s *source[T]) readSafely(ctx context.Context) (value T, err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("a fault in pgtempest: %v", fault)
		}
	}()
	return s.read(ctx, &s.meter)
}

func (s *source[T]) get() Section[T] {
	s.mu.Lock()
	section := s.section
	s.mu.Unlock()
	if stuck := s.stuck(); stuck > 0 {
		section.Problem = "no answer for " + units.Duration(stuck)
	}
	return section
}

func (s *source[T]) stuck() time.Duration {
	limit := patience
	if s.cadence.slow {
		limit = slowPatience
	}
	if stuck := s.meter.Stuck(time.Now()); stuck > limit {
		return stuck
	}
	return 0
}

func (s *source[T]) tried() bool {
	select {
	case <-s.first:
		// One that has put its first real reading off may be in the middle of it.
		section := s.get()
		return !section.At.IsZero() || section.Problem != "" || s.meter.Stuck(time.Now()) == 0
	default:
		return s.stuck() > 0
	}
}

// soon is get, after a short wait for the first reading.
func (s *source[T]) soon() Section[T] {
	select {
	case <-s.first:
	default:
		select {
		case <-s.first:
		case <-time.After(time.Second):
		}
	}
	return s.get()
}

// need returns the value for a reader that cannot do without it, or this section's problem.
func (s *source[T]) need(ctx context.Context) (T, error) {
	for {
		section := s.soon()
		switch {
		case section.Problem != "":
			return section.Value, errors.New(section.Problem)
		case section.Known():
			return section.Value, nil
		case s.tried() || ctx.Err() != nil:
			return section.Value, errNoNews
		}
	}
}

// part derives a section from another, with the same age and problem.
func part[T, U any](of Section[T], value U) Section[U] {
	return Section[U]{Value: value, At: of.At, Problem: of.Problem}
}
