package service

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
)

// Options are changes to the flags of the service. A nil field keeps what the service has.
type Options struct {
	GrowTo         *int64  // rounded down to whole MiB; zero takes the flag away
	Listen         *string // empty stops the listening
	Keep, Refresh  *time.Duration
	FollowServer   *bool
	VacuumCatalogs *bool
	KeepShapes     *bool
	// Database is the only one that the service is to cover, or empty for all.
	Database string
}

const noFollowFlag = "--follow-server=false"

// plainAddress needs no quoting in a unit file.
var plainAddress = regexp.MustCompile(`^[\w.:\[\]-]*$`)

func (o Options) check() error {
	switch {
	case o.GrowTo != nil && *o.GrowTo != 0 && *o.GrowTo < units.MiB:
		return provision.Refuse("check its unit", "%s is too small for a RAM disk to grow to", units.Bytes(*o.GrowTo))
	case o.Listen != nil && !plainAddress.MatchString(*o.Listen):
		return provision.Refuse("write it like 127.0.0.1:9792", "the service cannot listen at %q", *o.Listen)
	}
	return nil
}

// over returns the flags of a service once the options are applied to them.
func (o Options) over(flags []string) []string {
	wholeMiB := func(size int64) string { return safedir.ExactSize(size - size%units.MiB) } // watch takes no bare number
	flags = setFlag(flags, "--grow-to", o.GrowTo, 0, wholeMiB)
	flags = setFlag(flags, "--listen", o.Listen, "", strings.Clone)
	flags = setFlag(flags, "--keep", o.Keep, 0, time.Duration.String)
	flags = setFlag(flags, "--refresh", o.Refresh, 0, time.Duration.String)
	flags = setFlag(flags, "--follow-server", o.FollowServer, true, strconv.FormatBool)
	flags = setFlag(flags, "--vacuum-catalogs", o.VacuumCatalogs, false, strconv.FormatBool)
	flags = setFlag(flags, "--keep-shapes", o.KeepShapes, true, strconv.FormatBool)
	return slices.Sorted(slices.Values(flags))
}

// setFlag replaces a flag, or takes it away if the value is its default.
func setFlag[T comparable](flags []string, name string, value *T, byDefault T, text func(T) string) []string {
	if value == nil {
		return flags
	}
	flags = slices.DeleteFunc(flags, func(flag string) bool { return strings.HasPrefix(flag+"=", name+"=") })
	if *value == byDefault {
		return flags
	}
	return append(flags, strings.TrimSuffix(name+"="+text(*value), "=true"))
}

func isTrue(option *bool) bool { return option != nil && *option }
