package protection

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// followersFile is empty. Each watch --follow-server holds a shared lock on the
// byte whose offset is its server's port, or on all bytes if it follows every server.
const followersFile = "protection-followers"

// MarkFollowed makes [Followed] true for a port, or for every port if it is
// zero, until release is called or the process ends. It needs no setup record.
func MarkFollowed(stateDir state.Dir, port uint16) (release func(), err error) {
	dir, err := safedir.MakeAll(string(stateDir))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	file, err := dir.OpenFile(followersFile, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	lock := unix.Flock_t{Type: unix.F_RDLCK, Start: int64(port), Len: int64(min(port, 1))} // a length of zero has no end
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock); err != nil {
		file.Close()
		return nil, &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
	}
	return func() { file.Close() }, nil
}

// Followed reports whether a running watch --follow-server covers the server on
// a port. It is false for an account that may not look.
func Followed(stateDir state.Dir, port uint16) bool {
	dir, err := safedir.Open(string(stateDir))
	if err != nil {
		return false
	}
	defer dir.Close()
	file, err := dir.OpenFile(followersFile, os.O_RDONLY, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(port), Len: 1}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}
