package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A Slot stands for the session that has a backend slot in a database.
type Slot struct {
	Database uint32
	Number   int32
}

// Rates are temp relations a second. Emptied is the part of Truncated that kept its files.
type Rates struct{ Created, Truncated, Dropped, Emptied float64 }

// Plus returns the sum of two.
func (r Rates) Plus(more Rates) Rates {
	return Rates{r.Created + more.Created, r.Truncated + more.Truncated, r.Dropped + more.Dropped, r.Emptied + more.Emptied}
}

// Churn is what has lately happened to temp relations' files. The maps leave out what has none.
type Churn struct {
	ByDatabase map[uint32]Rates
	BySlot     map[Slot]Rates

	batches   []batch
	rewritten *Rewritten
}

// Session returns the churn of a session that began at a time. Slots are reused, so it leaves out
// what came before. It reports false if the slot has churn and all of that may be an earlier session's.
func (c Churn) Session(slot Slot, started time.Time) (Rates, bool) {
	rates, has := c.BySlot[slot]
	if !has {
		return Rates{}, true
	}
	first := slices.IndexFunc(c.batches, func(b batch) bool { return b.began.After(started) })
	if first < 0 || rates.Emptied > 0 && c.rewritten.began.Before(started) {
		return Rates{}, false
	}
	return ratesOf(slot, c.batches[first:], rates.Emptied), true
}

func ratesOf(slot Slot, batches []batch, emptied float64) Rates {
	var sum Rates
	var seconds float64
	for _, b := range batches {
		sum, seconds = sum.Plus(b.counts[slot]), seconds+b.length.Seconds()
	}
	return Rates{max(0, sum.Created) / seconds, sum.Truncated/seconds + emptied, sum.Dropped / seconds, emptied}
}

// Database returns the churn of one database.
func (c Churn) Database(oid uint32) Rates { return c.ByDatabase[oid] }

const (
	// ChurnSpan is the time that rates are averaged over.
	ChurnSpan = 5 * time.Second
	// LeastChurnSpan is the shortest time that gives a rate.
	LeastChurnSpan = 950 * time.Millisecond
	// affordableEvents is how many events a second are read. Of a greater storm, only a part of each second is watched.
	affordableEvents = 4000
	shortestSample   = 5 * time.Millisecond
)

// A ChurnCounter measures churn from the kernel's file events. It needs no connection.
type ChurnCounter struct {
	// Thorough has it watch all the time, whatever that costs, unless events are lost.
	Thorough bool

	watcher  *fileevents.Watcher
	process  postmaster.Process
	listings *listings
	dirs     map[fileevents.Watch]DatabaseDir
	emptying emptying
	sorter   sorter

	since   time.Time     // from when events are in the queue; zero while nothing is watched
	sample  time.Duration // how long to watch at each reading; zero for all the time
	batches []batch
}

// A batch is the relations of one stretch of watching.
type batch struct {
	began  time.Time
	length time.Duration
	counts map[Slot]Rates
}

// Close ends the watching. The counter may be used again.
func (c *ChurnCounter) Close() {
	if c.watcher != nil {
		c.watcher.Close()
	}
	*c = ChurnCounter{Thorough: c.Thorough}
}

// Count returns the churn of the last few seconds, or [schedule.ErrNoNews] until it has watched for long enough.
func (c *ChurnCounter) Count(ctx context.Context, meter *pace.Meter, layout Layout, rewritten *Rewritten) (_ Churn, err error) {
	if layout.Process != c.process {
		c.Close()
		if c.watcher, err = fileevents.NewWatcher(); err != nil {
			return Churn{}, err
		}
		c.process = layout.Process
	}
	meter.OnThread(func() {
		for err = c.collect(ctx, layout, rewritten); errors.Is(err, fileevents.ErrOverflow) && c.sample >= shortestSample; {
			err = c.collect(ctx, layout, rewritten)
		}
	})
	if err != nil {
		c.Close()
		return Churn{}, err
	}
	return c.rates()
}

