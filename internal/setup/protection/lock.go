// Package protection tells every process which RAM disks a running watch will
// grow, and how far they can grow.
//
// Watch keeps a file in the state directory locked for each disk that it
// protects. The lock keeps a second watch away, and the file holds the ceiling.
// Only the file's owner can open it, so no other account can take the lock.
package protection

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

const lockFileLine = "pgtempest protection 1: ceiling %d\n"

// A Lock marks one RAM disk as protected, until it is released or the process ends.
type Lock struct {
	Release func()
	file    *os.File
	ceiling int64 // as last written
}

// LockDisk locks the RAM disk at mountPath. It fails with [state.ErrLocked] if another watch has it.
func LockDisk(stateDir state.Dir, mountPath string) (*Lock, error) {
	file, err := openLockFile(stateDir, mountPath, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	release, err := state.LockFile(file)
	if err != nil {
		return nil, err
	}
	return &Lock{Release: release, file: file}, nil
}

// SetCeiling publishes the size that the disk may grow to. It writes over the old
// line, which needs no free space. If it fails, the next call tries again.
func (l *Lock) SetCeiling(ceiling int64) {
	if ceiling == l.ceiling {
		return
	}
	if n, err := l.file.WriteAt(fmt.Appendf(nil, lockFileLine, ceiling), 0); err == nil && l.file.Truncate(int64(n)) == nil {
		l.ceiling = ceiling
	}
}

// List returns the RAM disks that a running watch protects, as far as this account may see.
func List(stateDir state.Dir) ([]clue.Protection, error) {
	setups, err := stateDir.Setups()
	var protections []clue.Protection
	for _, setup := range setups {
		for _, database := range setup.Databases {
			if ceiling, ok := lockedCeiling(stateDir, database.MountPath); ok {
				set := safedir.Limits{Size: database.Size, Inodes: database.Inodes}
				protections = append(protections, clue.Protection{Path: database.MountPath, Set: set, Ceiling: CeilingLimits(set, ceiling)})
			}
		}
	}
	return protections, err
}

func lockedCeiling(stateDir state.Dir, mountPath string) (ceiling int64, ok bool) {
	file, err := openLockFile(stateDir, mountPath, os.O_RDONLY)
	if err != nil {
		return 0, false
	}
	defer file.Close()
	if !errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK) {
		return 0, false // the watch that wrote it has ended
	}
	_, err = fmt.Fscanf(file, lockFileLine, &ceiling)
	return ceiling, err == nil
}

func openLockFile(stateDir state.Dir, mountPath string, flag int) (*os.File, error) {
	dir, err := safedir.Open(string(stateDir))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.OpenFile(fmt.Sprintf("protection-%.8x", sha256.Sum256([]byte(mountPath))), flag, 0o600)
}
