package mounter

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
)

// CheckUnmount returns ErrPermanent if unmounting would lose data.
func (d Disk) CheckUnmount(ctx context.Context) error {
	_, err := d.emptyPermanentFiles(ctx)
	return err
}

func (d Disk) emptyPermanentFiles(ctx context.Context) ([]string, error) {
	inRAM, err := contentsAt(ctx, d.Path)
	if err == nil && inRAM.hasData {
		err = ErrPermanent
	}
	return inRAM.permanent, err
}

// Unmount unmounts every tmpfs on the disk's path, and its temp files go with it. [Find]
// must have found no server. It fails with ErrBusy while another process is in the directory.
func (d Disk) Unmount(ctx context.Context) error {
	for {
		if mounted, err := d.Mounted(); !mounted {
			return err
		}
		empties, err := d.emptyPermanentFiles(ctx)
		if err != nil {
			return err
		}
		if FindByPIDFile(d.setup).PID != 0 { // it has started since
			return ErrRunning
		}
		if err := Detach(d.Path); err != nil {
			// Another pgtempest may have been quicker.
			mounted, checkErr := d.Mounted()
			if mounted || checkErr != nil {
				return err
			}
		}
		if err := errors.Join(d.recreate(empties), d.repairOwners()); err != nil {
			return err
		}
	}
}

// Detach unmounts the topmost mount on a path, or fails with [ErrBusy]. It returns as soon as the mount has left.
// The system call goes on to free the memory, which takes longer for a full disk than a server needs to start.
func Detach(path string) error {
	mount, err := os.Lstat(path)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- safedir.Unmount(path) }()
	for {
		select {
		case err := <-done:
			if errors.Is(err, syscall.EBUSY) {
				return ErrBusy
			}
			return err
		case <-time.After(10 * time.Millisecond):
			now, _ := os.Lstat(path)
			if !os.SameFile(mount, now) { // a path that is gone is not mounted either
				return nil
			}
		}
	}
}

// recreate keeps the files of permanent tables that have no rows: the server cannot open a table without its file.
func (d Disk) recreate(names []string) error {
	if len(names) == 0 {
		return nil
	}
	dir, err := safedir.Open(d.Path)
	if err != nil {
		return safedir.IgnoreMissing(err)
	}
	defer dir.Close()
	for _, name := range names {
		file, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			err = errors.Join(file.Chown(d.tree.Owner.UID, d.tree.Owner.GID), file.Chmod(fs.FileMode(d.tree.Owner.Mode&0o640)), file.Close())
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
