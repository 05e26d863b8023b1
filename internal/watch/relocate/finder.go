package relocate

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/watch/job"
)

const (
	refreshEvery = 2 * time.Second // the list of directories
	// A directory is read when it is new, and again only if events were lost. That takes at most this part of a core.
	readingShare = 100
)

// A directory is that of one database in the tablespace.
type directory struct {
	path, location, dataDir string
	identity                string // changes when something is mounted there, or it is made anew
	watch                   fileevents.Watch

	unwatched, unread bool
	nextRead          time.Time

	// nodes are the relfilenodes that have a file and are no temp table's. True ones have not been explained yet.
	nodes     map[uint32]bool
	lastNew   time.Time
	nextVisit time.Time
	pause     time.Duration
}

func (d *directory) inRAM() bool {
	_, err := safedir.StatTmpfs(d.path)
	return err == nil
}

func (d *directory) add(node uint32) { d.nodes[node], d.lastNew = true, time.Now() }

func (d *directory) suspects() (nodes []uint32) {
	for node, suspect := range d.nodes {
		if suspect {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// settle notes that the files so far need no further visit. A moved or dropped object keeps an empty one until a checkpoint.
func (d *directory) settle() {
	for node := range d.nodes {
		d.nodes[node] = false
	}
}

func (d *directory) read(ctx context.Context) error {
	began, present := time.Now(), map[uint32]bool{}
	err := tempfiles.Each(ctx, d.path, func(file tempfiles.Entry) {
		if file.Kind == tempfiles.Permanent {
			present[file.Node] = true
		}
	})
	d.nextRead = time.Now().Add(max(refreshEvery, readingShare*time.Since(began)))
	if err != nil {
		return err
	}
	maps.DeleteFunc(d.nodes, func(node uint32, _ bool) bool { return !present[node] })
	for node := range present {
		if _, known := d.nodes[node]; !known {
			d.add(node)
		}
	}
	d.unread = d.unwatched
	return nil
}

// A finder knows the files of permanent and unlogged relations in the tablespaces.
type finder struct {
	env       job.Env
	watcher   *fileevents.Watcher // nil if the kernel gave none
	dirs      map[string]*directory
	watched   map[fileevents.Watch]*directory
	refreshed time.Time
}

func newFinder(env job.Env) *finder {
	watcher, _ := fileevents.NewWatcher() // without one, the directories are read again and again
	return &finder{env: env, watcher: watcher, dirs: map[string]*directory{}, watched: map[fileevents.Watch]*directory{}}
}

func (f *finder) close() {
	if f.watcher != nil {
		f.watcher.Close()
	}
}

// update returns the directories that have unexplained files.
func (f *finder) update(ctx context.Context) (suspect []*directory) {
	if time.Since(f.refreshed) >= refreshEvery {
		f.refresh()
	}
	lost := f.watcher != nil && f.watcher.Drain(f.note) != nil
	for _, d := range f.dirs {
		d.unread = d.unread || lost
		if d.unread && !time.Now().Before(d.nextRead) {
			err := d.read(ctx)
			if err != nil && ctx.Err() == nil {
				f.env.LogChange("relocate "+d.path, fmt.Sprint("Cannot look for permanent tables in the tablespace: ", err))
			}
		}
		if len(d.suspects()) > 0 {
			suspect = append(suspect, d)
		}
	}
	return suspect
}

func (f *finder) note(watch fileevents.Watch, op fileevents.Op, name []byte) {
	d, file := f.watched[watch], tempfiles.Parse(name)
	switch {
	case d == nil || file.Kind != tempfiles.Permanent || !tempfiles.IsMain(name):
	case op == fileevents.Created:
		d.add(file.Node)
	default:
		delete(d.nodes, file.Node)
	}
}

func (f *finder) refresh() {
	f.refreshed = time.Now()
	setups, err := f.env.StateDir.Setups()
	if err != nil {
		return // those known so far stay, and the job that grows RAM disks reports it
	}
	found := map[string]*directory{}
	for _, record := range setups {
		if !f.env.Serves(record) {
			continue
		}
		for _, version := range subdirectories(record.Location) {
			for _, path := range subdirectories(version) {
				if setup.OIDOf(path) != 0 {
					found[path] = &directory{path: path, location: record.Location, dataDir: record.DataDir, identity: identityOf(path)}
				}
			}
		}
	}
	for path, d := range f.dirs {
		if found[path] == nil || d.identity != found[path].identity || d.dataDir != found[path].dataDir {
			f.forget(d)
		}
	}
	for path, d := range found {
		if f.dirs[path] == nil {
			f.follow(d)
		}
	}
}

// follow watches a directory before it is read, so that no file falls between the two.
func (f *finder) follow(d *directory) {
	f.dirs[d.path], d.nodes, d.unread, d.unwatched = d, map[uint32]bool{}, true, true
	if f.watcher == nil {
		return
	}
	if watch, err := f.watcher.AddDir(d.path); err == nil {
		f.watched[watch], d.watch, d.unwatched = d, watch, false
	}
}

func (f *finder) forget(d *directory) {
	delete(f.dirs, d.path)
	if !d.unwatched {
		f.watcher.Remove(d.watch)
		delete(f.watched, d.watch)
	}
}

func subdirectories(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // it may not be made or mounted yet
	for _, entry := range entries {
		if entry.IsDir() {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// identityOf is the directory's handle, since a new tmpfs often gets the device and inode numbers of the last one.
func identityOf(path string) string {
	handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, path, 0)
	if err != nil {
		return "" // every tmpfs has one, so a mount still shows
	}
	return string(handle.Bytes())
}
