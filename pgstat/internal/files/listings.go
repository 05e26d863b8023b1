package files

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// listings are worked out once for each layout, when they are first needed. So a
// hung mount blocks only the readers that would enter it in any case.
type listings struct {
	roots, rootsInRAM func() ([]root, error)
	tmpfses           func() []Tmpfs
	allDirs           func() ([]DatabaseDir, error)
}

func listingsOf(l Layout) *listings {
	l.listings = &listings{
		roots:      sync.OnceValues(func() ([]root, error) { return l.roots(false) }),
		rootsInRAM: sync.OnceValues(func() ([]root, error) { return l.roots(true) }),
		tmpfses:    sync.OnceValue(l.findTmpfses),
	}
	l.listings.allDirs = sync.OnceValues(l.findAllDatabaseDirs)
	return l.listings
}

// A root is a directory that holds database directories and pgsql_tmp.
type root struct {
	path       string
	tablespace uint32 // zero for the default one
}

// roots lists all the roots, or only those that are in a tmpfs or hold one.
func (l Layout) roots(onlyRAM bool) ([]root, error) {
	var roots []root
	if base := l.Process.DataDir + "/base"; !onlyRAM || len(l.Mounts.TmpfsAround(base)) > 0 {
		roots = append(roots, root{path: base})
	}
	for oid, location := range l.Locations {
		if onlyRAM && len(l.Mounts.TmpfsAround(location)) == 0 {
			continue
		}
		names, err := l.list(location)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if strings.HasPrefix(name, "PG_"+l.Major+"_") {
				roots = append(roots, root{filepath.Join(location, name), oid})
			}
		}
	}
	return roots, nil
}

// A DatabaseDir holds one database's files in one tablespace.
type DatabaseDir struct {
	Path                 string
	Database, Tablespace uint32
	InRAM                bool
}

func (l Layout) databaseDirs(inRAM bool) ([]DatabaseDir, error) {
	listRoots := l.listings.roots
	if inRAM {
		listRoots = l.listings.rootsInRAM
	}
	roots, err := listRoots()
	if err != nil {
		return nil, err
	}
	var dirs []DatabaseDir
	for _, root := range roots {
		names, err := l.list(root.path)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			path := filepath.Join(root.path, name)
			if database, ok := ParseOID(name); ok && l.Mounts.InRAM(path) == inRAM {
				dirs = append(dirs, DatabaseDir{path, database, root.tablespace, inRAM})
			}
		}
	}
	return dirs, nil
}

// AllDatabaseDirs lists the directories in RAM and on disk.
func (l Layout) AllDatabaseDirs() ([]DatabaseDir, error) { return l.listings.allDirs() }

func (l Layout) allDatabaseDirsOf(inRAM bool) ([]DatabaseDir, error) {
	if inRAM {
		return l.databaseDirs(true) // without entering a disk, which may hang
	}
	dirs, err := l.AllDatabaseDirs()
	return slices.DeleteFunc(slices.Clone(dirs), func(d DatabaseDir) bool { return d.InRAM }), err
}

func (l Layout) findAllDatabaseDirs() ([]DatabaseDir, error) {
	inRAM, err := l.databaseDirs(true)
	if err != nil {
		return nil, err
	}
	onDisk, err := l.databaseDirs(false)
	return append(inRAM, onDisk...), err
}

// list returns the names in a directory of the server's, and none if it has vanished.
func (l Layout) list(dir string) ([]string, error) {
	entries, err := os.ReadDir(l.Process.Path(dir))
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, l.unlessVanished(dir, err)
}

// unlessVanished ignores the error if the directory has been removed and the server still runs.
func (l Layout) unlessVanished(dir string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(l.Process.Proc("root"))
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot read %s: %w", dir, pathErr.Err)
	}
	return err
}

// A Tmpfs is a mount that holds all or part of a tablespace.
type Tmpfs struct {
	Path       string
	Tablespace uint32
	Database   uint32 // zero unless the mount is one database's directory
}

// Tmpfses returns the tmpfs mounts in and around the tablespaces, without those of other major versions.
func (l Layout) Tmpfses() []Tmpfs { return l.listings.tmpfses() }

func (l Layout) findTmpfses() []Tmpfs {
	var found []Tmpfs
	for oid, location := range l.Locations {
		for _, mount := range l.Mounts.TmpfsAround(location) {
			tmpfs := Tmpfs{Path: mount.Mountpoint, Tablespace: oid}
			if beneath, ok := strings.CutPrefix(mount.Mountpoint, location+"/"); ok {
				if !strings.HasPrefix(beneath, "PG_"+l.Major+"_") {
					continue
				}
				tmpfs.Database, _ = ParseOID(filepath.Base(beneath))
			}
			found = append(found, tmpfs)
		}
	}
	slices.SortFunc(found, func(a, b Tmpfs) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Tablespace, b.Tablespace))
	})
	return slices.CompactFunc(found, func(a, b Tmpfs) bool { return a.Path == b.Path })
}

// FilesChanged is when a file was last made or removed in a database. It is zero if that cannot be seen.
func (l Layout) FilesChanged(database uint32) (last time.Time) {
	if l.Unreachable != nil || l.listings == nil {
		return last
	}
	dirs, _ := l.AllDatabaseDirs() // the readings of the files report a failure
	for _, dir := range dirs {
		if dir.Database != database {
			continue
		}
		info, err := os.Stat(l.Process.Path(dir.Path))
		if err == nil && info.ModTime().After(last) {
			last = info.ModTime()
		}
	}
	return last
}
