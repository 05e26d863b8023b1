package ramdisk

import (
	"os"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/internal/observe"
)

// checkNotAnotherServers refuses a location that is recorded for another server. PostgreSQL lets
// two major versions share one, but each setup would take the other's RAM disk for stale.
func checkNotAnotherServers(place setup.Place) error {
	other := lists.Find(place.Records, func(r state.Setup) bool { return r.Location == place.Location })
	switch {
	case other == nil || place.Stored != nil:
		return nil
	case place.Tablespace != nil:
		return provision.Refuse("if that server is retired, stop it and rename or delete its data directory; if not, "+setup.StopSharing,
			"%s is set up for the server in %s, which has the same tablespace", place.Location, other.DataDir)
	case dropped(*other):
		return provision.Refuse("run "+undoLine(*other)+" first, which removes what it left",
			"%s is set up for a cluster in %s that no longer exists", place.Location, other.DataDir)
	}
	return provision.Refuse("run setup with another --location, or run pgtempest undo on that server first",
		"%s is another server's tablespace, set up for the one in %s", place.Location, other.DataDir)
}

// checkNoCopyOnHost refuses a location that a primary and its standby would both write to.
func checkNoCopyOnHost(place setup.Place) error {
	for _, other := range place.Neighbours() {
		_, err := os.Lstat(other.Proc("cwd/standby.signal"))
		replays := err == nil || place.Standby
		isCopy := other.UID == place.Process.UID && other.Identity().SystemID == place.SystemID
		if replays && isCopy && (place.Tablespace == nil || place.UsedBy(other)) {
			return provision.Refuse("move the standby to another host, or give it a mount namespace in which that path is its own",
				"the server in %s is a copy of this one on the same host, and sharing %s can crash both", other.DataDir, place.Location)
		}
	}
	return nil
}

// checkNotShared refuses to act on a place whose files and mounts another running server uses.
func checkNotShared(place setup.Place) error {
	if sharer := place.Sharer(); sharer != nil {
		return observe.RefuseShared(*sharer)
	}
	return nil
}
