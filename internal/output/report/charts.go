package report

import (
	"math"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/figures"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A chart is one figure of the whole server. Its reading is NaN where it is unknown.
type chart struct {
	title  string
	format func(float64) string
	of     func(*pgstat.Snapshot) float64
}

func count(x float64) string { return units.Count(int64(x + 0.5)) }
func size(x float64) string  { return units.Bytes(int64(x)) }

// higher is max, except that a value which is known wins over NaN.
func higher(a, b float64) float64 {
	if b > a || math.IsNaN(a) {
		return b
	}
	return a
}

var charts = []chart{
	{"Temp relations created or truncated each second", count, func(s *pgstat.Snapshot) float64 {
		return figures.AllCreated.Of(s) + figures.AllTruncated.Of(s)
	}},
	{"Temp-table files on disk", count, figures.FilesOnDisk.Of},
	{"Temp-table files in RAM", count, figures.FilesInRAM.Of},
	{"Spills of sorts and hashes each second, which a RAM disk does not take", size, figures.SpillRate.Of},
	{"The fullest RAM disk", units.Percent, func(s *pgstat.Snapshot) float64 {
		fullest := math.NaN()
		for _, d := range s.RAMDisks.Value {
			if s.RAMDisks.Known() {
				fullest = higher(fullest, diagnose.Fill(d))
			}
		}
		return fullest
	}},
	{"System catalogs, in the database where they are largest", size, func(s *pgstat.Snapshot) float64 {
		largest := figures.CatalogBytes.Of(s)
		for i := range s.Databases.Value {
			if bytes := &s.Databases.Value[i].CatalogBytes; bytes.Known() {
				largest = higher(largest, float64(bytes.Value))
			}
		}
		return largest
	}},
	{"Sessions that wait for a lock or for the disk", units.Figure, func(s *pgstat.Snapshot) (sessions float64) {
		if !s.Waits.Known() {
			return math.NaN()
		}
		for _, w := range s.Waits.Value.Latest {
			if proof.IsDelay(w.Type) {
				sessions += w.Sessions
			}
		}
		return sessions
	}},
	{"CPU of the host", units.Percent, figures.CPUBusy.Of},
}
