// Package mounter mounts and unmounts the recorded RAM disks of a server, and
// makes their directories, with no connection to it. Every command that does so uses it.
//
// Tools that rewind, rebuild or restore a server cannot remove a mount point, so
// the disks must be away while it is down, and back before it makes a temp table.
package mounter

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/host/selinux"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// The reasons to leave a disk as it is.
var (
	ErrPermanent    = errors.New("it holds files of permanent tables")
	ErrInUse        = errors.New("sessions have temp tables on the disk there")
	ErrRunning      = errors.New("the server is running")
	ErrBusy         = errors.New("a process has a file open there")
	ErrOtherVersion = errors.New("it was set up for another version of PostgreSQL")
	ErrTooEarly     = errors.New("the tablespace has not arrived, and a standby of 13.0 to 13.4 stops if it arrives beneath a mount")
)

// A Disk is the recorded RAM disk of one database.
type Disk struct {
	Database, Path string
	InFstab        bool

	setup   state.Setup
	options []string // for the kernel, without safedir.Flags
	tree    Tree
}

// Disks returns the disks of a setup. Each has the options of its line in fstab, or else those of the record.
func Disks(setup state.Setup, entries []fstab.Entry) []Disk {
	var disks []Disk
	for _, database := range setup.Databases {
		line := fstab.Entry{}
		for _, entry := range entries {
			if entry.Type == "tmpfs" && entry.MountPoint == database.MountPath {
				line = entry
			}
		}
		d := Disk{Database: database.Name, Path: database.MountPath, InFstab: line.Type != "", setup: setup}
		owner := ownerOf(setup, line)
		d.options = append(tmpfsOptions(line, database), owner.MountOptions())
		d.tree = Tree{setup.Location, owner, selinux.OfMount(d.options)}
		disks = append(disks, d)
	}
	return disks
}

// tmpfsOptions leaves out what only mount(8) and systemd understand, and never leaves a tmpfs without limits.
func tmpfsOptions(line fstab.Entry, recorded state.Database) []string {
	names := []string{"size", "nr_inodes", "huge", "mpol", "inode32", "inode64", "noswap"}
	if _, err := os.Stat("/sys/fs/selinux/enforce"); err == nil { // without SELinux, the kernel refuses these
		names = append(names, "context", "rootcontext", "fscontext", "defcontext")
	}
	var options []string
	if _, ok := line.Option("size"); !ok {
		options = append(options, "size="+safedir.ExactSize(recorded.Size))
	}
	if _, ok := line.Option("nr_inodes"); !ok {
		options = append(options, fmt.Sprint("nr_inodes=", recorded.Inodes))
	}
	for _, option := range line.Options {
		if name, _, _ := strings.Cut(option, "="); slices.Contains(names, name) {
			options = append(options, option)
		}
	}
	return options
}

func ownerOf(setup state.Setup, line fstab.Entry) safedir.Ownership {
	owner := safedir.Ownership{UID: setup.ServerUID, GID: setup.ServerUID, Mode: 0o700}
	mode, _ := line.Option("mode")
	dataDir, err := os.Stat(setup.DataDir)
	if mode == "0750" || err == nil && dataDir.Mode()&0o050 == 0o050 {
		owner.Mode = 0o750 // backups may rely on group access
	}
	group, ok := line.Option("gid")
	if !ok {
		if account, err := user.LookupId(strconv.Itoa(owner.UID)); err == nil {
			group = account.Gid
		}
	}
	if gid, err := strconv.Atoi(group); err == nil {
		owner.GID = gid
	}
	return owner
}

// Mounted reports whether a tmpfs is on the disk's path.
func (d Disk) Mounted() (bool, error) { return IsMounted(d.Path) }

// IsMounted reports whether a tmpfs is on a path.
func IsMounted(path string) (bool, error) {
	_, err := safedir.Ask(path, (*safedir.Dir).Tmpfs)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, safedir.ErrNoTmpfs) {
		return false, nil
	}
	return err == nil, err
}

// MountCommands are the shell lines that do what [Disk.Mount] does.
func (d Disk) MountCommands() []string {
	return []string{d.tree.InstallLine(d.directories()...), d.MountLine()}
}

// MountLine is the shell line that does what [Disk.MountOnEmpty] does.
func (d Disk) MountLine() string {
	return quote.Shell("mount", "-t", "tmpfs", "-o", safedir.Flags+","+strings.Join(d.options, ","), "tmpfs", d.Path)
}

// UnmountCommands are the shell lines that do what [Disk.Unmount] does.
func (d Disk) UnmountCommands() []string { return []string{quote.Shell("umount", d.Path)} }
