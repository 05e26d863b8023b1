package schedule

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// A Cadence says how often a source is read.
type Cadence struct {
	// Share is the most that it may use of one core.
	Share float64
	// Ticks has it read at every nth tick, or every n seconds if that is sooner. Zero is every tick.
	Ticks int
	// Rest is an extra wait after a reading that gave a value.
	Rest time.Duration
	// Delay is the time from the schedule's start to the first reading.
	Delay time.Duration
	// FirstIsFree leaves the first reading out of the share, because it prepares the later ones.
	FirstIsFree bool
	// Timeout is how long a slow step of a reading, such as a query, is allowed to take.
	Timeout time.Duration
}

// stuckAfter is how long past its Timeout a reading may show no progress before it counts as failed.
const stuckAfter = 4 * time.Second

// ErrNoNews is what a reader returns to leave the latest result as it is.
var ErrNoNews = errors.New("no news")

// A Result is a source's value with its age, or the reason that there is none.
type Result[T any] struct {
	Value T
	At    time.Time // when Value was read; zero if it never was
	// Problem is why the latest reading failed. Value, if any, is then stale.
	Problem string
}

// Known reports whether Value is from the latest reading.
func (r Result[T]) Known() bool { return !r.At.IsZero() && r.Problem == "" }

// A Source keeps the latest result of one reader. Readers may use each other's sources.
type Source[T any] struct {
	job
	schedule *Schedule
	cadence  Cadence
	read     func(context.Context, *pace.Meter) (T, error)
	meter    pace.Meter
	starts   chan bool // true for a refresh
	atEnd    func()
	budget   *pace.Budget
	free     bool // the first reading is still to come

	mu       sync.Mutex
	result   Result[T]
	readings int
	began    time.Time
	done     chan struct{} // closed when the latest reading has ended
}

// Add gives the source its reader, before the schedule runs. The readings of a
// tick start in the order of adding, so add a source after those that it uses.
func (s *Source[T]) Add(to *Schedule, c Cadence, read func(context.Context, *pace.Meter) (T, error)) {
	s.schedule, s.cadence, s.read, s.starts, s.source = to, c, read, make(chan bool, 1), s
	s.budget, s.free = pace.NewBudget(c.Share, time.Now()), c.FirstIsFree
	to.jobs = append(to.jobs, &s.job)
}

// Wake has the source read at the next tick that its share allows, even if it is not due.
func (s *Source[T]) Wake() { s.woken.Store(true) }

// Urge is [Schedule.Refresh] for one source. The caller must limit what that costs.
func (s *Source[T]) Urge() {
	s.urged.Store(true)
	s.schedule.notify()
}

// AtEnd has the source release what its reader holds, after the last reading.
func (s *Source[T]) AtEnd(release func()) { s.atEnd = release }

func (s *Source[T]) begin(asked bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.began, s.done = time.Now(), make(chan struct{})
	s.starts <- asked
}

func (s *Source[T]) serve(ctx context.Context) {
	if s.atEnd != nil {
		defer s.atEnd()
	}
	for ctx.Err() == nil {
		s.serveOne(ctx)
		select {
		case s.schedule.finished <- &s.job:
		case <-ctx.Done():
		}
	}
}

// serveOne waits for the start of a reading, reads, and works out when the next is due.
func (s *Source[T]) serveOne(ctx context.Context) (cost time.Duration) {
	select {
	case s.meter.Asked = <-s.starts:
	case <-ctx.Done():
		return 0
	}
	err := s.readOnce(ctx)
	// A failure is always charged, or a query that times out would run again and again.
	if failed := err != nil && !errors.Is(err, ErrNoNews); failed || !s.free && !s.meter.Asked {
		s.affordable = s.budget.Spend(s.meter.Cost, time.Now())
	}
	s.free = s.free && err != nil
	s.due, s.hurried, s.resting = s.nextDue(err), s.meter.Hurry, err == nil && s.cadence.Rest > 0
	return s.meter.Cost
}

func (s *Source[T]) nextDue(err error) time.Time {
	noNews := errors.Is(err, ErrNoNews)
	if err != nil && (!noNews || s.cadence.FirstIsFree) {
		return time.Time{} // the next tick: it has failed, or needs a second reading for a rate
	}
	from := s.began
	if !noNews {
		from = from.Add(s.cadence.Rest)
	}
	return s.schedule.nextStep(from, time.Duration(max(s.cadence.Ticks, 1))*min(s.schedule.Interval(), time.Second))
}

func (s *Source[T]) readOnce(ctx context.Context) error {
	s.meter.Begin()
	var value T
	err := ErrNoNews
	if time.Since(s.schedule.created) >= s.cadence.Delay {
		if fault := Guard(func() { value, err = s.read(ctx, &s.meter) }); fault != nil {
			err = fault
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	defer close(s.done)
	s.meter.End()
	s.readings++
	switch {
	case err == nil:
		s.result = Result[T]{Value: value, At: time.Now()}
	case !errors.Is(err, ErrNoNews):
		s.result.Problem = err.Error()
	}
	return err
}

// Latest returns the latest result at once.
func (s *Source[T]) Latest() Result[T] {
	s.mu.Lock()
	result := s.result
	s.mu.Unlock()
	if stuck := s.stuck(); stuck > 0 {
		result.Problem = "no answer for " + units.Duration(stuck)
	}
	return result
}

func (s *Source[T]) stuck() time.Duration {
	if stuck := s.meter.Stuck(time.Now()); stuck > s.cadence.Timeout+stuckAfter {
		return stuck
	}
	return 0
}

func (s *Source[T]) tried() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A source that has had no news so far counts only between readings: this one may give its first value.
	return !s.result.At.IsZero() || s.result.Problem != "" || s.stuck() > 0 || s.readings > 0 && s.meter.Stuck(time.Now()) == 0
}

// Fresh is Latest, but first waits for a reading that is under way, until that is a second old.
func (s *Source[T]) Fresh() Result[T] { return s.await(0) }

func (s *Source[T]) await(least time.Duration) Result[T] {
	s.mu.Lock()
	done, left := s.done, time.Second-time.Since(s.began)
	s.mu.Unlock()
	select {
	case <-done: // spares a timer
	default:
		select {
		case <-done:
		case <-time.After(max(left, least)):
		}
	}
	return s.Latest()
}

// Require waits for the value, for a reader that cannot do without it. That reader
// should return the error as it is: it is this source's problem, or [ErrNoNews].
func (s *Source[T]) Require(ctx context.Context) (T, error) {
	for result := s.Fresh(); ; result = s.await(time.Second) {
		switch {
		case result.Problem != "":
			return result.Value, errors.New(result.Problem)
		case result.Known():
			return result.Value, nil
		case s.tried() || ctx.Err() != nil:
			return result.Value, ErrNoNews
		}
	}
}
