package setup

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
)

// Neighbours are the other servers on this host that see the location as this one does.
func (p Place) Neighbours() []postmaster.Process {
	_, existing, err := safedir.Resolve(p.Location)
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(postmaster.All(), func(other postmaster.Process) bool {
		_, err := os.Lstat(other.Path(p.Location))
		hasItsOwn := existing != p.Location && err == nil
		return other.PID == p.Process.PID || hasItsOwn || !postmaster.SameFile(existing, other.Path(existing))
	})
}

// UsedBy reports whether a server has a tablespace at the location.
func (p Place) UsedBy(server postmaster.Process) bool {
	return server.HasTablespaceIn(p.Location)
}

// UsedByNeighbour reports whether another running server keeps files in a
// version directory, as the old one may after pg_upgrade.
func (p Place) UsedByNeighbour(versionDir string) bool {
	return slices.ContainsFunc(p.Neighbours(), func(other postmaster.Process) bool {
		major, err := other.Major()
		return err == nil && p.UsedBy(other) && strings.HasPrefix(filepath.Base(versionDir), "PG_"+major+"_")
	})
}

// OwnRAMDiskPaths is [Place.RAMDiskPaths] without those that another running server uses.
func (p Place) OwnRAMDiskPaths() []string {
	return slices.DeleteFunc(p.RAMDiskPaths(), func(path string) bool {
		return (p.Tablespace == nil || p.DatabaseAt(path) == nil) && p.UsedByNeighbour(filepath.Dir(path))
	})
}
