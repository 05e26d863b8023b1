// Package state keeps what pgtempest must remember on a host: a record of each
// setup, a journal of every change, and copies of the files that it replaced.
//
// Root acts on these files, so none is used that a lesser account could have written.
package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
)

// format is the version of every file in the directory.
const format = 1

// A Dir is the path of a state directory. It is made by the first write.
type Dir string

// ErrLocked means that another run is changing this host.
var ErrLocked = errors.New("another pgtempest is changing this host")

func (d Dir) open() (*safedir.Dir, error)   { return trusted(safedir.Open(string(d))) }
func (d Dir) create() (*safedir.Dir, error) { return trusted(safedir.MakeAll(string(d))) }

func trusted(dir *safedir.Dir, err error) (*safedir.Dir, error) {
	if err != nil {
		return nil, err
	}
	owner, err := dir.Ownership()
	if err == nil {
		err = checkOwner(dir.Path, uint32(owner.UID), owner.Mode)
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	return dir, nil
}

func checkOwner(path string, uid, mode uint32) error {
	// An ordinary account has no more power than its own group.
	if !safedir.Trusted(uid) || mode&0o002 != 0 || mode&0o020 != 0 && os.Geteuid() == 0 {
		return fmt.Errorf("another account can write to %s: chown it and chmod go-w it, or name another --state-dir", path)
	}
	return nil
}

func openFile(dir *safedir.Dir, name string, flag int, mode uint32) (*os.File, error) {
	file, err := dir.OpenFile(name, flag, mode)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err = unix.Fstat(int(file.Fd()), &stat); err == nil {
		err = checkOwner(file.Name(), stat.Uid, stat.Mode)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// Writable returns why the directory cannot be written to. It makes nothing.
func (d Dir) Writable() error {
	_, existing, err := safedir.Resolve(string(d))
	if err != nil {
		return err
	}
	if err := unix.Access(existing, unix.W_OK); err != nil {
		return &fs.PathError{Op: "write to", Path: existing, Err: err}
	}
	return nil
}

// Lock excludes other runs until release is called or the process ends.
func (d Dir) Lock() (release func(), err error) {
	dir, err := d.create()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	file, err := openFile(dir, "lock", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	return LockFile(file)
}

// LockFile is [Dir.Lock] for any open file or directory, which it takes over.
func LockFile(file *os.File) (release func(), err error) {
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		return nil, &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
	}
	return func() {
		// A child between fork and exec shares the descriptor, so closing is not enough.
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
		file.Close()
	}, nil
}

// Backup keeps a copy of a file that is about to be replaced, and returns its
// path. Only this account can read it: an fstab may hold passwords.
// The first copy and the latest few are kept.
func (d Dir) Backup(name, content string) (string, error) {
	const stamp, latestKept = "20060102T150405.000000Z", 20
	copyName := name + "." + time.Now().UTC().Format(stamp)
	if err := d.write(copyName, []byte(content), 0o600); err != nil {
		return "", err
	}
	dir, err := d.open()
	if err != nil {
		return "", err
	}
	defer dir.Close()
	names, _ := dir.Names() // old copies do no harm, so they never fail a change
	copies := slices.DeleteFunc(names, func(other string) bool {
		_, err := time.Parse(name+"."+stamp, other)
		return err != nil || other == copyName
	})
	slices.Sort(copies)
	for i := 1; i <= len(copies)-latestKept; i++ {
		_ = dir.RemoveAll(copies[i])
	}
	return filepath.Join(string(d), copyName), nil
}

// write replaces a file atomically and durably. The caller holds the lock.
func (d Dir) write(name string, content []byte, mode uint32) error {
	dir, err := d.create()
	if err != nil {
		return err
	}
	defer dir.Close()
	const draft = ".draft"
	if err := dir.RemoveAll(draft); err != nil {
		return err
	}
	file, err := dir.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err = file.Write(content); err == nil {
		err = file.Sync()
	}
	if err == nil {
		err = os.Rename(filepath.Join(dir.Handle(), draft), filepath.Join(dir.Handle(), name))
	}
	if err != nil {
		return errors.Join(err, dir.RemoveAll(draft))
	}
	return dir.Sync()
}
