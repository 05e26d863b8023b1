// Package safedir lets root create, chown, mount and remove in directories that
// a lesser account can write to. A path is walked once, name by name, and every
// later operation uses the open directory. So a symlink cannot redirect it,
// whenever that is planted.
package safedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrSymlink is a symlink that an account other than root could have made.
var ErrSymlink = errors.New("it is a symlink that another account controls")

// A Dir is an open directory.
type Dir struct {
	Path string // free of symlinks
	fd   int
}

// Open opens a directory. It follows only the symlinks that no lesser account
// can change.
func Open(path string) (*Dir, error) {
	dir, missing, err := walk(path)
	if err == nil && len(missing) > 0 {
		dir.Close()
		return nil, &fs.PathError{Op: "open", Path: filepath.Join(dir.Path, missing[0]), Err: unix.ENOENT}
	}
	return dir, err
}

// Resolve returns path as [Open] understands it, and the longest part of it that exists.
func Resolve(path string) (resolved, existing string, err error) {
	dir, missing, err := walk(path)
	if err != nil {
		return "", "", err
	}
	defer dir.Close()
	return filepath.Join(dir.Path, filepath.Join(missing...)), dir.Path, nil
}

// MakeAll is [Open], but first makes what is missing, for everybody to enter.
func MakeAll(path string) (*Dir, error) {
	dir, missing, err := walk(path)
	for ; err == nil && len(missing) > 0; missing = missing[1:] {
		parent := dir
		dir, err = parent.make(missing[0])
		parent.Close()
	}
	return dir, err
}

func (d *Dir) make(name string) (*Dir, error) {
	const mode = 0o755
	if err := unix.Mkdirat(d.fd, name, mode); err != nil {
		return nil, d.failed("make", name, err)
	}
	child, err := d.child(name)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chmod(child.Handle(), mode), d.Sync()); err != nil { // whatever the umask
		child.Close()
		return nil, err
	}
	return child, nil
}

// walk opens as much of path as exists, and returns the names that are left.
func walk(path string) (*Dir, []string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, nil, err
	}
	const mostLinks = 40
	for range mostLinks {
		dir, missing, redirected, err := walkToLink(path)
		if redirected == "" {
			return dir, missing, err
		}
		path = redirected
	}
	return nil, nil, &fs.PathError{Op: "open", Path: path, Err: unix.ELOOP}
}

// walkToLink stops at a symlink that may be followed, and returns the path that results.
func walkToLink(path string) (dir *Dir, missing []string, redirected string, err error) {
	dir, err = (&Dir{fd: unix.AT_FDCWD}).child("/")
	if err != nil {
		return nil, nil, "", err
	}
	names := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	protected := true
	for i, name := range names {
		protected = protected && dir.protectsEntry(name)
		child, err := dir.child(name)
		if errors.Is(err, fs.ErrNotExist) {
			return dir, names[i:], "", nil
		}
		if err != nil {
			defer dir.Close()
			target, notLink := os.Readlink(filepath.Join(dir.Handle(), name))
			switch {
			case notLink != nil:
				return nil, nil, "", err
			case !protected:
				return nil, nil, "", dir.failed("open", name, ErrSymlink)
			case !filepath.IsAbs(target):
				target = filepath.Join(dir.Path, target)
			}
			return nil, nil, filepath.Join(target, filepath.Join(names[i+1:]...)), nil
		}
		dir.Close()
		dir = child
	}
	return dir, nil, "", nil
}

// protectsEntry reports whether no lesser account can replace the entry.
func (d *Dir) protectsEntry(name string) bool {
	var dir, entry unix.Stat_t
	if unix.Fstat(d.fd, &dir) != nil || !Trusted(dir.Uid) {
		return false
	}
	return dir.Mode&0o022 == 0 ||
		dir.Mode&unix.S_ISVTX != 0 && unix.Fstatat(d.fd, name, &entry, unix.AT_SYMLINK_NOFOLLOW) == nil && Trusted(entry.Uid)
}

// Trusted reports whether uid is root or this process's own account.
func Trusted(uid uint32) bool {
	const unmapped = 65534 // how root looks from inside a user namespace
	self := os.Geteuid()
	return uid == 0 || int(uid) == self || self != 0 && uid == unmapped
}

func (d *Dir) child(name string) (*Dir, error) {
	fd, err := unix.Openat(d.fd, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, d.failed("open", name, err)
	}
	return &Dir{filepath.Join(d.Path, name), fd}, nil
}

func (d *Dir) failed(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: filepath.Join(d.Path, name), Err: err}
}

// Close closes the directory.
func (d *Dir) Close() { unix.Close(d.fd) }

// Handle is a path that refers to this directory for as long as it is open.
func (d *Dir) Handle() string { return fmt.Sprintf("/proc/self/fd/%d", d.fd) }

// An Ownership says whose a directory is and who may use it.
type Ownership struct {
	UID  int    `json:"uid"`
	GID  int    `json:"gid"`
	Mode uint32 `json:"mode"`
}

// Ownership reads the directory's.
func (d *Dir) Ownership() (Ownership, error) {
	var stat unix.Stat_t
	err := unix.Fstat(d.fd, &stat)
	return Ownership{int(stat.Uid), int(stat.Gid), stat.Mode &^ unix.S_IFMT}, d.failed("stat", "", err)
}

// Own sets the directory's owner and mode.
func (d *Dir) Own(o Ownership) error {
	if err := unix.Chown(d.Handle(), o.UID, o.GID); err != nil {
		return d.failed("chown", "", err)
	}
	return d.failed("chmod", "", unix.Chmod(d.Handle(), o.Mode))
}

// OpenFile opens a file of the directory, never through a symlink.
func (d *Dir) OpenFile(name string, flag int, mode uint32) (*os.File, error) {
	fd, err := unix.Openat(d.fd, name, flag|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, mode)
	if err != nil {
		return nil, d.failed("open", name, err)
	}
	return os.NewFile(uintptr(fd), filepath.Join(d.Path, name)), nil
}

// Names lists the directory.
func (d *Dir) Names() ([]string, error) {
	file, err := d.OpenFile(".", os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Readdirnames(-1)
}

// Sync makes changes to the directory's entries durable.
func (d *Dir) Sync() error {
	file, err := d.OpenFile(".", os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// RemoveAll removes an entry of the directory and all that it holds.
func (d *Dir) RemoveAll(name string) error {
	root, err := os.OpenRoot(d.Handle())
	if err != nil {
		return err
	}
	return errors.Join(root.RemoveAll(name), root.Close())
}

// RemoveEmpty removes an empty directory. One that is gone already is no error.
func RemoveEmpty(path string) error {
	parent, err := Open(filepath.Dir(path))
	if err == nil {
		defer parent.Close()
		err = parent.failed("remove", filepath.Base(path), unix.Unlinkat(parent.fd, filepath.Base(path), unix.AT_REMOVEDIR))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
