package pgstat

import (
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/platform"
)

// A PlatformUse is the ERP platform whose SQL a database was seen to get. It is zero until then.
type PlatformUse struct {
	Platform *platform.Platform
	// Clients were seen to send that SQL. If only its temp tables were seen, Owner is their role.
	Clients []Client
	Owner   string
}

// IsFromPlatform tells it from another application in its database. It can have several servers, so the address does not count.
func (u PlatformUse) IsFromPlatform(c Client) bool {
	if u.Clients == nil {
		return u.Platform != nil && c.Role == u.Owner
	}
	return slices.ContainsFunc(u.Clients, func(its Client) bool { return its.Role == c.Role && its.Application == c.Application })
}

// PlatformID is the platform's, or empty.
func (u PlatformUse) PlatformID() string {
	if u.Platform == nil {
		return ""
	}
	return u.Platform.ID
}

// Label adds the platform's name, if there is one, to the database's: "erp (1C)".
func (d *Database) Label() string {
	if d.Platform == nil {
		return d.Name
	}
	return d.Name + " (" + d.Platform.Name + ")"
}

// A Build is the settings that only some builds of PostgreSQL have, as they stand for a database's sessions.
type Build struct{ On, Off []string }

// State is that of one setting.
func (b Build) State(setting string) platform.State {
	switch {
	case slices.Contains(b.On, setting):
		return platform.On
	case slices.Contains(b.Off, setting):
		return platform.Off
	}
	return platform.Absent
}

// Hides returns the reason if a setting keeps temp tables out of one of the places.
func (b Build) Hides(places ...platform.Place) *Reason {
	if len(b.On) == 0 {
		return nil
	}
	for _, hider := range platform.Hiders() {
		if slices.Contains(b.On, hider.Setting) && slices.Contains(places, hider.From) {
			return &Reason{Hidden, hider.Setting + " is on, and " + string(hider.From) + ": such tables are hidden from pgtempest"}
		}
	}
	return nil
}
