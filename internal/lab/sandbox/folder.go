package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// DefaultParent is on disk wherever /tmp is not, and its socket paths are short.
const DefaultParent = "/var/tmp"

const folderPrefix = "pgtempest-sandbox-"

// A Folder holds everything that a sandbox writes. It is locked for as long as
// its maker or any of its servers runs, so [Sweep] can remove those that are not locked.
type Folder struct {
	Path string
	lock *os.File
}

// NewFolder makes a folder in parent, after removing dead ones there.
func NewFolder(parent string) (*Folder, error) {
	Sweep(parent)
	for {
		path, err := os.MkdirTemp(parent, folderPrefix)
		if err != nil {
			return nil, fmt.Errorf("make a folder for the throwaway cluster: %w", err)
		}
		folder, err := lockFolder(path)
		if err == nil {
			// The server's account must be able to reach its own directories.
			err = folder.lock.Chmod(0o755)
			if err == nil && exists(path) {
				return folder, nil
			}
			err = errors.Join(err, folder.lock.Close())
		}
		// Another process may sweep the folder in the moment before it is locked.
		if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, err
		}
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func lockFolder(path string) (*Folder, error) {
	lock, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	var stat syscall.Stat_t
	err = syscall.Fstat(int(lock.Fd()), &stat)
	if err == nil && int(stat.Uid) != os.Geteuid() {
		err = os.ErrPermission
	}
	if err == nil {
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return &Folder{path, lock}, nil
}

// Sweep removes this account's folders in parent that nothing uses any more.
func Sweep(parent string) {
	entries, _ := os.ReadDir(parent) // NewFolder reports a bad parent
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), folderPrefix) {
			continue
		}
		if folder, err := lockFolder(filepath.Join(parent, entry.Name())); err == nil {
			_ = folder.Remove() // the next sweep tries again
		}
	}
}

// Remove unmounts what is mounted in the folder and deletes it. Its servers must have stopped.
func (f *Folder) Remove() error {
	defer f.lock.Close()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(f.Path))
	for _, mount := range slices.Backward(mounts) {
		if Isolated() {
			err = errors.Join(err, unix.Unmount(mount.Mountpoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW))
		}
	}
	return errors.Join(err, os.RemoveAll(f.Path))
}
