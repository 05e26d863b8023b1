// Package ramdisk plans to move temp tables to RAM and back, and to mount and unmount the RAM disks of a server that is down.
//
// A setup is always the difference between what is wanted and what is there, so a first run, a resumed
// run, a repair, a resize and taking over a setup made by hand are the same call.
package ramdisk

import "github.com/pgtempest/pgtempest/internal/host/safedir"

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
