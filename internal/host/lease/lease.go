// Package lease is a lock that runs out unless it is renewed, so that a process
// which is suspended or stuck neither counts as working nor keeps another out.
//
// The bytes of a file stand for the seconds since boot, and a lease is a lock on
// the next few of them. So it writes nothing, works on a full disk, and ends with its process.
// Closing the file gives it up.
package lease

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Term is long enough for a holder that renews every second.
const Term = 5 * time.Second

// ErrTaken means that somebody else has the lease.
var ErrTaken = errors.New("another process has the lease")

// Take takes or renews the sole lease on a file that is open for writing.
// Call it before each piece of work, since the lease may have passed to another.
func Take(file *os.File, term time.Duration) error { return lock(file, unix.F_WRLCK, term) }

// Share takes or renews a lease that several may have at once.
func Share(file *os.File, term time.Duration) error { return lock(file, unix.F_RDLCK, term) }

// Held reports whether anybody has a lease now, other than through this open file.
func Held(file *os.File) bool {
	second := unix.Flock_t{Type: unix.F_WRLCK, Start: now(), Len: 1}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &second) == nil && second.Type != unix.F_UNLCK
}

func lock(file *os.File, kind int16, term time.Duration) error {
	// The current second may be almost over, so it does not count.
	seconds := unix.Flock_t{Type: kind, Start: now(), Len: 1 + int64(math.Ceil(term.Seconds()))}
	err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &seconds)
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return ErrTaken
	}
	if err != nil {
		return &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
	}
	return nil
}

func now() int64 {
	var sinceBoot unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &sinceBoot) // every kernel has this clock
	seconds, _ := sinceBoot.Unix()
	return seconds
}
