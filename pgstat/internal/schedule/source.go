package schedule

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Cadence is the number of ticks between two readings, or as many seconds if that is sooner.
type Cadence int

// The cadences.
const (
	Tick Cadence = 1
	Slow Cadence = 4
	Rare Cadence = 12
)

// ErrNoNews is what a reader returns to leave the latest reading as it is.
var ErrNoNews = errors.New("no news")

// A Job is the part of a [Source] that does not depend on the type of its value.
type Job struct {
	schedule *Schedule
	cadence  Cadence
	account  *Account
	read     func(context.Context, *Meter) error
	meter    Meter

	mu      sync.Mutex
	at      time.Time // of the latest value
	missing *pgstat.Reason
	effort  pgstat.Effort // lasts until a reading gives a value or fails
	due     time.Time
	urged   bool
	tried   bool
	// awaited is set once Tried has been asked, and passed once a reading has ended after that with nothing more to come.
	awaited, passed bool
	began           time.Time
	done            chan struct{} // nil between readings
}

// A Source keeps the latest reading of one reader. Readers may use each other's sources.
type Source[T any] struct {
	Job
	value T
}

// NewSource returns a source that is due. It is read by the schedule after [Schedule.Add], and otherwise by [Job.ReadIfDue].
func NewSource[T any](on *Schedule, cadence Cadence, account *Account, read func(context.Context, *Meter) (T, error)) *Source[T] {
	s := &Source[T]{}
	s.schedule, s.cadence, s.account = on, cadence, account
	s.read = func(ctx context.Context, meter *Meter) error {
		value, err := read(ctx, meter)
		if err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.value, s.at, s.missing = value, time.Now(), nil
		}
		return err
	}
	return s
}

// Wake has it read at the next tick that the budget allows, even if it is not due.
func (j *Job) Wake() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.due = time.Time{}
}

// Urge has it read at once with an effort, whatever that costs. The caller must limit how often.
func (j *Job) Urge(effort pgstat.Effort) {
	j.mu.Lock()
	j.urged, j.effort = true, max(j.effort, effort)
	j.mu.Unlock()
	notify(j.schedule.changed)
}

// ReadIfDue reads in the caller's goroutine.
func (j *Job) ReadIfDue(ctx context.Context) {
	if j.begin(true) != nil {
		j.run(ctx)
	}
}

// begin claims the next reading, and returns a channel that closes at its end. It returns nil if it is not time for one.
func (j *Job) begin(isTick bool) <-chan struct{} {
	j.mu.Lock()
	defer j.mu.Unlock()
	now := time.Now()
	isDue := isTick && !now.Before(j.due) && j.account.canSpend()
	if j.done != nil || !isDue && !j.urged {
		return nil
	}
	j.urged, j.began, j.done, j.due = false, now, make(chan struct{}), j.schedule.next(now, j.cadence)
	j.meter.Effort, j.meter.Cost, j.effort = max(j.effort, j.schedule.least), 0, pgstat.Steady
	j.meter.Progress()
	return j.done
}

func (j *Job) run(ctx context.Context) {
	// The first value prepares the later ones, and one that was asked for is worth its price.
	special := j.at.IsZero() || j.meter.Effort >= pgstat.Complete
	var err error
	if fault := Guard(func() { err = j.read(ctx, &j.meter) }); fault != nil {
		err = fault
	}
	if err != nil || !special {
		j.account.spend(j.meter.Cost)
	}
	j.finish(err, special && err == nil || !j.tried || j.schedule.Interval() > time.Second)
}

func (j *Job) finish(err error, publishSoon bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case errors.Is(err, ErrNoNews):
		j.effort = max(j.effort, j.meter.Effort)
		if soon := j.schedule.next(j.began, Slow); soon.Before(j.due) {
			j.due = soon
		}
	case err != nil:
		j.missing, j.due = pgstat.ReasonOf(err), time.Time{}
	}
	j.passed = j.passed || j.awaited && !j.meter.again
	if j.meter.again {
		j.meter.again, j.due = false, time.Time{}
	}
	if publishSoon {
		notify(j.schedule.late)
	}
	if j.urged {
		notify(j.schedule.changed)
	}
	j.meter.progress.Store(0)
	close(j.done)
	j.done, j.tried = nil, true
}

// Tried reports whether it has had its chance to give a value.
func (j *Job) Tried() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	// The reading under way may give its first value. Later ones are not waited for: over a slow link, one is always under way.
	j.awaited = true
	return !j.at.IsZero() || j.missing != nil || j.meter.stuckFor() > 0 || j.tried && j.done == nil || j.passed
}

// Latest returns the latest reading at once.
func (s *Source[T]) Latest() pgstat.Reading[T] {
	s.mu.Lock()
	reading := pgstat.Reading[T]{Value: s.value, At: s.at, Missing: s.missing}
	s.mu.Unlock()
	if stuck := s.meter.stuckFor(); stuck > 0 {
		reading.Missing = &pgstat.Reason{Text: "no answer for " + units.Duration(stuck)}
	}
	return reading
}

// Fresh is Latest, but first waits for a reading that is under way, until that is a second old.
func (s *Source[T]) Fresh() pgstat.Reading[T] { return s.await(0) }

func (s *Source[T]) await(least time.Duration) pgstat.Reading[T] {
	s.mu.Lock()
	done, left := s.done, time.Second-time.Since(s.began)
	s.mu.Unlock()
	if done != nil {
		select {
		case <-done:
		case <-time.After(max(left, least)):
		}
	}
	return s.Latest()
}

// Require waits for the value, for a reader that cannot do without it. That reader
// should return the error as it is: it is this source's reason, or [ErrNoNews].
func (s *Source[T]) Require(ctx context.Context) (T, error) {
	for reading := s.Fresh(); ; reading = s.await(time.Second) {
		s.mu.Lock()
		underWay := s.done != nil
		s.mu.Unlock()
		if !underWay {
			reading = s.Latest()
		}
		switch {
		case reading.Missing != nil || reading.Known():
			return reading.Value, reading.Missing.Err()
		case !underWay || ctx.Err() != nil:
			return reading.Value, ErrNoNews
		}
	}
}
