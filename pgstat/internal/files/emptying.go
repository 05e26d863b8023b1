package files

import (
	"os"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

// emptying measures how often relations are emptied in place, as by ON COMMIT DELETE ROWS or 1C's
// fasttruncate(). The server closes a file each time that it has truncated it. So a few of each
// session's [Rewritten] files are watched, and their cycles of a change and a close are counted.
type emptying struct {
	rewritten *Rewritten
	samples   map[Slot][]*sample
	watched   map[fileevents.Watch]*sample
	clock     time.Time // runs only while the files are watched
}

type sample struct {
	tempFile
	watch    fileevents.Watch
	modified bool
	cycles   int64
	series   window.Series
	// emptied is set once the file has had more cycles than it has pages, so that they were not growth.
	emptied bool
	checked int64 // cycles
}

const samplesPerSlot, mostSamples = 4, 2048

// watch chooses the samples anew if there are new suspects, and watches all that are not watched.
func (e *emptying) watch(watcher *fileevents.Watcher, rewritten *Rewritten) {
	if rewritten == e.rewritten && e.watched != nil || rewritten == nil {
		return
	}
	samples, watched := map[Slot][]*sample{}, map[fileevents.Watch]*sample{}
	keep := func(s *sample) {
		same := func(other *sample) bool { return other.tempFile == s.tempFile }
		if len(samples[s.slot]) == samplesPerSlot || len(watched) == mostSamples || slices.ContainsFunc(samples[s.slot], same) {
			return
		}
		var err error
		if s.watch, err = watcher.AddFile(s.path); err == nil { // else it has been dropped
			samples[s.slot], watched[s.watch] = append(samples[s.slot], s), s
			s.series.Add(e.clock, float64(s.cycles), ChurnSpan)
		}
	}
	for slot, suspects := range rewritten.slots {
		for _, s := range e.samples[slot] {
			if s.emptied || slices.Contains(suspects.written, s.tempFile) {
				keep(s)
			}
		}
		for _, file := range suspects.written {
			keep(&sample{tempFile: file})
		}
	}
	for watch := range e.watched {
		if watched[watch] == nil {
			watcher.Remove(watch)
		}
	}
	e.rewritten, e.samples, e.watched = rewritten, samples, watched
}

func (e *emptying) stop(watcher *fileevents.Watcher) {
	for watch := range e.watched {
		watcher.Remove(watch)
	}
	e.watched = nil
}

func (e *emptying) note(watch fileevents.Watch, op fileevents.Op) {
	if s := e.watched[watch]; s != nil {
		if s.modified && op == fileevents.Closed {
			s.cycles++
		}
		s.modified = op == fileevents.Modified
	}
}

// advance ends a stretch of watching.
func (e *emptying) advance(length time.Duration) {
	e.clock = e.clock.Add(length)
	for _, s := range e.watched {
		s.series.Add(e.clock, float64(s.cycles), ChurnSpan)
		// One cycle may be a page that was written out to make room in temp_buffers.
		if !s.emptied && s.cycles > max(1, s.checked) {
			info, err := os.Lstat(s.path)
			s.emptied, s.checked = err == nil && s.cycles > info.Size()/page, s.cycles
		}
	}
}

// rates gives relations a second: each session's suspects, times the mean rate of its samples.
func (e *emptying) rates() map[Slot]float64 {
	rates := map[Slot]float64{}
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
