package ramdisk

import (
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
)

// A room is the free space of the file system that holds a directory.
type room struct {
	dir  string
	free int64
}

func roomAt(dir string) room {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil { // nothing has been written there
		return room{dir: dir}
	}
	return room{dir, int64(stat.Bavail) * stat.Bsize}
}

// formerRooms are where spills and temp tables go before the setting sends them to the place.
func formerRooms(place setup.Place) []room {
	base := filepath.Join(place.Process.DataDir, "base")
	var dirs []string
	if place.Setting.InForce.Without() == "" {
		dirs = []string{base}
	}
	for _, t := range place.Tablespaces {
		isDefault := slices.ContainsFunc(place.Databases, func(d setup.Database) bool { return d.Tablespace == t.OID })
		if isDefault || place.Setting.InForce.Has(t.Name) {
			dirs = append(dirs, filepath.Join(t.Location, place.VersionDirName()))
		}
	}
	var rooms []room
	for _, dir := range dirs {
		rooms = append(rooms, roomAt(dir), roomAt(filepath.Join(dir, spillDir))) // the second may be a link to a scratch disk
	}
	return rooms
}

// checkSpillRoom refuses a new place that leaves spills, and temp tables of databases without a RAM disk, less room than they have.
func checkSpillRoom(place setup.Place) *provision.RefusalError {
	if place.Stored != nil || place.Setting.Names(place.Name) {
		return nil
	}
	_, existing, _ := safedir.Resolve(place.Location) // it resolved a moment ago
	next := roomAt(existing)
	for _, now := range formerRooms(place) {
		// Two readings of one file system differ a little, and so do datasets of one pool.
		if next.free < now.free-now.free/20 && !sameFileSystem(now.dir, next.dir) {
			return provision.Refuse("run setup with a --location that has as much room, outside the data directory, "+
				"or with --less-room if that is enough",
				"sort and hash spills, and temp tables of databases without a RAM disk, would have %s free in %s, and now have %s in %s",
				units.Bytes(next.free), place.Location, units.Bytes(now.free), now.dir)
		}
	}
	return nil
}

func sameFileSystem(a, b string) bool {
	var statA, statB unix.Stat_t
	return unix.Stat(a, &statA) == nil && unix.Stat(b, &statB) == nil && statA.Dev == statB.Dev
}

// checkSpillRoom only warns on a standby, which cannot do without its primary's location.
func (s *setupPlanner) checkSpillRoom() error {
	refusal := checkSpillRoom(s.Place)
	switch {
	case refusal == nil:
	case s.spec.LessRoom || s.Standby:
		s.plan.Warn("There is less free space than before: %s.", refusal.Cause)
	default:
		return refusal
	}
	return nil
}
