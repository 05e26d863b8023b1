package history

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/output/report"
)

// BenchmarkRecord is the whole cost of a sample, beside that of merely encoding it as JSON.
func BenchmarkRecord(b *testing.B) {
	samples := slices.Collect(each(0, 100, busy))
	b.Run("history", func(b *testing.B) {
		b.ReportAllocs()
		pgtest.Must(b, write(b.TempDir(), 0, func(yield func(Sample) bool) {
			for n := 0; b.Loop(); n++ {
				s := samples[n%len(samples)]
				s.Snapshot.TakenAt = at(n)
				yield(s)
			}
		}))
	})
	b.Run("json", func(b *testing.B) {
		b.ReportAllocs()
		for n := 0; b.Loop(); n++ {
			_, err := json.Marshal(samples[n%len(samples)])
			pgtest.Must(b, err)
		}
	})
}

// BenchmarkDay records a busy day. It then does what replay does to show one
// moment of it, beside reading all of it.
func BenchmarkDay(b *testing.B) {
	const seconds = 86400
	dir := b.TempDir()
	pgtest.Must(b, write(dir, 0, each(0, seconds, busy)))
	read := func(b *testing.B, from, to time.Time) {
		for b.Loop() {
			r, samples := open(b, dir), 0
			for range r.Range(from, to) {
				samples++
			}
			if _, ok := r.At(to); !ok {
				b.Fatal("no sample")
			}
			b.ReportMetric(float64(samples), "samples")
		}
		b.ReportMetric(float64(bytesIn(b, dir))/1e6, "MB/day")
	}
	b.Run("open", func(b *testing.B) { read(b, at(10800), at(11400)) })
	b.Run("report", func(b *testing.B) {
		for b.Loop() {
			period, _ := open(b, dir).Period(b.Context(), "", at(0), at(seconds), "")
			b.ReportMetric(float64(len(period.Document(report.Extras{}).HTML()))/1e3, "kB")
		}
	})
	b.Run("read-all", func(b *testing.B) { read(b, at(0), at(seconds)) })
}
