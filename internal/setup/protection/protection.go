// Package protection tells every process what a running watch does for the RAM disks:
// which it protects, how far they can grow, and what it did when one ran out of room.
package protection

import (
	"os"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/lease"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A Protection is a RAM disk that a watch was just seen to look after.
type Protection struct {
	Path string
	// Set is the limits that it goes back to, and Ceiling the most that it may grow to.
	Set, Ceiling safedir.Limits
	Rescues
}

// Rescues are what watch did when a RAM disk could grow no further. They are forgotten when it gets another size.
type Rescues struct {
	Runaway Runaway // the latest
	// Detoured is set while new temp tables go to disk, and DetouredAt is when they last did.
	Detoured   bool
	DetouredAt time.Time
}

// A Runaway is a session that was filling a RAM disk, and whose statement was cancelled.
type Runaway struct {
	PID     int32
	Title   string         // of its process, which names its role, database and client
	Held    safedir.Limits // its bytes and files on the RAM disk
	Cancels int64
	At      time.Time // of the last cancel
}

// List returns the RAM disks that a running watch protects, as far as this account may see.
func List(stateDir state.Dir) ([]Protection, error) {
	setups, err := stateDir.Setups()
	var protections []Protection
	for _, setup := range setups {
		for _, database := range setup.Databases {
			p := of(stateDir, database.MountPath)
			if p.Path == "" {
				continue
			}
			set := safedir.Limits{Size: database.Size, Inodes: database.Inodes}
			if set != p.Set { // watch has yet to see the new size
				p = Protection{Path: p.Path, Set: set, Ceiling: CeilingLimits(set, p.Ceiling.Size)}
			}
			protections = append(protections, p)
		}
	}
	return protections, err
}

// Detoured reports whether a running watch sends new temp tables past a RAM disk, or did so a moment ago.
func Detoured(stateDir state.Dir, mountPath string) bool {
	const staleReading = 10 * time.Minute // the caller's reading of the database may be this old
	p := of(stateDir, mountPath)
	return p.Detoured || time.Since(p.DetouredAt) < staleReading
}

func of(stateDir state.Dir, mountPath string) Protection {
	lock, err := openLock(stateDir, mountPath, os.O_RDONLY)
	if err != nil {
		return Protection{}
	}
	defer lock.Close()
	if !lease.Held(lock.file) {
		return Protection{}
	}
	return lock.Read()
}
