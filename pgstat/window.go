package pgstat

import (
	"slices"
	"time"
)

// A tally averages samples of counts over the last minute.
type tally[K comparable] struct{ seconds []tallySecond[K] }

// Every second that was sampled weighs the same, however many samples it has:
// sampling is faster under load, which would otherwise inflate the mean.
type tallySecond[K comparable] struct {
	began   time.Time
	samples float64
	sums    map[K]float64
}

func (t *tally[K]) add(now time.Time, sample map[K]float64) {
	const second = 900 * time.Millisecond // ticks a second apart must never share one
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

func (t *tally[K]) mean(now time.Time, over time.Duration) map[K]float64 {
	recent := t.seconds[max(0, slices.IndexFunc(t.seconds, func(s tallySecond[K]) bool { return now.Sub(s.began) < over })):]
	means := map[K]float64{}
	for _, second := range recent {
		for key, sum := range second.sums {
			means[key] += sum / second.samples / float64(len(recent))
		}
	}
	return means
}

// A series is the recent readings of one figure.
type series struct{ points []point }

type point struct {
	at    time.Time
	value float64
}

// add keeps one reading from before the window, so that a rate is known however slow the readings are.
func (s *series) add(now time.Time, value float64, window time.Duration) {
	s.points = append(s.points, point{now, value})
	for len(s.points) > 2 && now.Sub(s.points[1].at) >= window {
		s.points = s.points[1:]
	}
}

// count is add for a counter, which only falls when it is reset.
func (s *series) count(now time.Time, value float64, window time.Duration) {
	if n := len(s.points); n > 0 && value < s.points[n-1].value {
		s.points = nil
	}
	s.add(now, value, window)
}

// rate is the change from the first reading to the last, once they are least apart.
func (s *series) rate(least time.Duration) Rate {
	if len(s.points) < 2 {
		return Rate{}
	}
	first, last := s.points[0], s.points[len(s.points)-1]
	span := last.at.Sub(first.at)
	if span < least {
		return Rate{}
	}
	return Rate{(last.value - first.value) / span.Seconds(), true}
}

// reaches returns the time until the figure gets to limit, or zero unless it
// rises steadily: a level that merely wobbles is not about to overflow.
func (s *series) reaches(limit float64) time.Duration {
	const fewestPoints, leastFit, farthest = 4, 0.8, 24 * time.Hour
	n := float64(len(s.points))
	if n < fewestPoints {
		return 0
	}
	var sumT, sumV, sumTT, sumVV, sumTV float64
	for _, p := range s.points {
		t, v := p.at.Sub(s.points[0].at).Seconds(), p.value-s.points[0].value
		sumT, sumV, sumTT, sumVV, sumTV = sumT+t, sumV+v, sumTT+t*t, sumVV+v*v, sumTV+t*v
	}
	covariance, spreadT, spreadV := n*sumTV-sumT*sumV, n*sumTT-sumT*sumT, n*sumVV-sumV*sumV
	if covariance <= 0 || covariance*covariance < leastFit*spreadT*spreadV {
		return 0
	}
	seconds := (limit - s.points[len(s.points)-1].value) / (covariance / spreadT)
	if seconds > farthest.Seconds() {
		return 0
	}
	return max(time.Duration(seconds*float64(time.Second)), time.Second)
}
