package files

import (
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
)

// A Listener wakes when a session churns, so that its statement can be caught as it runs.
type Listener struct {
	watcher   *fileevents.Watcher
	databases map[fileevents.Watch]uint32
	emptied   map[fileevents.Watch]Slot
}

// An Event is a temp file that was Created, Deleted, or Modified by a session that empties relations in place.
type Event struct {
	Slot
	Op fileevents.Op
}

// Listen begins to listen to some databases.
func (c Churn) Listen(layout Layout, wanted func(database uint32) bool) (*Listener, error) {
	const mostEmptied = 64
	dirs, err := layout.allDatabaseDirs()
	if err != nil {
		return nil, err
	}
	watcher, err := fileevents.NewWatcher()
	if err != nil {
		return nil, err
	}
	l := &Listener{watcher, map[fileevents.Watch]uint32{}, map[fileevents.Watch]Slot{}}
	for _, dir := range dirs {
		if !wanted(dir.Database) {
			continue
		}
		if watch, err := watcher.AddDir(layout.Process.Path(dir.Path)); err == nil { // else it has gone
			l.databases[watch] = dir.Database
		}
	}
	for slot, rates := range c.BySlot {
		if !wanted(slot.Database) || rates.Emptied == 0 || len(l.emptied) >= mostEmptied {
			continue
		}
		written := c.rewritten.slots[slot].written
		for _, file := range written[:min(len(written), samplesPerSlot)] {
			if watch, err := watcher.AddFile(file.path); err == nil {
				l.emptied[watch] = slot
			}
		}
	}
	return l, nil
}

// Close stops the listening.
func (l *Listener) Close() { l.watcher.Close() }

// Next waits for the next events, and returns one that is wanted, if any, with the time when it happened.
func (l *Listener) Next(longest time.Duration, wanted func(Event) bool) (found Event, at time.Time, ok bool) {
	// Events that were lost do not matter: only a new one is of use.
	_ = l.watcher.Drain(func(fileevents.Watch, fileevents.Op, []byte) {})
	at = l.watcher.Wait(longest)
	_ = l.watcher.Drain(func(watch fileevents.Watch, op fileevents.Op, name []byte) {
		event, isTemp := Event{l.emptied[watch], op}, op == fileevents.Modified
		if file := tempfiles.Parse(name); file.Kind == tempfiles.Temp {
			event.Slot, isTemp = Slot{l.databases[watch], file.Slot}, tempfiles.IsMain(name)
		}
		if !ok && isTemp && wanted(event) {
			found, ok = event, true
		}
	})
	return found, at, ok
}