// collect adds a batch: of the time since the last one, or else of a sample.
func (c *ChurnCounter) collect(ctx context.Context, layout Layout, rewritten *Rewritten) error {
	starting := c.since.IsZero()
	if starting || layout.listings != c.listings {
		if err := c.watchDirs(layout); err != nil {
			return err
		}
	}
	if starting {
		c.emptying.watch(c.watcher, rewritten)
		_ = c.watcher.Drain(func(fileevents.Watch, fileevents.Op, []byte) {}) // from before the start
		if c.since = time.Now(); c.sample == 0 {
			return nil
		}
		sleep(ctx, c.sample)
	}
	events, began := 0, c.since
	err := c.watcher.Drain(func(watch fileevents.Watch, op fileevents.Op, name []byte) {
		if events++; len(name) == 0 {
			c.emptying.note(watch, op)
		} else if dir, ok := c.dirs[watch]; ok && tempfiles.IsMain(name) {
			c.sorter.note(dir.Database, op, tempfiles.Parse(name))
		}
	})
	c.since = time.Now()
	length := c.since.Sub(began)
	if counts := c.sorter.take(); err == nil {
		c.batches = append(c.batches, batch{began, length, counts})
		c.emptying.advance(length)
	} else {
		c.emptying.stop(c.watcher)
		c.emptying = emptying{}
	}
	if c.chooseSample(events, length, err != nil); c.sample > 0 {
		c.stop()
	} else {
		c.emptying.watch(c.watcher, rewritten)
	}
	return err
}

func (c *ChurnCounter) chooseSample(events int, length time.Duration, lost bool) {
	affordable := time.Duration(float64(length) * affordableEvents / float64(events+1))
	switch {
	case lost:
		c.sample = min(affordable, time.Second/2)
	case affordable >= time.Second, c.sample == 0 && (c.Thorough || events < affordableEvents):
		c.sample = 0
	default:
		c.sample = max(min(affordable, 800*time.Millisecond), shortestSample)
	}
}

func (c *ChurnCounter) stop() {
	for watch := range c.dirs {
		c.watcher.Remove(watch)
	}
	c.emptying.stop(c.watcher)
	c.dirs, c.since, c.sorter = nil, time.Time{}, sorter{}
}

// watchDirs follows new databases and mounts. The kernel ends the watches of those that have gone.
func (c *ChurnCounter) watchDirs(layout Layout) error {
	dirs, err := layout.allDatabaseDirs()
	if err != nil {
		return err
	}
	watched := make(map[fileevents.Watch]DatabaseDir, len(dirs))
	for _, dir := range dirs {
		watch, err := c.watcher.AddDir(layout.Process.Path(dir.Path))
		if err == nil {
			watched[watch] = dir
		} else if !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("cannot watch %s: %w", dir.Path, err)
		}
	}
	for watch := range c.dirs {
		if _, still := watched[watch]; !still {
			c.watcher.Remove(watch) // a mount has covered it
		}
	}
	c.dirs, c.listings = watched, layout.listings
	return nil
}

func (c *ChurnCounter) rates() (Churn, error) {
	for len(c.batches) > 1 && time.Since(c.batches[1].began) >= ChurnSpan {
		c.batches = slices.Delete(c.batches, 0, 1)
	}
	if len(c.batches) == 0 || time.Since(c.batches[0].began) < LeastChurnSpan {
		return Churn{}, schedule.ErrNoNews
	}
	churn := Churn{map[uint32]Rates{}, map[Slot]Rates{}, slices.Clone(c.batches), c.emptying.rewritten}
	for slot, emptied := range c.emptying.rates() {
		churn.BySlot[slot] = ratesOf(slot, c.batches, emptied)
	}
	for _, b := range c.batches {
		for slot := range b.counts {
			if _, done := churn.BySlot[slot]; !done {
				churn.BySlot[slot] = ratesOf(slot, c.batches, 0)
			}
		}
	}
	for slot, rates := range churn.BySlot {
		churn.ByDatabase[slot.Database] = churn.ByDatabase[slot.Database].Plus(rates)
	}
	return churn, nil
}

func sleep(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}
