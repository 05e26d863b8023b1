package overflow

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/postmaster"
	"github.com/pgtempest/pgtempest/internal/safedir"
	"github.com/pgtempest/pgtempest/internal/state"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A claim is a file in the state directory that a guard keeps locked while it
// protects a disk. It keeps a second guard off, and tells others the ceiling.
// Only its owner can open it, and so nobody else can hold the lock.
const claimLine = "pgtempest protection 1: ceiling %d\n"

func openClaim(stateDir state.Dir, path string, flag int) (*os.File, error) {
	dir, err := safedir.Open(string(stateDir))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.OpenFile(fmt.Sprintf("protection-%.8x", sha256.Sum256([]byte(path))), flag, 0o600)
}

func claim(stateDir state.Dir, path string, ceiling int64) (release func(), err error) {
	file, err := openClaim(stateDir, path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	if release, err = state.LockFile(file); err == nil && file.Truncate(0) == nil {
		fmt.Fprintf(file, claimLine, ceiling) // on a full disk, others take the disk for unprotected
	}
	return release, err
}

func claimedCeiling(stateDir state.Dir, path string) (ceiling int64, ok bool) {
	file, err := openClaim(stateDir, path, os.O_RDONLY)
	if err != nil {
		return 0, false
	}
	defer file.Close()
	if !errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK) {
		return 0, false // its guard has ended
	}
	_, err = fmt.Fscanf(file, claimLine, &ceiling)
	return ceiling, err == nil
}

// Protections is [Guard.Protections] for a process other than the guard's: it
// lists those of a snapshot's RAM disks that some running guard protects.
func Protections(stateDir state.Dir, s pgstat.Snapshot) []Protection {
	if !s.Host.Known() || len(s.RAMDisks.Value) == 0 {
		return nil
	}
	setups, _ := stateDir.Setups() // what cannot be read is not known to be protected
	room := spareIn(postmaster.MemoryLimit{Bytes: s.Host.Value.MemoryBytes, Available: s.Host.Value.AvailableBytes}).room
	var protections []Protection
	for _, setup := range setups {
		for _, database := range setup.Databases {
			i := slices.IndexFunc(s.RAMDisks.Value, func(d pgstat.RAMDisk) bool { return d.Path == database.MountPath })
			if ceiling, ok := claimedCeiling(stateDir, database.MountPath); ok && i >= 0 {
				d := s.RAMDisks.Value[i]
				p := policy{
					set: safedir.Limits{Size: database.Size, Inodes: database.Inodes}, ceiling: ceiling,
					bytes: gauge{used: d.UsedBytes, limit: d.SizeBytes}, inodes: gauge{used: d.InodesUsed, limit: d.Inodes},
				}
				protections = append(protections, Protection{Path: d.Path, Set: database.Size, Ceiling: p.top().Size, Reach: p.reach(room)})
			}
		}
	}
	return protections
}
