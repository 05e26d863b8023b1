package churn

import (
	"fmt"
	"math"
	"os"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
)

// emptying counts the relations that are emptied in place, as by ON COMMIT DELETE ROWS or 1C's fasttruncate().
//
// The kernel tells which files were truncated, but merges the events of one file, so that is the count only where there are
// many tables. A file that comes round often is therefore watched too, and its [cycles] are counted.
type emptying struct {
	watcher *fileevents.Watcher
	known   map[relation]*file
	watched map[fileevents.Watch]*file
	touched map[files.Slot]map[uint32]*file // in this batch, by node
	tidied  time.Time
}

type relation struct {
	files.Slot
	node uint32
}

type file struct {
	relation
	dir  string
	seen time.Time // the end of the last batch that touched it
	// truncated is set once that is certain: the kernel has told, or it has had more cycles than growth can explain.
	truncated bool
	// crowdedOut is set if it comes round often, and watching it would cost too much.
	crowdedOut bool

	watch fileevents.Watch // zero if it has none
	// told is the truncations that the kernel has told of in this batch, and cost the events of its watch.
	told, cost float64
	cycles     cycles

	probes int
	heaps  []uint32 // that it is an index of
	// hasIndex is set for a table that is counted by its index.
	hasIndex bool
}

// These bound the cost, whatever the number of tables.
const (
	mostKnown, mostWatched = 16384, 2048
	// Up to fewWatched, a file is watched before it has come round again.
	fewWatched                      = 64
	eventsPerSecond, eventsPerBatch = 1000, 4000
	probesPerSecond                 = 32
	page                            = 8192
)

func (f *file) path(node uint32) string { return fmt.Sprintf("%s/t%d_%d", f.dir, f.Number, node) }

func newEmptying(watcher *fileevents.Watcher) emptying {
	return emptying{watcher, map[relation]*file{}, map[fileevents.Watch]*file{}, map[files.Slot]map[uint32]*file{}, time.Now()}
}

func (e *emptying) file(r relation, dir string) *file {
	f := e.known[r]
	if f == nil {
		f = e.touched[r.Slot][r.node]
	}
	if f == nil {
		f = &file{relation: r, dir: dir}
	}
	if len(e.known) < mostKnown {
		e.known[r] = f
	}
	return f
}

func (e *emptying) touch(f *file) {
	if e.touched[f.Slot] == nil {
		e.touched[f.Slot] = map[uint32]*file{}
	}
	e.touched[f.Slot][f.node] = f
}

func (e *emptying) noteTruncated(r relation, dir string) {
	f := e.file(r, dir)
	f.told, f.truncated = f.told+1, true
	e.touch(f)
}

// suspect watches a file that was written, where the kernel does not tell of truncations. It reports whether the file is being counted.
func (e *emptying) suspect(r relation, dir string) bool {
	f := e.file(r, dir)
	if f.seen.IsZero() && e.known[r] == f {
		f.seen = time.Now()
		e.watch(f)
	}
	return f.truncated && f.watch != 0
}

// noteWatched returns the file that an event is about, if any.
func (e *emptying) noteWatched(watch fileevents.Watch, op fileevents.Op) *file {
	f := e.watched[watch]
	if f == nil {
		return nil
	}
	if f.cost++; f.cost == 1 {
		e.touch(f)
	}
	f.cycles.note(op)
	return f
}

func (e *emptying) watch(f *file) {
	if f.watch != 0 || len(e.watched) == mostWatched || e.known[f.relation] != f {
		return
	}
	if watch, err := e.watcher.AddFile(f.path(f.node)); err == nil { // else it has been dropped
		f.watch, e.watched[watch] = watch, f
	}
}

func (e *emptying) unwatch(f *file) {
	if f.watch != 0 {
		e.watcher.Remove(f.watch)
		delete(e.watched, f.watch)
		f.watch, f.cycles = 0, cycles{}
	}
}

// forget lets go of a file that was removed.
func (e *emptying) forget(r relation) {
	if f := e.known[r]; f != nil {
		e.unwatch(f)
		delete(e.known, r)
	}
}

// forgetOld lets go of the files that have rested for a minute, or sooner if there is no room for others.
func (e *emptying) forgetOld(now time.Time) {
	old := now.Add(-time.Minute)
	if len(e.known) == mostKnown {
		old = now.Add(-Span)
	}
	if e.tidied.After(old) {
		return
	}
	e.tidied = now
	for r, f := range e.known {
		if f.seen.Before(old) {
			e.forget(r)
		}
	}
}

