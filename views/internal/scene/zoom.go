package scene

import (
	"math"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
)

// zoomSpans are how far back the charts can go. The first is the last minutes, at their finest.
var zoomSpans = []time.Duration{0, 30 * time.Minute, 2 * time.Hour, 8 * time.Hour, units.Day, wholeRecording}

const (
	wholeRecording = 3650 * units.Day
	peakStep       = 20 * time.Second
)

// A zoom holds the distant past. It is read from history only when the operator asks for it.
type zoom struct {
	level    int
	peaks    peaks
	from, to time.Time // that peaks cover
	loading  bool
}

// peaks have one reading for each peakStep, with the highest value of each series.
type peaks []reading

func (p *peaks) add(r reading) {
	r.at = r.at.Truncate(peakStep)
	i, found := findReading(*p, r.at)
	if !found {
		*p = slices.Insert(*p, i, reading{r.at, r.database, slices.Clone(r.values)})
		return
	}
	peak := &(*p)[i]
	for which, value := range r.values {
		old := peak.values[which]
		if value > old || math.IsNaN(float64(old)) || peak.database != r.database && databaseSeries[Series(which)] {
			peak.values[which] = value
		}
	}
	peak.database = r.database
}

// ZoomBinding zooms the charts out and in.
func (s *Scene) ZoomBinding() input.Binding {
	return input.BindKeys("z Z", "zoom", func(pressed string) {
		level := max(0, min(s.zoom.level+draw.If(pressed == "z", 1, -1), len(zoomSpans)-1))
		if level == 0 {
			s.zoom = &zoom{} // which frees the memory
		}
		s.zoom.level = level
		s.loadPast()
		_, words := s.ZoomedSpan()
		s.Say(draw.Faint, "The charts show up to "+words+". z is longer, and Z is shorter.")
	}, "z", "Z")
}

// ZoomedSpan is how far back the charts go. It is zero unless they are zoomed out.
func (s *Scene) ZoomedSpan() (span time.Duration, words string) {
	span = zoomSpans[s.zoom.level]
	switch span {
	case 0:
		return span, "the last minutes"
	case wholeRecording:
		return span, "the whole recording"
	default:
		return span, "the last " + units.Duration(span)
	}
}

// loadPast reads what the zoomed charts lack.
func (s *Scene) loadPast() {
	z := s.zoom
	if z.level == 0 || z.loading || s.Now().IsZero() {
		return
	}
	from, to := s.Now().Add(-zoomSpans[z.level]), s.Now()
	switch {
	case z.to.IsZero() || to.Before(z.from) || from.After(z.to):
		z.peaks, z.from, z.to = nil, from, to
	case from.Before(z.from):
		to, z.from = z.from, from
	case to.Sub(z.to) > time.Minute: // a smaller step has come with the snapshots
		from, z.to = z.to, to
	default:
		if to.After(z.to) {
			z.to = to
		}
		return
	}
	z.loading = true
	var loaded peaks
	opened := s.Opened
	s.Do.ReadPast(from, to, func(snapshot pgstat.Snapshot) {
		loaded.add(readingOf(focusedOn(snapshot, opened)))
	}, func() {
		if len(loaded) > len(z.peaks) {
			z.peaks, loaded = loaded, z.peaks
		}
		for _, r := range slices.Concat(loaded, s.trend.readings) { // the last seconds are not in history yet
			z.peaks.add(r)
		}
		z.loading = false
		s.loadPast()
	})
}
