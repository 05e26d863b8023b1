package mounter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/host/selinux"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// A Tree is a tablespace's location, and what its directories must be like for the server to use them.
type Tree struct {
	Location string
	Owner    safedir.Ownership
	label    selinux.Label // for a location that is made anew
}

// Install makes directories of the tree, and gives the server those that a boot or an operator has made as root.
func (t Tree) Install(paths ...string) error {
	for _, path := range paths {
		dir, err := safedir.MakeAll(path)
		if errors.Is(err, fs.ErrExist) { // recovery makes them too
			dir, err = safedir.MakeAll(path)
		}
		if err != nil {
			return err
		}
		err = t.giveToServer(dir)
		dir.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// InstallLine is the shell line that does what [Tree.Install] does.
func (t Tree) InstallLine(paths ...string) string {
	owner, group := fmt.Sprint(t.Owner.UID), fmt.Sprint(t.Owner.GID)
	if account, err := user.LookupId(owner); err == nil {
		owner = account.Username
	}
	if named, err := user.LookupGroupId(group); err == nil {
		group = named.Name
	}
	return quote.Shell(append([]string{"install", "-d", "-o", owner, "-g", group, "-m", fmt.Sprintf("%o", t.Owner.Mode)}, paths...)...)
}

// ForeignNames returns the names that do not belong in a location. Root must not give the server somebody else's files.
func ForeignNames(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return name == "lost+found" || setup.IsVersionDir(name) })
}

func (t Tree) giveToServer(dir *safedir.Dir) error {
	found, err := dir.Ownership()
	if err != nil || (setup.Host{Owner: t.Owner}).ServerOwns(&found) {
		return err
	}
	if dir.Path == t.Location && found.UID != t.Owner.UID { // it may have been swapped for another directory
		names, err := dir.Names()
		if err != nil || len(ForeignNames(names)) > 0 {
			return errors.Join(err, fmt.Errorf("%s is not the server's, and holds other files", dir.Path))
		}
		if t.label != "" { // a new one has its parent's, which may shut the server out
			if err := selinux.Relabel(dir.Path, t.label); err != nil {
				return err
			}
		}
	}
	// After a power cut, recovery must find the owner as well as the directory.
	return errors.Join(dir.Own(t.Owner), dir.Sync())
}

// directories are the location, the version's directory in it, and the mount point.
func (d Disk) directories() []string { return []string{d.tree.Location, filepath.Dir(d.Path), d.Path} }

// repairOwners is for the directory that an unmount uncovers, and those above it: pg_rewind and the server must write there.
func (d Disk) repairOwners() error {
	for _, path := range d.directories() {
		if err := safedir.In(path, d.tree.giveToServer); err != nil {
			return safedir.IgnoreMissing(err)
		}
	}
	return nil
}

// Abandoned reports whether the data directory is gone, emptied or without the tablespace.
func (d Disk) Abandoned() bool {
	return !postmaster.HasTablespaceIn(d.setup.DataDir, d.setup.Location)
}

// LeftBehind reports whether the version's directory is still there, although the data directory is empty or gone.
func (d Disk) LeftBehind() bool {
	_, err := os.Lstat(filepath.Dir(d.Path))
	entries, dataErr := os.ReadDir(d.setup.DataDir)
	return err == nil && len(entries) == 0 && safedir.IgnoreMissing(dataErr) == nil
}

// Clear empties the location for a rebuild, as far as [Sweep] may. The disk must be unmounted.
func (d Disk) Clear(ctx context.Context) error {
	server, err := Find(d.setup) // a copy of it may have the files now
	if err != nil || server.PID != 0 {
		return cmp.Or(err, ErrRunning)
	}
	return errors.Join(Sweep(ctx, filepath.Dir(d.Path)), d.repairOwners())
}

// ClearCommands are the shell lines that do what [Disk.Clear] does.
func (d Disk) ClearCommands() []string { return []string{SweepLine(filepath.Dir(d.Path))} }
