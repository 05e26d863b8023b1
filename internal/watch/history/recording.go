package history

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// ErrEmpty means that a directory holds no samples.
var ErrEmpty = errors.New("nothing is recorded")

// A Recording is the samples that a directory held when it was opened. Their
// slices are shared, and must not be changed.
type Recording struct {
	dir                  string
	subject              subject
	segments, withOnsets []moment
	// present is the last sample that is not dated in the future. Usually that is the last of all.
	first, present, last moment

	mu     sync.Mutex
	cached [2]cachedSegment // the latest used first
}

type cachedSegment struct {
	start   moment
	samples []sample
}

// Open opens a recording, which may still be being written.
func Open(dir string) (*Recording, error) {
	names, err := namesIn(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	r := &Recording{dir: dir, segments: momentsOf(names, segmentSuffix), withOnsets: momentsOf(names, onsetsSuffix)}
	r.last, err = r.lastUpTo(len(r.segments) - 1)
	if r.last == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%w in %s: the console and pgtempest watch record as they run", ErrEmpty, dir))
	}
	latest := present(r.segments)
	r.subject, r.present = subjectOf(dir, r.segments[latest]), r.last
	if latest < len(r.segments)-1 {
		at, _ := r.lastUpTo(latest) // then the samples of the future are all that there is
		r.present = cmp.Or(at, r.last)
	}
	for sample := range r.Range(time.Time{}, r.last.time()) {
		r.first = momentOf(sample.Snapshot.TakenAt)
		break
	}
	return r, nil
}

// lastUpTo returns the last moment in a segment, or in the nearest before it that can be read.
func (r *Recording) lastUpTo(segment int) (last moment, firstErr error) {
	for ; segment >= 0 && last == 0; segment-- {
		err := r.read(segment, func(s sample) bool { last = momentOf(s.Snapshot.TakenAt); return true })
		if errors.Is(err, errNewer) {
			return 0, err
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return last, firstErr
}

func (r *Recording) read(segment int, yield func(sample) bool) error {
	return readSegment(filepath.Join(r.dir, r.segments[segment].name(segmentSuffix)), yield)
}

// Span returns the times of the first sample and the last. It leaves out those that are dated in the future.
func (r *Recording) Span() (first, last time.Time) { return r.first.time(), r.present.time() }

// samples reads a segment as far as it can be read. If the clock was set back,
// two segments overlap, and the later one counts.
func (r *Recording) samples(segment int) iter.Seq[sample] {
	end := r.last + 1
	if segment+1 < len(r.segments) {
		end = min(end, r.segments[segment+1])
	}
	return func(yield func(sample) bool) {
		// A segment that has expired since Open, or is damaged, leaves a gap.
		_ = r.read(segment, func(s sample) bool { return momentOf(s.Snapshot.TakenAt) < end && yield(s) })
	}
}

// lastAtOrBefore returns the index of the last start at or before a moment, or -1.
func lastAtOrBefore(starts []moment, at moment) int {
	after, _ := slices.BinarySearch(starts, at+1)
	return after - 1
}

// Range streams the samples from one time to another, both included.
func (r *Recording) Range(from, to time.Time) iter.Seq[Sample] {
	return func(yield func(Sample) bool) {
		for segment := max(0, lastAtOrBefore(r.segments, momentOf(from))); segment <= lastAtOrBefore(r.segments, momentOf(to)); segment++ {
			for sample := range r.samples(segment) {
				at := momentOf(sample.Snapshot.TakenAt)
				if at > momentOf(to) || at >= momentOf(from) && !yield(loadSample(&sample)) {
					return
				}
			}
		}
	}
}

// At returns the last sample at or before t, however long before.
func (r *Recording) At(t time.Time) (Sample, bool) {
	for segment := lastAtOrBefore(r.segments, momentOf(t)); segment >= 0; segment-- {
		if upTo, _ := r.split(segment, t); len(upTo) > 0 {
			return loadSample(&upTo[len(upTo)-1]), true
		}
	}
	return Sample{}, false
}

// After returns the first sample after t.
func (r *Recording) After(t time.Time) (Sample, bool) {
	for segment := max(0, lastAtOrBefore(r.segments, momentOf(t))); segment < len(r.segments); segment++ {
		if _, later := r.split(segment, t); len(later) > 0 {
			return loadSample(&later[0]), true
		}
	}
	return Sample{}, false
}

// split divides a segment's samples at t. It keeps two segments decoded, since
// a user often steps back and forth across the border between two.
func (r *Recording) split(segment int, t time.Time) (upTo, later []sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	start := r.segments[segment]
	if r.cached[0].start != start {
		r.cached[0], r.cached[1] = r.cached[1], r.cached[0]
	}
	if r.cached[0].start != start {
		r.cached[0] = cachedSegment{start, slices.Collect(r.samples(segment))}
	}
	samples := r.cached[0].samples
	at, _ := slices.BinarySearchFunc(samples, momentOf(t)+1, func(s sample, m moment) int {
		return cmp.Compare(momentOf(s.Snapshot.TakenAt), m)
	})
	return samples[:at], samples[at:]
}
