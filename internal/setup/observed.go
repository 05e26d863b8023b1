package setup

import (
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/setup/state"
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

// Record returns the stored setup of this server, or nil.
func (o *Observed) Record() *state.Setup {
	if own := find(o.Records, func(r state.Setup) bool { return r.DataDir == o.Process.DataDir }); own != nil {
		return own
	}
	// After pg_upgrade the data directory is another, but the tablespace is where it was.
	return find(o.Records, func(r state.Setup) bool {
		return r.ServerUID == o.Process.UID && o.TablespaceAt(r.Location) != nil &&
			!slices.ContainsFunc(postmaster.All(), func(p postmaster.Process) bool { return p.DataDir == r.DataDir })
	})
}

// PlaceAt returns the place at a location. The name counts only if there is no tablespace yet.
func (o *Observed) PlaceAt(location, name string) Place {
	p := Place{Observed: o, Name: name, Location: location, Tablespace: o.TablespaceAt(location)}
	if p.Tablespace != nil {
		p.Name = p.Tablespace.Name
	}
	if record := o.Record(); record != nil && record.Location == location {
		p.Stored = record
	}
	return p
}
