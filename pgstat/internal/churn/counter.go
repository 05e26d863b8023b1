package churn

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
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
	dirs    map[fileevents.Watch]watchedDir
	// truncations is nil where the kernel does not tell of them.
	truncations *fileevents.Writes

	classifier classifier
	emptying   emptying
	since      time.Time // when the last batch ended
	lost       bool      // some events since then
	batches    []batch
	logs       map[uint32]pgstat.ChurnLog // replaced, and never changed
	logged     time.Time
}

type watchedDir struct {
	database uint32
	path     string // by which this process can reach it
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
	c.giveUpTruncations()
	c.watcher, c.layout, c.dirs, c.batches, c.emptying, c.classifier = nil, files.Layout{}, nil, nil, emptying{}, classifier{}
}

func (c *Counter) giveUpTruncations() {
	if c.truncations != nil {
		c.truncations.Close()
		c.truncations = nil
	}
}

// Count returns the churn of the last few seconds, or [schedule.ErrNoNews] until it has watched for long enough.
// The scans show which files to watch where the kernel tells of no truncations.
func (c *Counter) Count(ctx context.Context, meter *schedule.Meter, layout files.Layout, scans ...files.Counts) (rates Rates, err error) {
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
		rates, err = c.rates(c.watchSuspects(scans))
	})
	return rates, err
}

// watchSuspects returns the databases in which too many of the rewritten files are not being counted.
func (c *Counter) watchSuspects(scans []files.Counts) map[uint32]*pgstat.Reason {
	const tooMany = 8
	missed, uncounted := map[uint32]*pgstat.Reason{}, map[uint32]int{}
	if c.truncations != nil {
		return missed
	}
	for _, scan := range scans {
		for _, dir := range scan.Dirs {
			path := c.layout.Process.Path(dir.Path)
			for _, name := range dir.Rewritten {
				if !c.emptying.suspect(relationOf(dir.Database, name), path) {
					uncounted[dir.Database]++
				}
			}
			if uncounted[dir.Database] >= tooMany {
				missed[dir.Database] = &pgstat.Reason{Text: "it takes root, and Linux 5.13, to count emptying in place in so many tables"}
			}
		}
	}
	return missed
}

func relationOf(database uint32, name tempfiles.Name) relation {
	return relation{files.Slot{Database: database, Number: name.Slot}, name.Node}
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
		c.truncations, _ = fileevents.WatchTruncations()
		c.since, c.emptying = time.Now(), newEmptying(c.watcher)
	}
	watched := make(map[fileevents.Watch]watchedDir, len(dirs))
	for _, dir := range dirs {
		path := layout.Process.Path(dir.Path)
		watch, err := c.watcher.AddDir(path) // the kernel does nothing for one that it has
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return fmt.Errorf("cannot watch %s: %w", dir.Path, err)
		}
		watched[watch] = watchedDir{dir.Database, path}
		if _, has := c.dirs[watch]; !has && c.truncations != nil {
			if err := c.truncations.AddDir(path, int(watch)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				c.giveUpTruncations()
			}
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
		b := batch{began: c.since, length: time.Since(c.since), counts: c.classifier.take()}
		c.since = b.began.Add(b.length)
		b.addEmptied(c.emptying.take(b.length, c.truncations != nil))
		if !c.lost {
			c.batches = append(c.batches, b)
			return nil
		}
		c.lost, c.classifier = false, classifier{}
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
	tell := func(slot files.Slot, op fileevents.Op) {
		if listener != nil {
			listener(Event{slot, op})
		}
	}
	err := c.watcher.Drain(func(watch fileevents.Watch, op fileevents.Op, name []byte) {
		if dir, isDir := c.dirs[watch]; isDir && tempfiles.IsMain(name) {
			file := tempfiles.Parse(name)
			if c.classifier.note(dir.database, op, file) {
				op = fileevents.Modified
			}
			if r := relationOf(dir.database, file); file.Kind == tempfiles.Temp {
				c.emptying.forget(r)
				tell(r.Slot, op)
			}
		} else if f := c.emptying.noteWatched(watch, op); f != nil && f.truncated && op == fileevents.Modified && c.truncations == nil {
			tell(f.Slot, op)
		}
	})
	if c.truncations != nil {
		err = errors.Join(err, c.truncations.Drain(func(watch int, name []byte) {
			dir, isDir := c.dirs[fileevents.Watch(watch)]
			if file := tempfiles.Parse(name); isDir && file.Kind == tempfiles.Temp && tempfiles.IsMain(name) {
				r := relationOf(dir.database, file)
				c.emptying.noteTruncated(r, dir.path)
				tell(r.Slot, fileevents.Modified)
			}
		}))
	}
	if errors.Is(err, fileevents.ErrOverflow) {
		c.lost = true
		return nil
	}
	return err
}

// Next waits for new events, and returns one that is wanted, if any, with the time when it happened.
func (c *Counter) Next(longest time.Duration, wanted func(Event) bool) (found Event, at time.Time, ok bool) {
	drain := func(listener func(Event)) (*fileevents.Watcher, *fileevents.Writes) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.watcher == nil || c.drain(listener) != nil {
			return nil, nil
		}
		return c.watcher, c.truncations
	}
	watcher, truncations := drain(nil)
	if watcher == nil {
		time.Sleep(longest)
		return found, at, false
	}
	at = watcher.Wait(longest, truncations)
	drain(func(event Event) {
		if !ok && wanted(event) {
			found, ok = event, true
		}
	})
	return found, at, ok
}
