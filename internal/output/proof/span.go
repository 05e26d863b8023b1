package proof

import (
	"math"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Span is what a database did in some time, and what that took. Seconds leaves out the time that it was idle, or not watched.
type Span struct {
	From, To time.Time
	Seconds  float64
	Time     pgstat.TimeUsed
	Done     pgstat.WorkDone
}

// Spans are one side of a comparison, the oldest first. They are few, and grow longer as work
// is added. So their scatter shows how the load drifts, and not only how it jitters.
type Spans []Span

// The seconds of work on one side, and its spans.
const (
	leastSeconds, mostSeconds = 15, 1800
	leastSpans, mostSpans     = 4, 14
)

func (s Spans) sum() (total Span) {
	for _, one := range s {
		total = Span{s[0].From, one.To, total.Seconds + one.Seconds, total.Time.Plus(1, one.Time), total.Done.Plus(1, one.Done)}
	}
	return total
}

func (s Spans) enough() bool { return len(s) >= leastSpans && s.sum().Seconds >= leastSeconds }

// with joins the shortest neighbours if there would be too many.
func (s Spans) with(more ...Span) Spans {
	s = slices.Concat(s, more)
	for len(s) > mostSpans {
		shortest := 0
		for i := range len(s) - 1 {
			if s[i].Seconds+s[i+1].Seconds < s[shortest].Seconds+s[shortest+1].Seconds {
				shortest = i
			}
		}
		s = slices.Replace(s, shortest, shortest+2, s[shortest:shortest+2].sum())
	}
	return s
}

func (s Spans) latest() Spans {
	for len(s) > leastSpans && s.sum().Seconds > mostSeconds {
		s = s[1:]
	}
	return s
}

func (s Spans) between(from, to time.Time) Spans {
	return lists.Filter(s, func(one Span) bool { return !one.From.Before(from) && !one.To.After(to) })
}

// join counts no second twice, although two programs may have seen it.
func (s Spans) join(other Spans) Spans {
	if other.sum().To.After(s.sum().To) {
		s, other = other, s
	}
	return other.between(time.Time{}, s.sum().From).with(s...)
}

// An estimate is a ratio, and the margin of its logarithm, at 95%.
type estimate struct{ ratio, margin float64 }

func (e estimate) low() float64  { return e.ratio / math.Exp(e.margin) }
func (e estimate) high() float64 { return e.ratio * math.Exp(e.margin) }

// moved reports whether the ratio is surely not 1.
func (e estimate) moved() bool { return e.low() > 1 || e.high() < 1 }

type figure func(Span) float64

// Neighbouring spans that err opposite ways show a counter that is late. That moves work from one span to the next,
// and does no harm to the sum. These are the parts of the scatter that count even so, for each kind of figure.
const counted, sampled = 0.2, 0.7

// per estimates one figure for each of another. Neighbours that err the same way show a drift, and widen the margin.
func (s Spans) per(top, bottom figure, kind float64) estimate {
	total, n := s.sum(), float64(len(s))
	var squares, products, last float64
	for _, one := range s {
		off := top(one)/top(total) - bottom(one)/bottom(total)
		squares, products, last = squares+off*off, products+off*last, off
	}
	student := 1.96 + 2.4/(n-1) + 4/((n-1)*(n-1)) // within 1% of Student's t from four spans up
	return estimate{top(total) / bottom(total), student * math.Sqrt(max(squares+2*products, kind*squares)*n/(n-1))}
}

// change estimates by how much one figure for each of another has changed.
func (t *Trial) change(top, bottom figure, kind float64) estimate {
	before, after := t.Before.per(top, bottom, kind), t.After.per(top, bottom, kind)
	return estimate{after.ratio / before.ratio, math.Hypot(before.margin, after.margin)}
}