// An estimate is a count, and how far off it may be.
type estimate struct{ count, doubt float64 }

// take ends a batch, and returns the relations that each slot has emptied. Without told, the kernel tells of no truncations.
func (e *emptying) take(length time.Duration, told bool) map[files.Slot]estimate {
	counts, unprobed, now := map[files.Slot]estimate{}, map[files.Slot]float64{}, time.Now()
	samples := map[uint32]*heapSample{}
	for slot := range e.touched {
		samples[slot.Database] = &heapSample{}
	}
	for slot, touched := range e.touched {
		times := timesEmptied(touched, told)
		own := extrapolate(touched, times)
		heaps, rest := samples[slot.Database].addHeaps(touched, times, max(4, int(probesPerSecond*min(1, length.Seconds()))/len(samples)))
		for node, n := range times {
			f := touched[node]
			if !samples[slot.Database].hasIndexes && f.watch != 0 && !f.cycles.closesTwice() {
				own.doubt += (n - f.told) / 2 // every other cycle may be an ANALYZE
			}
		}
		counts[slot], unprobed[slot] = estimate{own.count + heaps, own.doubt}, rest
		e.chooseWatches(touched, min(eventsPerSecond*length.Seconds(), eventsPerBatch)/float64(len(e.touched)), now.Add(-length-Span))
		for _, f := range touched {
			f.seen, f.told, f.cost = now, 0, 0
		}
	}
	for slot, n := range unprobed {
		counts[slot] = estimate{counts[slot].count + n*samples[slot.Database].heapsPerFile(), counts[slot].doubt}
	}
	clear(e.touched)
	e.forgetOld(now)
	return counts
}

// timesEmptied returns how often each file is known to have been emptied, by node.
func timesEmptied(touched map[uint32]*file, told bool) map[uint32]float64 {
	times := make(map[uint32]float64, len(touched))
	for node, f := range touched {
		n := f.cycles.take()
		// One cycle may be a page that was written out to make room in temp_buffers.
		if !f.truncated && n > 0 && f.cycles.total.once > 1 {
			info, err := os.Lstat(f.path(node))
			f.truncated = err == nil && f.cycles.total.once > info.Size()/page
		}
		if f.told > 0 || !told && f.truncated && n > 0 {
			times[node] = max(f.told, n)
		}
	}
	return times
}

// extrapolate gives the files that were crowded out the mean of the watched ones, and adds up.
func extrapolate(touched map[uint32]*file, times map[uint32]float64) (total estimate) {
	var watched, sum, squares, crowdedOut float64
	for node, n := range times {
		if touched[node].watch != 0 {
			watched, sum, squares = watched+1, sum+n, squares+n*n
		}
	}
	mean := sum / max(1, watched)
	for node := range times {
		if touched[node].crowdedOut {
			times[node] = max(times[node], mean)
			crowdedOut++
		}
		total.count += times[node]
	}
	total.doubt = crowdedOut
	if watched > 0 {
		total.doubt *= math.Sqrt(max(0, squares/watched-mean*mean) / watched) // the standard error
	}
	return total
}

// chooseWatches keeps a slot's watches within a number of events. A map gives its files in no order, so those that stay are a fair sample.
func (e *emptying) chooseWatches(touched map[uint32]*file, budget float64, lately time.Time) {
	const fewest, eventsPerCycle, mostNew = 4, 6, 64
	var kept, spent float64
	for _, f := range touched {
		if f.watch != 0 && (kept >= 2*fewest && spent > budget || kept >= fewest && len(e.watched) == mostWatched) {
			e.unwatch(f)
		} else if f.watch != 0 {
			kept, spent = kept+1, spent+f.cost
		}
	}
	each, most := max(eventsPerCycle, spent/max(1, kept)), kept+mostNew
	for _, f := range touched {
		often := f.seen.After(lately)
		if f.watch == 0 && (often || len(e.watched) < fewWatched) && (kept < fewest || spent < budget/2 && kept < most) {
			e.watch(f)
			kept, spent = kept+1, spent+each
		}
		f.crowdedOut = f.watch == 0 && often
	}
}
