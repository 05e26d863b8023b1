package window

import (
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
)

// A Forecast says how a level moves towards its limit.
type Forecast struct {
	// Growth is zero for a level that only wobbles.
	Growth pgstat.Rate
	// FullIn is the room that is left, divided by Growth. It is zero unless that is under a day.
	FullIn time.Duration
	// Burst marks a rise that says little yet: it is too short, or it only takes
	// back room that was just given up, and there is room for another like it.
	Burst bool
}

// Soon is how near a limit must be for a rise to matter.
const Soon = 15 * time.Minute

// longEnough is the time in which a level that only wobbles is seen to fall too.
const longEnough = 6 * time.Second

func (s *Series) span() time.Duration { return s.points[len(s.points)-1].at.Sub(s.points[0].at) }

// Forecast carries on the steepest rise that leads up to the latest reading, so it errs on the early side.
func (s *Series) Forecast(limit float64) Forecast {
	const fewestPoints, farthest = 4, 24 * time.Hour
	f := Forecast{Growth: s.Rate(900 * time.Millisecond)}
	if !f.Growth.Known {
		return f
	}
	wobble := deepestFall(s.points)
	rate, rise := s.steepestRise(wobble)
	if rate == 0 {
		f.Growth.PerSecond = min(f.Growth.PerSecond, 0)
		return f
	}
	f.Growth.PerSecond = rate
	room := max(0, limit-s.points[len(s.points)-1].value)
	if seconds := room / rate; limit > 0 && seconds <= farthest.Seconds() {
		f.FullIn = max(time.Duration(seconds*float64(time.Second)), time.Second)
		isSlight := rise < room/50 && s.span() < longEnough // as a wobble is, before its first fall
		f.Burst = rise <= 2*wobble || isSlight || rise < room && (len(s.points) < fewestPoints || s.roseAtOnce(rise, room))
	}
	return f
}

// Sooner returns the time until the first of two limits is reached. It is a burst unless either is reached soon by a steady rise.
func Sooner(a, b Forecast) (fullIn time.Duration, burst bool) {
	if a.FullIn == 0 || b.FullIn != 0 && b.FullIn < a.FullIn {
		a, b = b, a
	}
	return a.FullIn, a.Burst && (b.Burst || b.FullIn == 0 || b.FullIn > Soon)
}

// steepestRise returns the highest rate and the largest rise, from any reading
// to the latest, that stand out from the wobble. Both are zero if none does.
func (s *Series) steepestRise(wobble float64) (rate, rise float64) {
	// A shorter time would mistake the single writes of a steady load for its rate.
	const shortest = 3 * time.Second
	last := s.points[len(s.points)-1]
	for i, from := range s.points {
		gain, span := last.value-from.value, last.at.Sub(from.at)
		if gain <= 0 || span < shortest && i > 0 {
			continue
		}
		// One deep fall, as from a DROP, must not hide the steady rise that follows it.
		if gain > 2*wobble || span >= longEnough && gain > 8*deepestFall(s.points[i:]) {
			rate, rise = max(rate, gain/span.Seconds()), max(rise, gain)
		}
	}
	return rate, rise
}

// roseAtOnce reports whether most of a rise fell in one third of the time, and the rest is too slow to matter.
func (s *Series) roseAtOnce(rise, room float64) bool {
	third := s.span() / 3
	var most float64
	for i, from := range s.points {
		for j := i + 1; j < len(s.points) && (j == i+1 || s.points[j].at.Sub(from.at) <= third); j++ {
			most = max(most, s.points[j].value-from.value)
		}
	}
	rest := rise - most
	return most > 2*rest && rest/(2*third).Seconds()*Soon.Seconds() < room
}

func deepestFall(points []point) (fall float64) {
	peak := points[0].value
	for _, p := range points {
		peak = max(peak, p.value)
		fall = max(fall, peak-p.value)
	}
	return fall
}
