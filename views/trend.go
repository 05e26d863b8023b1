package views

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/output/figures"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A series is a number whose recent values are kept for the charts.
type series int

// seriesReaders has a function for each series, which returns NaN if the value is unknown.
var seriesReaders []func(*pgstat.Snapshot) float64

// newSeries declares a series. It may only initialise a package variable, in any file.
func newSeries(read func(*pgstat.Snapshot) float64) series {
	seriesReaders = append(seriesReaders, read)
	return series(len(seriesReaders) - 1)
}

// seriesFrom declares a series that is worked out from a list in a section, and so is not one of the figures.
func seriesFrom(section *figures.Section, read func(*pgstat.Snapshot) float64) series {
	return newSeries(func(s *pgstat.Snapshot) float64 {
		if !section.Of(s).Known() {
			return math.NaN()
		}
		return read(s)
	})
}

// databaseSeries are about the snapshot's Database, which can change. A chart shows only the current one's readings.
var databaseSeries = map[series]bool{}

func ofDatabase(which series) series {
	databaseSeries[which] = true
	return which
}

var (
	allCreated   = newSeries(figures.AllCreated.Of)
	allTruncated = newSeries(figures.AllTruncated.Of)

	filesInRAM  = newSeries(figures.FilesInRAM.Of)
	filesOnDisk = newSeries(figures.FilesOnDisk.Of)
	spillBytes  = newSeries(figures.SpillBytes.Of)
	created     = ofDatabase(newSeries(figures.Created.Of))
	truncated   = ofDatabase(newSeries(figures.Truncated.Of))
	cpuBusy     = newSeries(figures.CPUBusy.Of)
	ioWait      = newSeries(figures.IOWait.Of)
	diskWrites  = newSeries(figures.DiskWrites.Of)
	memoryUsed  = newSeries(figures.MemoryUsed.Of)
	swapUsed    = newSeries(figures.SwapUsed.Of)
)

const trendLength = 20 * time.Minute

// A reading is the value of every series at one moment.
type reading struct {
	at       time.Time
	database string
	values   []float32
}

func readingOf(s *pgstat.Snapshot) reading {
	r := reading{s.TakenAt, s.Database, make([]float32, len(seriesReaders))}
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
