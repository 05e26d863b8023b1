package ramdisk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/provision"
)

// choosePlace decides the tablespace's name and location, and says why there.
func (o *observer) choosePlace(ctx context.Context, spec Spec) (place setup.Place, reason string, err error) {
	if err := o.assumeMove(spec); err != nil {
		return place, "", err
	}
	location, reason, err := o.chooseLocation(ctx, spec)
	if err == nil {
		location, err = resolveLocation(location)
	}
	if err != nil {
		return place, "", err
	}
	name := setup.DefaultName
	if record := o.Record(); record != nil {
		name = record.Name
		if record.Location != location {
			return place, "", provision.Refuse("leave out --location, or run pgtempest undo first",
				"this server is already set up in %s", record.Location)
		}
	}
	place = o.PlaceAt(location, cmp.Or(spec.Name, name))
	return place, reason, o.checkName(place, spec.Name)
}

func (o *observer) chooseLocation(ctx context.Context, spec Spec) (location, reason string, err error) {
	if spec.Location != "" {
		return spec.Location, "as asked", nil
	}
	if record := o.Record(); record != nil {
		return record.Location, "where it is set up", nil
	}
	existing, err := o.existingPlaces(ctx, spec.Name)
	switch {
	case err != nil:
		return "", "", err
	case len(existing) > 1:
		return "", "", provision.Refuse("run setup with the one to take over as --location", "several tablespaces have a RAM disk: %s",
			lists.Brief(lists.Map(existing, func(p setup.Place) string { return p.Location })))
	case len(existing) == 1 && len(existing[0].RAMDiskPaths()) > 0:
		return existing[0].Location, "a setup made by hand is there, and is taken over", nil
	case len(existing) == 1:
		// A superuser can make any path look like a tablespace. On the server's word alone, root gives it nothing new.
		found, err := ownershipOf(existing[0].Location)
		if err != nil || found == nil || found.UID != o.Owner.UID {
			return "", "", provision.Refuse("if that is right, run setup with it as --location",
				"tablespace %q already exists in %s, which is not a directory of the server's account", existing[0].Name, existing[0].Location)
		}
		return existing[0].Location, "the tablespace of this cluster's setup is there", nil
	case o.Standby:
		return "", "", provision.Refuse("run setup on the primary, which prints the command for its standbys",
			"this standby needs the same --location as its primary")
	}
	return o.freeDefaultLocation(), "near the data directory, since sort and hash spills move to the disk beneath it", nil
}

// existingPlaces returns the setups that the server has, or the one with a name. Those in use hide the rest.
func (o *observer) existingPlaces(ctx context.Context, name string) ([]setup.Place, error) {
	all, err := o.Checker.Places(ctx, &o.Observed)
	all = slices.DeleteFunc(all, func(p setup.Place) bool { return name != "" && name != p.Name })
	inUse := slices.DeleteFunc(slices.Clone(all), func(p setup.Place) bool { return !o.Setting.Names(p.Name) })
	if len(inUse) > 0 {
		return inUse, err
	}
	return all, err
}

// freeDefaultLocation passes over those of other servers: two versions often have data directories of one name.
func (o *observer) freeDefaultLocation() string {
	location := o.DefaultLocation(setup.DefaultName)
	for n := 2; ; n++ {
		place := o.PlaceAt(location, "")
		recorded := slices.ContainsFunc(o.Records, func(r state.Setup) bool { return r.Location == location && !dropped(r) })
		if place.Tablespace != nil || !recorded && !slices.ContainsFunc(place.Neighbours(), place.UsedBy) {
			return location
		}
		location = fmt.Sprint(o.DefaultLocation(setup.DefaultName), "_", n)
	}
}

func (o *observer) checkName(place setup.Place, asked string) error {
	if place.Tablespace != nil {
		if asked != "" && asked != place.Name {
			return provision.Refuse("leave out --name", "the tablespace in %s is called %q", place.Location, place.Name)
		}
		return nil
	}
	const longestName = 63
	if len(place.Name) > longestName || strings.HasPrefix(place.Name, "pg_") || !printable(place.Name) {
		return provision.Refuse("choose up to 63 printable bytes that do not start with pg_", "%.80q cannot name a tablespace", place.Name)
	}
	if other := o.TablespaceNamed(place.Name); other != nil {
		return provision.Refuse("run setup with another --name, or with that directory as --location to take it over",
			"tablespace %q already exists in %s", place.Name, other.Location)
	}
	return nil
}

func printable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

func resolveLocation(location string) (string, error) {
	const longest = 900 // PostgreSQL's limit of 1024, less the names that it adds
	const another = "run setup with another --location"
	switch {
	case len(location) > longest:
		return "", provision.Refuse(another, "the location is longer than %d bytes", longest)
	case !printable(location):
		return "", provision.Refuse(another, "location %q holds a line break, a control character or bytes that are not UTF-8", location)
	case !filepath.IsAbs(location):
		return "", provision.Refuse("write it in full, starting with /", "location %q is not an absolute path", location)
	}
	resolved, _, err := safedir.Resolve(location)
	switch {
	case errors.Is(err, safedir.ErrSymlink):
		return "", provision.Refuse("give the real path as --location", "root does not follow this path (%v)", err)
	case err != nil:
		return "", provision.Refuse(another, "location %s cannot be used (%v)", location, err)
	case strings.Contains(resolved, "'"):
		return "", provision.Refuse(another, "PostgreSQL allows no single quote in a location, and %s has one", resolved)
	}
	return resolved, nil
}
