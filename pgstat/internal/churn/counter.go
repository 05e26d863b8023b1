package churn

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A Counter counts the events of every database's directory. It adds each watch once and keeps it:
// on older kernels, adding one walks all of the directory's names, under a lock that the backends need.
type Counter struct {
	mu      sync.Mutex
	watcher *fileevents.Watcher
	layout  files.Layout
	dirs    map[fileevents.Watch]uint32 // to their databases

	classifier classifier
	emptying   emptying
	since      time.Time // when the last batch ended
	lost       bool      // some events since then
	batches    []batch
	logs       map[uint32]pgstat.ChurnLog // replaced, and never changed
	logged     time.Time
}

// Close ends the watching. The counter may be used again.
func (c *Counter) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reset()
}

func (c *Counter) reset() {
	if c.watcher != nil {
		c.watcher.Close()
	}
	c.watcher, c.layout, c.dirs, c.batches, c.emptying, c.classifier = nil, files.Layout{}, nil, nil, emptying{}, classifier{}
}

// Count returns the churn of the last few seconds, or [schedule.ErrNoNews] until it has watched for long enough.
func (c *Counter) Count(ctx context.Context, meter *schedule.Meter, layout files.Layout, rewritten *Rewritten) (rates Rates, err error) {
	dirs, err := layout.AllDatabaseDirs() // not under the lock, since it may hang
	if err != nil {
		return Rates{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	meter.OnThread(func() {
		if err = c.watchDirs(layout, dirs); err == nil {
			err = c.collect(ctx)
		}
		if err != nil {
			c.reset()
			return
		}
		c.emptying.watch(c.watcher, rewritten)
		rates, err = c.rates()
	})
	return rates, err
}

// watchDirs follows new databases and mounts. The kernel ends the watches of those that have gone.
func (c *Counter) watchDirs(layout files.Layout, dirs []files.DatabaseDir) (err error) {
	if layout.IsReading(c.layout) {
		return nil
	}
	if layout.Process != c.layout.Process {
		c.reset()
		if c.watcher, err = fileevents.NewWatcher(); err != nil {
			return err
		}
		c.since = time.Now()
	}
	watched := make(map[fileevents.Watch]uint32, len(dirs))
	for _, dir := range dirs {
		watch, err := c.watcher.AddDir(layout.Process.Path(dir.Path)) // the kernel does nothing for one that it has
		if err == nil {
			watched[watch] = dir.Database
		} else if !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("cannot watch %s: %w", dir.Path, err)
		}
	}
	for watch := range c.dirs {
		if _, still := watched[watch]; !still {
			c.watcher.Remove(watch) // a mount has covered it
		}
	}
	c.dirs, c.layout = watched, layout
	return nil
}

// collect adds a batch. If the kernel's queue has overflowed since the last one, it takes a sample that is short enough to fit.
func (c *Counter) collect(ctx context.Context) error {
	const longestSample, shortestSample = 200 * time.Millisecond, 5 * time.Millisecond
	for sample := longestSample; ; sample /= 4 {
		if err := c.drain(nil); err != nil {
			return err
		}
		b := batch{c.since, time.Since(c.since), c.classifier.take()}
		c.since = b.began.Add(b.length)
		if !c.lost {
			c.batches = append(c.batches, b)
			c.emptying.advance(b.length)
			return nil
		}
		c.lost, c.classifier = false, classifier{}
		c.emptying.discard()
		if sample < shortestSample {
			return fileevents.ErrOverflow
		}
		schedule.Sleep(ctx, sample)
	}
}

// An Event is a temp file that was Created, Deleted, or Modified by a session that empties relations in place.
type Event struct {
	files.Slot
	Op fileevents.Op
}

// drain notes the events so far, and shows them to a listener, if there is one.
func (c *Counter) drain(listener func(Event)) error {
	err := c.watcher.Drain(func(watch fileevents.Watch, op fileevents.Op, name []byte) {
		var event Event
		if database, isDir := c.dirs[watch]; isDir && tempfiles.IsMain(name) {
			file := tempfiles.Parse(name)
			c.classifier.note(database, op, file)
			if file.Kind == tempfiles.Temp {
				event = Event{files.Slot{Database: database, Number: file.Slot}, op}
			}
		} else if s := c.emptying.note(watch, op); s != nil && s.emptied && op == fileevents.Modified {
			event = Event{s.Slot, op}
		}
		if listener != nil && event.Op != 0 {
			listener(event)
		}
	})
	if errors.Is(err, fileevents.ErrOverflow) {
		c.lost = true
		return nil
	}
	return err
}

// Next waits for new events, and returns one that is wanted, if any, with the time when it happened.
func (c *Counter) Next(longest time.Duration, wanted func(Event) bool) (found Event, at time.Time, ok bool) {
	drain := func(listener func(Event)) *fileevents.Watcher {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.watcher == nil || c.drain(listener) != nil {
			return nil
		}
		return c.watcher
	}
	watcher := drain(nil)
	if watcher == nil {
		time.Sleep(longest)
		return found, at, false
	}
	at = watcher.Wait(longest)
	drain(func(event Event) {
		if !ok && wanted(event) {
			found, ok = event, true
		}
	})
	return found, at, ok
}

func (c *Counter) rates() (Rates, error) {
	for len(c.batches) > 1 && time.Since(c.batches[1].began) >= Span {
		c.batches = slices.Delete(c.batches, 0, 1)
	}
	if time.Since(c.batches[0].began) < LeastSpan {
		return Rates{}, schedule.ErrNoNews
	}
	rates := Rates{map[uint32]pgstat.Churn{}, map[files.Slot]pgstat.Churn{}, nil, c, slices.Clone(c.batches), c.emptying.rewritten}
	for slot, emptied := range c.emptying.rates() {
		rates.BySlot[slot] = rateOf(slot, c.batches, emptied)
	}
	for _, b := range c.batches {
		for slot := range b.counts {
			if _, done := rates.BySlot[slot]; !done {
				rates.BySlot[slot] = rateOf(slot, c.batches, 0)
			}
		}
	}
	for slot, churn := range rates.BySlot {
		rates.ByDatabase[slot.Database] = rates.ByDatabase[slot.Database].Plus(churn)
	}
	c.log(rates)
	rates.Logs = c.logs
	return rates, nil
}
