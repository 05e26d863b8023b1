package churn

import (
	"os"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

// emptying measures how often relations are emptied in place, as by ON COMMIT DELETE ROWS or 1C's
// fasttruncate(). The server closes a file each time that it has truncated it. So a few of each
// session's [Rewritten] files are watched, and their cycles of a change and a close are counted.
type emptying struct {
	rewritten *Rewritten
	samples   map[files.Slot][]*sample
	watched   map[fileevents.Watch]*sample
	clock     time.Time // runs only while the files are watched
}

type sample struct {
	files.TempFile
	watch             fileevents.Watch
	modified          bool
	cycles, uncounted int64
	series            window.Series
	// emptied is set once the file has had more cycles than it has pages, so that they were not growth.
	emptied bool
	checked int64 // cycles
}

const samplesPerSlot, mostSamples = 4, 2048

// watch chooses the samples anew if there are new suspects.
func (e *emptying) watch(watcher *fileevents.Watcher, rewritten *Rewritten) {
	if rewritten == e.rewritten || rewritten == nil {
		return
	}
	samples, watched := map[files.Slot][]*sample{}, map[fileevents.Watch]*sample{}
	keep := func(s *sample) {
		same := func(other *sample) bool { return other.TempFile == s.TempFile }
		if len(samples[s.Slot]) == samplesPerSlot || len(watched) == mostSamples || slices.ContainsFunc(samples[s.Slot], same) {
			return
		}
		var err error
		if s.watch, err = watcher.AddFile(s.Path); err == nil { // else it has been dropped
			samples[s.Slot], watched[s.watch] = append(samples[s.Slot], s), s
			s.series.Add(e.clock, float64(s.cycles), Span)
		}
	}
	for slot, suspects := range rewritten.slots {
		for _, s := range e.samples[slot] {
			if s.emptied || slices.Contains(suspects.written, s.TempFile) {
				keep(s)
			}
		}
		for _, file := range suspects.written {
			keep(&sample{TempFile: file})
		}
	}
	for watch := range e.watched {
		if watched[watch] == nil {
			watcher.Remove(watch)
		}
	}
	e.rewritten, e.samples, e.watched = rewritten, samples, watched
}

// note returns the sample that an event is about, if any.
func (e *emptying) note(watch fileevents.Watch, op fileevents.Op) *sample {
	s := e.watched[watch]
	if s != nil {
		if s.modified && op == fileevents.Closed {
			s.uncounted++
		}
		s.modified = op == fileevents.Modified
	}
	return s
}

// discard forgets a stretch of watching in which events were lost.
func (e *emptying) discard() {
	for _, s := range e.watched {
		s.uncounted = 0
	}
}

// advance ends a stretch of watching.
func (e *emptying) advance(length time.Duration) {
	e.clock = e.clock.Add(length)
	for _, s := range e.watched {
		s.cycles, s.uncounted = s.cycles+s.uncounted, 0
		s.series.Add(e.clock, float64(s.cycles), Span)
		// One cycle may be a page that was written out to make room in temp_buffers.
		if !s.emptied && s.cycles > max(1, s.checked) {
			info, err := os.Lstat(s.Path)
			s.emptied, s.checked = err == nil && s.cycles > info.Size()/page, s.cycles
		}
	}
}

// rates gives relations a second: each session's suspects, times the mean rate of its samples.
func (e *emptying) rates() map[files.Slot]float64 {
	rates := map[files.Slot]float64{}
	for slot, samples := range e.samples {
		var sum float64
		for _, s := range samples {
			// A file that comes round less often than the look was long stands for those that the look missed.
			if rate := s.series.Rate(0).PerSecond; s.emptied && rate > 0 {
				sum += max(rate, 1/e.rewritten.length.Seconds())
			}
		}
		if suspects := e.rewritten.slots[slot]; sum > 0 {
			rates[slot] = sum / float64(len(samples)) * float64(len(suspects.written)+suspects.empty)
		}
	}
	return rates
}
