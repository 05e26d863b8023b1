package setup

import (
	"path/filepath"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
)

// DefaultName is the tablespace's, unless the operator gives another.
const DefaultName = "temp_ram"

// Observed is all that is known of a server and its host.
type Observed struct {
	Server
	Host
	Fstab    fstab.File // with no Path if it was not read
	StateDir state.Dir  // empty if it was not read
	Records  []state.Setup
}

// Record returns the stored setup of this server, or nil. A server is known by its data directory and its system identifier.
func (o *Observed) Record() *state.Setup {
	own := lists.Find(o.Records, func(r state.Setup) bool {
		return r.DataDir == o.Process.DataDir && (r.SystemID == o.SystemID || r.SystemID == 0)
	})
	if own != nil {
		return own
	}
	// An upgrade or a move changes one or both, but leaves the tablespace where it was.
	return lists.Find(o.Records, func(r state.Setup) bool {
		return r.ServerUID == o.Process.UID && o.TablespaceAt(r.Location) != nil && !o.IsAnothers(r)
	})
}

// IsAnothers reports whether a record's server still exists beside this one: it runs, or this one is a copy of it.
func (o *Observed) IsAnothers(r state.Setup) bool {
	if r.DataDir == o.Process.DataDir {
		return false
	}
	_, runs := postmaster.In(r.DataDir)
	sameVersion := slices.ContainsFunc(r.Databases, func(d state.Database) bool {
		return filepath.Base(filepath.Dir(d.MountPath)) == o.VersionDirName()
	})
	return runs || sameVersion && postmaster.HasTablespaceIn(r.DataDir, r.Location)
}

// PlaceAt returns the place at a location. The name counts only if there is no tablespace yet.
func (o *Observed) PlaceAt(location, name string) Place {
	p := Place{Observed: o, Name: name, Location: location, Tablespace: o.TablespaceAt(location)}
	if p.Tablespace != nil {
		p.Name = p.Tablespace.Name
	}
	record := o.Record()
	if record != nil && record.Location == location {
		p.Stored = record
	}
	return p
}
