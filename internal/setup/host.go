package setup

import (
	"os"
	"slices"
	"syscall"

	"github.com/pgtempest/pgtempest/internal/host/mounts"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/host/selinux"
)

// A Host is the machine as the server sees it.
type Host struct {
	Process postmaster.Process
	Mounts  mounts.Table
	// Owner is what the server gives its directories. Backups may rely on their group access.
	Owner   safedir.Ownership
	Patroni bool
	SELinux selinux.Confinement
}

// ReadHost looks through the server's process. The Server must have been read.
func (o *Observed) ReadHost(process postmaster.Process) (err error) {
	o.Host = Host{Process: process, Owner: safedir.Ownership{UID: process.UID, GID: process.GID, Mode: 0o700}}
	info, err := os.Stat(process.Proc("cwd"))
	if err == nil && info.Mode()&0o050 == 0o050 {
		o.Owner.Mode = 0o750
	}
	o.Patroni = runByPatroni(process)
	for i, t := range o.Tablespaces {
		if resolved, _, err := safedir.Resolve(t.Location); err == nil { // else setup refuses it before any use
			o.Tablespaces[i].Location = resolved
		}
	}
	o.SELinux = selinux.ConfinementOf(process)
	o.Mounts, err = process.Mounts()
	return err
}

// ServerOwns reports whether a directory is as the server would have made it.
// Group access is needed where the data directory has it, and harmless elsewhere.
func (h Host) ServerOwns(found *safedir.Ownership) bool {
	return found != nil && found.UID == h.Owner.UID && found.Mode&0o777&^0o050 == 0o700 && found.Mode&h.Owner.Mode == h.Owner.Mode
}

// ownershipOf returns nil for what is missing or is no directory.
func (h Host) ownershipOf(path string) *safedir.Ownership {
	var stat syscall.Stat_t
	if syscall.Lstat(h.Process.Path(path), &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFDIR {
		return nil
	}
	return &safedir.Ownership{UID: int(stat.Uid), GID: int(stat.Gid), Mode: stat.Mode &^ syscall.S_IFMT}
}

// tmpfsOn returns nil if the server sees none there.
func (h Host) tmpfsOn(path string) *safedir.Tmpfs {
	found, err := safedir.StatTmpfs(h.Process.Path(path))
	if err != nil || h.Mounts.Holding(path).Mountpoint != path {
		return nil
	}
	return &found
}

// InMemory reports whether a path would not outlast a reboot, though the data directory would.
func (h Host) InMemory(path string) bool {
	beneath := h.Mounts.Holding(path)
	return slices.Contains([]string{"tmpfs", "ramfs"}, beneath.FSType) && !mounts.Within(h.Process.DataDir, beneath.Mountpoint)
}
