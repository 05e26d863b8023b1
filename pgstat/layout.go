package pgstat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/pgtempest/pgtempest/internal/postmaster"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// A layout is where a server keeps its files. It is read without SQL and
// without entering any tablespace, so neither a stalled server nor a hung mount stops it.
type layout struct {
	process postmaster.Process
	// outOfReach, if set, is why the files can only be listed through SQL.
	outOfReach error
	major      string
	locations  map[uint32]string // by tablespace
	mounts     mountTable
}

var errNoAccess = errors.New("this account may not read the server's files: run pgtempest with sudo")

type layoutReader struct {
	monitor  *Monitor
	process  postmaster.Process
	major    string
	searched time.Time
	resolved map[string]string
}

func (r *layoutReader) read(_ context.Context, meter *pace.Meter) (place layout, err error) {
	server := r.monitor.server.soon()
	switch facts := server.Value; {
	case facts.elsewhere():
		return layout{outOfReach: errRemote}, nil
	case facts.notHere != nil:
		return layout{outOfReach: errNoAccess}, nil
	}
	meter.OnThread(func() {
		if place, err = r.look(cmp.Or(r.process, server.Value.process)); err == nil {
			return
		}
		// The server has restarted, or has never answered.
		r.process, r.major = postmaster.Process{}, ""
		place, err = r.look(server.Value.process)
	})
	// Time rations the search, not the budget, whose debt would outlast the outage.
	if err != nil && time.Since(r.searched) > 3*time.Second {
		r.searched = time.Now()
		found, _ := postmaster.Listening(r.monitor.address.Host, r.monitor.address.Port)
		place, err = r.look(found)
	}
	if err != nil {
		return layout{}, errors.New(cmp.Or(server.Problem, "the server's process cannot be found on this host"))
	}
	return place, nil
}

func (r *layoutReader) look(process postmaster.Process) (layout, error) {
	links, err := os.ReadDir(process.Proc("cwd/pg_tblspc"))
	if err != nil {
		return layout{}, err
	}
	if r.major == "" {
		if r.major, err = process.Major(); err != nil {
			return layout{}, err
		}
	}
	place := layout{process: process, major: r.major, locations: map[uint32]string{}}
	if place.mounts, err = process.Mounts(); err != nil {
		return layout{}, err
	}
	for _, link := range links {
		if oid, ok := parseOID(link.Name()); ok {
			location := filepath.Join(process.DataDir, "pg_tblspc", link.Name())
			if target, err := os.Readlink(process.Path(location)); err == nil && filepath.IsAbs(target) {
				location = target
			}
			place.locations[oid] = r.resolve(location)
		}
	}
	r.process = process
	return place, nil
}

// resolve gives a path as the mount table spells it. It tries once, and briefly, in case the path hangs.
func (r *layoutReader) resolve(path string) string {
	if r.resolved == nil {
		r.resolved = map[string]string{}
	}
	if _, done := r.resolved[path]; !done {
		result := make(chan string, 1)
		go func() {
			resolved, _ := filepath.EvalSymlinks(path) // it may exist only in the server's namespace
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

// A root is a directory that holds database directories and pgsql_tmp.
type root struct {
	path       string
	tablespace uint32 // zero for the default one
}

// roots lists them all, or only those that a tmpfs has a part in.
func (l layout) roots(onlyRAM bool) ([]root, error) {
	var roots []root
	if base := l.process.DataDir + "/base"; !onlyRAM || len(l.mounts.tmpfsAround(base)) > 0 {
		roots = append(roots, root{path: base})
	}
	for oid, location := range l.locations {
		if onlyRAM && len(l.mounts.tmpfsAround(location)) == 0 {
			continue
		}
		names, err := l.list(location)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if strings.HasPrefix(name, "PG_"+l.major+"_") {
				roots = append(roots, root{filepath.Join(location, name), oid})
			}
		}
	}
	return roots, nil
}

// list returns the names in a directory of the server's, and none if it has vanished.
func (l layout) list(dir string) ([]string, error) {
	entries, err := os.ReadDir(l.process.Path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(l.process.Path("/")) // if the server has gone, so has every directory
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot read %s: %w", dir, pathErr.Err)
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

func parseOID(name string) (uint32, bool) {
	oid, err := strconv.ParseUint(name, 10, 32)
	return uint32(oid), err == nil
}

type mountTable []*mountinfo.Info

// holding returns the mount that a path lies on.
func (t mountTable) holding(path string) *mountinfo.Info {
	// A later mount covers every earlier one at or beneath its own directory,
	// except the root, which a boot may list after what is mounted on it.
	var rootMount *mountinfo.Info
	for _, mount := range slices.Backward(t) {
		if mount.Mountpoint == "/" {
			rootMount = cmp.Or(rootMount, mount)
		} else if within(path, mount.Mountpoint) {
			return mount
		}
	}
	return rootMount
}

func (t mountTable) inRAM(path string) bool {
	mount := t.holding(path)
	return mount != nil && mount.FSType == "tmpfs"
}

// tmpfsAround returns the tmpfs mounts that hold dir or lie beneath it, and are not covered.
func (t mountTable) tmpfsAround(dir string) []*mountinfo.Info {
	var found []*mountinfo.Info
	for _, mount := range t {
		if mount.FSType == "tmpfs" && (mount == t.holding(dir) || within(mount.Mountpoint, dir) && mount == t.holding(mount.Mountpoint)) {
			found = append(found, mount)
		}
	}
	return found
}

func within(path, dir string) bool {
	return strings.HasPrefix(path, dir) && (len(path) == len(dir) || path[len(dir)] == '/')
}
