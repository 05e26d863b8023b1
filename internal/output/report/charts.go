package report

import (
	"math"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/figures"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A chart is a figure of the whole server, in bands that add up. It has none where it is unknown.
type chart struct {
	title  string
	format func(float64) string
	of     func(*pgstat.Snapshot) []float64
}

// The first chart opens the report.
var charts = []chart{
	{"Server time by cause, in busy sessions", units.Figure, timeByCause},
	{"Temp relations created or truncated each second", count, single(func(s *pgstat.Snapshot) float64 {
		return figures.AllCreated.Of(s) + figures.AllTruncated.Of(s)
	})},
	{"Spills of sorts and hashes each second", size, single(figures.SpillRate.Of)},
	{"Temp-table files on disk", count, single(figures.FilesOnDisk.Of)},
	{"Temp-table files in RAM", count, single(figures.FilesInRAM.Of)},
	{"The fullest RAM disk", units.Percent, func(s *pgstat.Snapshot) (fullest []float64) {
		for _, d := range s.RAMDisks.OrZero() {
			fullest = higher(fullest, []float64{diagnose.Fill(d)})
		}
		return fullest
	}},
	{"System catalogs, in the database where they are largest", size, func(s *pgstat.Snapshot) []float64 {
		largest := single(figures.CatalogBytes.Of)(s)
		for i := range s.Databases.Value {
			if bytes := &s.Databases.Value[i].CatalogBytes; bytes.Known() {
				largest = higher(largest, []float64{float64(bytes.Value)})
			}
		}
		return largest
	}},
	{"CPU of the host", units.Percent, single(figures.CPUBusy.Of)},
}

func count(x float64) string { return units.Count(int64(x + 0.5)) }
func size(x float64) string  { return units.Bytes(int64(x)) }

func single(of func(*pgstat.Snapshot) float64) func(*pgstat.Snapshot) []float64 {
	return func(s *pgstat.Snapshot) []float64 {
		if value := of(s); !math.IsNaN(value) {
			return []float64{value}
		}
		return nil
	}
}

// The bands of server time are its causes, and then the time whose cause a recording has not kept.
const bands = len(cpuprofile.Shares{}) + 1

func bandName(band int) string {
	if band == bands-1 {
		return "cause not recorded"
	}
	return cpuprofile.Cause(band).String()
}

func timeByCause(s *pgstat.Snapshot) []float64 {
	if !s.ServerTime.Known() {
		return nil
	}
	sessions := make([]float64, bands)
	for _, w := range s.ServerTime.Value {
		for cause, share := range w.Causes {
			sessions[cause] += share * w.Sessions
		}
	}
	sessions[bands-1] = max(0, serverTime(s)-sum(sessions))
	return sessions
}

func sum(values []float64) (total float64) {
	for _, value := range values {
		total += value
	}
	return total
}

func higher(a, b []float64) []float64 {
	if a == nil || sum(b) > sum(a) {
		return b
	}
	return a
}

// noteCharts keeps the highest moment of each column, so that a short storm shows in a long report.
func (p *Period) noteCharts(s *pgstat.Snapshot) {
	for i, columns := range p.columns {
		column := &columns[min(int(p.place(s.TakenAt)*float64(len(columns))), len(columns)-1)]
		*column = higher(*column, charts[i].of(s))
	}
}

// place is how far into the period a time is, from 0 to 1.
func (p *Period) place(t time.Time) float64 {
	return max(0, min(1, t.Sub(p.from).Seconds()/max(p.to.Sub(p.from).Seconds(), 1)))
}

// A plot is a chart, ready to draw.
type plot struct {
	chart
	columns  [][]float64
	highest  float64
	from, to string
	marks    []mark
}

// A mark is a change, at its place on the time axis.
type mark struct {
	place float64
	label string
}

// plot returns no block for a chart that would be empty.
func (p *Period) plot(i int) []block {
	drawn := plot{chart: charts[i], columns: p.columns[i], from: p.clock(p.from), to: p.clock(p.to)}
	for _, column := range drawn.columns {
		drawn.highest = max(drawn.highest, sum(column))
	}
	if p.recorded == 0 || drawn.format(drawn.highest) == drawn.format(0) {
		return nil
	}
	const crowded = 0.1
	lastAt := map[string]float64{}
	for _, e := range p.Timeline() {
		last, seen := lastAt[e.mark]
		if place := p.place(e.At); e.mark != "" && (!seen || place-last > crowded) {
			drawn.marks, lastAt[e.mark] = append(drawn.marks, mark{place, e.mark}), place
		}
	}
	return []block{drawn}
}

// A legend is the share of each band in all the server time.
type legend [bands]float64

func (p *Period) causes() []block {
	whole := sum(p.byCause[:])
	if whole == 0 {
		return nil
	}
	var shares legend
	for band, spent := range p.byCause {
		shares[band] = spent / whole
	}
	return append(p.plot(0), shares)
}

// entries yields the bands that are worth naming.
func (l legend) entries(yield func(int, string) bool) {
	for band, share := range l {
		if share >= 0.005 && !yield(band, bandName(band)+" "+units.Percent(share)) {
			return
		}
	}
}
