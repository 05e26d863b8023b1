package mounter

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/host/selinux"
)

// directories are the location, the version's directory in it, and the mount point.
func (d Disk) directories() []string { return []string{d.setup.Location, filepath.Dir(d.Path), d.Path} }

// makeDirectories puts back what a rewind or a restore has removed.
func (d Disk) makeDirectories() error {
	for _, path := range d.directories() {
		if err := d.makeDirectory(path); err != nil {
			return err
		}
	}
	return nil
}

func (d Disk) makeDirectory(path string) error {
	dir, err := safedir.MakeAll(path)
	if errors.Is(err, fs.ErrExist) { // recovery makes them too
		dir, err = safedir.MakeAll(path)
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	return d.giveToServer(dir)
}

// repairOwners is for the directory that an unmount uncovers, and those above it. A
// boot or an operator may have made them as root, and pg_rewind and the server must write there.
func (d Disk) repairOwners() error {
	for _, path := range d.directories() {
		dir, err := safedir.Open(path)
		if err != nil {
			return ignoreMissing(err)
		}
		err = d.giveToServer(dir)
		if dir.Close(); err != nil {
			return err
		}
	}
	return nil
}

// giveToServer is for a new directory, and for one that a boot has made as root.
func (d Disk) giveToServer(dir *safedir.Dir) error {
	found, err := dir.Ownership()
	if err != nil || found.UID == d.owner.UID && found.Mode&0o005 == 0 {
		return err
	}
	if dir.Path == d.setup.Location && found.UID != d.owner.UID { // it may have been swapped for another directory
		names, err := dir.Names()
		if err != nil || slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" && !strings.HasPrefix(name, "PG_") }) {
			return errors.Join(err, fmt.Errorf("%s is not the server's, and holds other files", dir.Path))
		}
		if label := selinux.OfMount(d.options); label != "" { // a new one has its parent's, which may shut the server out
			if err := selinux.Relabel(dir.Path, label); err != nil {
				return err
			}
		}
	}
	return dir.Own(d.owner)
}

// Abandoned reports whether the data directory is gone, emptied or without the tablespace.
func (d Disk) Abandoned() bool {
	return !postmaster.HasTablespaceIn(d.setup.DataDir, d.setup.Location)
}

// LeftBehind reports whether the version's directory is still there, although the data directory is empty or gone.
func (d Disk) LeftBehind() bool {
	_, err := os.Lstat(filepath.Dir(d.Path))
	entries, dataErr := os.ReadDir(d.setup.DataDir)
	return err == nil && len(entries) == 0 && ignoreMissing(dataErr) == nil
}

// Clear empties the location for a rebuild, as far as [Sweep] may. The disk must be unmounted and the server down.
func (d Disk) Clear(ctx context.Context) error {
	return errors.Join(Sweep(ctx, filepath.Dir(d.Path)), d.repairOwners())
}

// ClearCommands are the shell lines that do what [Disk.Clear] does.
func (d Disk) ClearCommands() []string { return []string{SweepLine(filepath.Dir(d.Path))} }

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
