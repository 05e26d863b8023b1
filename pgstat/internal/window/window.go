// Package window turns recent readings into averages, rates and forecasts.
package window

import (
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
)

// A Tally averages samples of counts over the last minute.
type Tally[K comparable] struct{ seconds []tallySecond[K] }

// Every second that was sampled weighs the same, however many samples it has:
// sampling is faster under load, which would otherwise inflate the mean.
type tallySecond[K comparable] struct {
	began   time.Time
	samples float64
	sums    map[K]float64
}

// Add takes a sample.
func (t *Tally[K]) Add(now time.Time, sample map[K]float64) {
	const second = 900 * time.Millisecond // a little less, so that ticks a second apart never fall in the same one
	t.seconds = slices.DeleteFunc(t.seconds, func(s tallySecond[K]) bool { return now.Sub(s.began) >= time.Minute })
	if n := len(t.seconds); n == 0 || now.Sub(t.seconds[n-1].began) > second {
		t.seconds = append(t.seconds, tallySecond[K]{began: now, sums: map[K]float64{}})
	}
	last := &t.seconds[len(t.seconds)-1]
	last.samples++
	for key, count := range sample {
		last.sums[key] += count
	}
}

// Mean returns the average of each count over the given time before now.
func (t *Tally[K]) Mean(now time.Time, over time.Duration) map[K]float64 {
	recent := t.seconds[max(0, slices.IndexFunc(t.seconds, func(s tallySecond[K]) bool { return now.Sub(s.began) < over })):]
	means := map[K]float64{}
	for _, second := range recent {
		for key, sum := range second.sums {
			means[key] += sum / second.samples / float64(len(recent))
		}
	}
	return means
}

// Sums returns the total of each count.
func (t *Tally[K]) Sums() map[K]float64 {
	sums := map[K]float64{}
	for _, second := range t.seconds {
		for key, sum := range second.sums {
			sums[key] += sum
		}
	}
	return sums
}

// Samples is how many were taken.
func (t *Tally[K]) Samples() (samples float64) {
	for _, second := range t.seconds {
		samples += second.samples
	}
	return samples
}

// A Series is the recent readings of one figure.
type Series struct{ points []point }

type point struct {
	at    time.Time
	value float64
}

// Add takes a reading, and forgets those older than window. It keeps the newest of
// those, so that a rate is known however seldom the figure is read.
func (s *Series) Add(now time.Time, value float64, window time.Duration) {
	s.points = append(s.points, point{now, value})
	for len(s.points) > 2 && now.Sub(s.points[1].at) >= window {
		s.points = s.points[1:]
	}
}

// Count is Add for a counter. If the counter falls it was reset, and the series starts again.
func (s *Series) Count(now time.Time, value float64, window time.Duration) {
	if n := len(s.points); n > 0 && value < s.points[n-1].value {
		s.points = nil
	}
	s.Add(now, value, window)
}

// Rate is the change from the first reading to the last. It is unknown until they are at least the given time apart.
func (s *Series) Rate(least time.Duration) pgstat.Rate {
	if len(s.points) < 2 {
		return pgstat.Rate{}
	}
	first, last := s.points[0], s.points[len(s.points)-1]
	span := last.at.Sub(first.at)
	if span < least {
		return pgstat.Rate{}
	}
	return pgstat.Rate{PerSecond: (last.value - first.value) / span.Seconds(), Known: true}
}
