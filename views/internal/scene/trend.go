package scene

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/output/figures"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Series is a number whose recent values are kept for the charts.
type Series int

// seriesReaders has a function for each series, which returns NaN if the value is unknown.
var seriesReaders []func(*pgstat.Snapshot) float64

// NewSeries declares a series. It may only initialise a package variable, in any file.
func NewSeries(read func(*pgstat.Snapshot) float64) Series {
	seriesReaders = append(seriesReaders, read)
	return Series(len(seriesReaders) - 1)
}

// SeriesFrom declares a series that is worked out from a list in a section, and so is not one of the figures.
func SeriesFrom(section *figures.Section, read func(*pgstat.Snapshot) float64) Series {
	return NewSeries(func(s *pgstat.Snapshot) float64 {
		if !section.Of(s).Known() {
			return math.NaN()
		}
		return read(s)
	})
}

// databaseSeries are about the snapshot's Database, which can change. A chart shows only the current one's readings.
var databaseSeries = map[Series]bool{}

// OfDatabase marks a series as one of databaseSeries.
func (s Series) OfDatabase() Series {
	databaseSeries[s] = true
	return s
}

const trendLength = 20 * time.Minute

// A reading is the value of every series at one moment.
type reading struct {
	at       time.Time
	database string
	values   []float32
}

func readingOf(s *pgstat.Snapshot) reading {
	r := reading{s.TakenAt, s.Focus, make([]float32, len(seriesReaders))}
	for i, read := range seriesReaders {
		r.values[i] = float32(read(s))
	}
	return r
}

// A trend is the recent past, at most one reading a second.
type trend struct{ readings []reading }

// add takes readings in any order, and keeps those within trendLength of the latest one given.
func (t *trend) add(r reading) {
	from, _ := findReading(t.readings, r.at.Add(-trendLength))
	to, _ := findReading(t.readings, r.at.Add(trendLength))
	t.readings = t.readings[from:to]
	if i, sameSecond := findReading(t.readings, r.at); sameSecond {
		t.readings[i] = r
	} else {
		t.readings = slices.Insert(t.readings, i, r)
	}
}

func findReading(readings []reading, at time.Time) (int, bool) {
	return slices.BinarySearchFunc(readings, at.Unix(), func(r reading, second int64) int { return cmp.Compare(r.at.Unix(), second) })
}
