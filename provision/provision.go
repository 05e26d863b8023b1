// Package provision plans and applies every change that pgtempest makes to a
// PostgreSQL server or its host.
//
// A [Target] names the server. Its Plan methods look at what is there, change
// nothing, and return either a [*RefusalError] or a [Plan] of the steps that
// are missing:
//
//	plan, err := target.PlanSetup(ctx, provision.Spec{Size: 1 << 30})
//	// Show plan.Steps and plan.Warnings, and ask.
//	err = plan.Apply(ctx, showProgress)
//
// A plan is always the difference between what is wanted and what is there, so
// a first run, a resumed run, a repair, a resize and taking over a setup made
// by hand are the same call.
//
// Text in plans and errors may come from the server, and is not made safe for a terminal.
package provision

import (
	"fmt"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
)

// A Target is a server, and the files of its host that a plan may change.
type Target struct {
	ConnString string
	Fstab      string
	StateDir   string
	// Wait bounds each wait for sessions to let go, or for somebody else's
	// change. Zero means a minute.
	Wait time.Duration
	// AllDatabases has the watch service cover every database, and not only that of ConnString.
	AllDatabases bool
	// Recycle lets a setup or an undo that waits for a pool end its idle sessions, by the rule of [Target.PlanRecycle].
	Recycle bool
}

// A Spec is the wanted setup. A zero field keeps the stored value, or takes the
// proposal if there is none.
type Spec struct {
	// Databases are added to the stored ones. With none stored or given, the default is the connection's.
	Databases []string
	// Location and Name are the tablespace's. They cannot change without an undo.
	Location, Name string
	// Size is that of each named database's RAM disk, or of all of them if none is named.
	Size int64
	// MayGrow has Size count as a default, which the service may raise. Otherwise a Size is a limit.
	MayGrow bool
	// KeepMayGrow leaves each size a default or a limit, as it was.
	KeepMayGrow bool
	// Sizes are those of single databases, which are added too. They come before Size.
	Sizes map[string]Size
	// LessRoom accepts a location where spills have less room than they have now.
	LessRoom bool
	// Roles are added to the stored ones. "public" means every role.
	Roles []string
	// Guard says whether event triggers refuse permanent objects. With nil and nothing stored, they do.
	Guard *bool
	// StandbysReady confirms that the host is prepared wherever this server's WAL is replayed.
	StandbysReady bool
	// NoService leaves out the service that protects the RAM disks. With nil and nothing stored, setup adds it.
	NoService *bool
}

// A Size is that of one RAM disk.
type Size struct {
	Bytes   int64
	MayGrow bool
}

// String writes the size as the flag --size takes it.
func (s Size) String() string {
	if s.MayGrow {
		return safedir.ExactSize(s.Bytes) + "+"
	}
	return safedir.ExactSize(s.Bytes)
}

// A RefusalError is a safety check's no. Nothing has been changed.
type RefusalError struct {
	Cause, Next string
	Commands    []string // that carry out Next
	Standbys    bool     // Spec.StandbysReady lifts it
}

func (e *RefusalError) Error() string { return e.Cause + ": " + e.Next }

func refuse(next, cause string, args ...any) *RefusalError {
	return &RefusalError{Cause: fmt.Sprintf(cause, args...), Next: next}
}

func (e *RefusalError) with(commands ...string) *RefusalError {
	e.Commands = commands
	return e
}
