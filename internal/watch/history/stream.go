package history

import (
	"iter"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/crash"
)

// Stream is [Recording.Range] for hours or days. It decodes the next segments while the caller uses one, which takes some megabytes.
// A sample is valid only until the next one.
func (r *Recording) Stream(from, to time.Time) iter.Seq[*Sample] {
	return func(yield func(*Sample) bool) {
		const ahead = 3
		var decoding []chan []sample
		var spare []sample
		next, last := max(0, lastAtOrBefore(r.segments, momentOf(from))), lastAtOrBefore(r.segments, momentOf(to))
		for next <= last || len(decoding) > 0 {
			for ; next <= last && len(decoding) < ahead; next, spare = next+1, nil {
				decoded := make(chan []sample, 1)
				decoding = append(decoding, decoded)
				go func(segment int, into []sample) {
					defer crash.Guard()
					decoded <- slices.AppendSeq(into, r.samples(segment))
				}(next, spare)
			}
			samples := <-decoding[0]
			for i := range samples {
				at := momentOf(samples[i].Snapshot.TakenAt)
				if at >= momentOf(from) && at <= momentOf(to) && !yield(new(loadSample(&samples[i]))) {
					return
				}
			}
			decoding, spare = decoding[1:], samples[:0]
		}
	}
}
