// Package files finds and measures a server's temp-table files and spills, and
// tells which session each belongs to.
//
// A [Locator] gives the [Layout]: where the server keeps its files. A [Counter]
// scans it again and again, and skips what cannot have changed: only its own session
// writes a temp file, and only during a statement. [Owners] charges the counts to sessions.
// Files are read through /proc/PID/root, so they are the ones that the server sees, and need no connection.
package files

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/pgtempest/pgtempest/internal/host/mounts"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A Layout is where a server keeps its files. It is read without SQL and without
// entering any tablespace, so neither a stalled server nor a hung mount stops it.
type Layout struct {
	// Unreachable is why the files cannot be read from here. If it is set, nothing else is.
	Unreachable error

	Process   postmaster.Process
	Major     string
	Locations map[uint32]string // by tablespace
	Mounts    mounts.Table
	listings  *listings
}

// Same reports whether two layouts have the same process, tablespaces and mounts.
func (l Layout) Same(other Layout) bool {
	return l.Process == other.Process && maps.Equal(l.Locations, other.Locations) &&
		slices.EqualFunc(l.Mounts, other.Mounts, func(a, b *mountinfo.Info) bool { return *a == *b })
}

// IsReading reports whether two layouts come from the same reading, and so list the same directories.
func (l Layout) IsReading(other Layout) bool { return l.listings == other.listings }

// A Locator reads layouts, and remembers the parts that do not change.
type Locator struct {
	last     Layout
	resolved map[string]string
}

// Locate reads the layout of a running server.
func (r *Locator) Locate(process postmaster.Process) (Layout, error) {
	links, err := os.ReadDir(process.Proc("cwd/pg_tblspc"))
	if err != nil {
		return Layout{}, err
	}
	layout := Layout{Process: process, Major: r.last.Major, Locations: map[uint32]string{}}
	if process != r.last.Process {
		if layout.Major, err = process.Major(); err != nil {
			return Layout{}, err
		}
	}
	if layout.Mounts, err = process.Mounts(); err != nil {
		return Layout{}, err
	}
	for _, link := range links {
		if oid, ok := ParseOID(link.Name()); ok {
			location := filepath.Join(process.DataDir, "pg_tblspc", link.Name())
			if target, err := os.Readlink(process.Path(location)); err == nil && filepath.IsAbs(target) {
				location = target
			}
			layout.Locations[oid] = r.resolve(location)
		}
	}
	layout.listings = listingsOf(layout)
	r.last = layout
	return layout, nil
}

// resolve follows the symlinks in a path, to spell it as the mount table does.
// The path may be on a hung mount, so it is tried only once, for half a second.
func (r *Locator) resolve(path string) string {
	if r.resolved == nil {
		r.resolved = map[string]string{}
	}
	if _, done := r.resolved[path]; !done {
		result := make(chan string, 1)
		go func() {
			var resolved string
			// On any failure the path stays as it is: it may exist only in the server's namespace.
			_ = schedule.Guard(func() { resolved, _ = filepath.EvalSymlinks(path) })
			result <- cmp.Or(resolved, path)
		}()
		select {
		case r.resolved[path] = <-result:
		case <-time.After(500 * time.Millisecond):
			r.resolved[path] = path
		}
	}
	return r.resolved[path]
}

// ParseOID reads the name of a database's directory or of a tablespace's link.
func ParseOID(name string) (uint32, bool) {
	oid, err := strconv.ParseUint(name, 10, 32)
	return uint32(oid), err == nil
}
