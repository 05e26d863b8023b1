package setup

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
)

// A Place is the tablespace of a setup, whether or not it exists yet.
type Place struct {
	*Observed
	Name, Location string
	Tablespace     *Tablespace  // nil until it is created
	Stored         *state.Setup // nil until setup has run here
}

// Names are those by which temp_tablespaces may mean this place: a renamed
// tablespace leaves its old name there. A name that another tablespace has is not among them.
func (p Place) Names() []string {
	names := []string{p.Name}
	if p.Stored != nil && p.Stored.Name != p.Name {
		names = append(names, p.Stored.Name)
	}
	return slices.DeleteFunc(names, func(name string) bool {
		other := p.TablespaceNamed(name)
		return other != nil && other.Location != p.Location
	})
}

// NeedsCreating reports whether this server must run CREATE TABLESPACE. A standby gets it from its primary.
func (p Place) NeedsCreating() bool { return p.Tablespace == nil && !p.Standby }

// Guard returns the triggers that keep permanent data out of the place.
func (p Place) Guard() guard.Triggers {
	declared := p.Location
	if p.Tablespace != nil {
		declared = p.Tablespace.Declared
	}
	return guard.At(declared, p.Version)
}

// VersionDir is the directory of this server's databases in the place.
func (p Place) VersionDir() string { return filepath.Join(p.Location, p.VersionDirName()) }

// PathOf is the directory of a database in the place, where its RAM disk goes.
func (p Place) PathOf(d Database) string { return filepath.Join(p.VersionDir(), fmt.Sprint(d.OID)) }

// DatabaseAt returns the database whose directory is path, or nil.
func (p Place) DatabaseAt(path string) *Database {
	return lists.Find(p.Databases, func(d Database) bool { return p.PathOf(d) == path })
}

// StoredDatabase knows a database by name, which survives a restore, or else by
// directory, which survives a rename. It returns nil for one that is not set up.
func (p Place) StoredDatabase(d Database) *state.Database {
	if p.Stored == nil {
		return nil
	}
	named := lists.Find(p.Stored.Databases, func(stored state.Database) bool { return stored.Name == d.Name })
	if named != nil {
		return named
	}
	return lists.Find(p.Stored.Databases, func(stored state.Database) bool { return stored.MountPath == p.PathOf(d) })
}

// RAMDiskPaths lists the database directories in the place that have a tmpfs, now or in fstab.
func (p Place) RAMDiskPaths() []string {
	var paths []string
	for _, mount := range p.Mounts {
		if mount.FSType == "tmpfs" {
			paths = append(paths, mount.Mountpoint)
		}
	}
	for _, entry := range p.Fstab.Entries() {
		paths = append(paths, tmpfsPath(entry))
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return !isDatabaseDir(path, p.Location) })
	slices.Sort(paths)
	return slices.Compact(paths)
}

var versionDirPattern = regexp.MustCompile(`^PG_[\d.]+_\d+$`)

// IsVersionDir reports whether a name is PG_<major>_<catalog version>.
func IsVersionDir(name string) bool { return versionDirPattern.MatchString(name) }

func isDatabaseDir(path, location string) bool {
	version := filepath.Dir(path)
	return OIDOf(path) != 0 && IsVersionDir(filepath.Base(version)) && filepath.Dir(version) == location
}

// OIDOf returns the database that a directory is named after, or zero.
func OIDOf(path string) uint32 {
	oid, _ := strconv.ParseUint(filepath.Base(path), 10, 32)
	return uint32(oid)
}

// HoldsPermanentData reports whether a directory has a permanent or unlogged relation's file with anything in it.
func HoldsPermanentData(ctx context.Context, dir string) (holds bool, err error) {
	err = tempfiles.Each(ctx, dir, func(file tempfiles.Entry) {
		if file.Kind == tempfiles.Permanent && !holds {
			size, _, _ := file.Stat()
			holds = size > 0
		}
	})
	return holds, err
}
