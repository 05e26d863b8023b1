package spills

import (
	"errors"
	"io/fs"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
)

// Made is what one process began. A run lasts from its first file until it has none again.
type Made struct{ Files, Runs int }

func (m *Made) add(more Made) { m.Files, m.Runs = m.Files+more.Files, m.Runs+more.Runs }

// Events follows the files that come and go in pgsql_tmp. Most are gone before they can be listed.
type Events struct {
	watcher *fileevents.Watcher
	layout  files.Layout
	watched map[string]bool
	open    map[int32]int
}

// Close ends the watching. It may begin again.
func (e *Events) Close() {
	if e.watcher != nil {
		e.watcher.Close()
	}
	*e = Events{}
}

// Drain returns what each pid has made since the last call.
func (e *Events) Drain(layout files.Layout) (map[int32]Made, error) {
	if err := e.watch(layout); err != nil {
		return nil, err
	}
	made := map[int32]Made{}
	err := e.watcher.Drain(func(_ fileevents.Watch, op fileevents.Op, name []byte) {
		pid := files.SpillPID(string(name))
		switch its := made[pid]; {
		case op == fileevents.Created && e.open[pid] == 0:
			made[pid], e.open[pid] = Made{its.Files + 1, its.Runs + 1}, 1
		case op == fileevents.Created:
			made[pid], e.open[pid] = Made{its.Files + 1, its.Runs}, e.open[pid]+1
		case e.open[pid] > 1:
			e.open[pid]--
		default:
			delete(e.open, pid)
		}
	})
	if err != nil {
		clear(e.open)
	}
	return made, err
}

// watch adds each directory once, as soon as it exists.
func (e *Events) watch(layout files.Layout) (err error) {
	if e.watcher == nil || !layout.IsReading(e.layout) && !layout.Same(e.layout) {
		e.Close()
		if e.watcher, err = fileevents.NewWatcher(); err != nil {
			return err
		}
		e.watched, e.open = map[string]bool{}, map[int32]int{}
	}
	e.layout = layout
	dirs, err := layout.SpillDirs()
	for _, dir := range dirs {
		if e.watched[dir] {
			continue
		}
		_, err := e.watcher.AddDir(layout.Process.Path(dir))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		e.watched[dir] = err == nil
	}
	return err
}
