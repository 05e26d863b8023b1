package schedule

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// Beside returns a schedule with the same ticks that never runs by itself: see [Schedule.ReadDue].
func (s *Schedule) Beside() *Schedule { return &Schedule{created: s.created, interval: s.interval} }

// ReadDue reads the sources that are due, one after another, and adds their cost to the meter.
func (s *Schedule) ReadDue(ctx context.Context, meter *pace.Meter) {
	for _, j := range s.jobs {
		if ctx.Err() == nil && (meter.Asked || j.isDue(time.Now())) {
			j.woken.Store(false)
			j.source.begin(meter.Asked)
			meter.Cost += j.source.serveOne(ctx)
			meter.Progress()
		}
	}
}

// WakeAll makes the sources due for the next [Schedule.ReadDue], whatever they have spent, except those in their Rest.
func (s *Schedule) WakeAll() {
	for _, j := range s.jobs {
		if !j.resting {
			j.due, j.affordable = time.Time{}, time.Time{}
		}
	}
}

// Stuck reports whether a reading has made no progress for too long.
func (s *Schedule) Stuck() bool {
	return slices.ContainsFunc(s.jobs, func(j *job) bool { return j.source.stuck() > 0 })
}
