package safedir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/mounts"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// Flags are the options of every RAM disk, as mount(8) spells them.
const Flags = "rw,nodev,nosuid,noexec,noatime"

const (
	mountFlags  = unix.MS_NODEV | unix.MS_NOSUID | unix.MS_NOEXEC | unix.MS_NOATIME
	statfsFlags = unix.ST_NODEV | unix.ST_NOSUID | unix.ST_NOEXEC | unix.ST_NOATIME
)

// ErrNoTmpfs means that no tmpfs is mounted on a directory.
var ErrNoTmpfs = errors.New("no tmpfs is mounted there")

// Limits are how much a tmpfs may hold.
type Limits struct{ Size, Inodes int64 }

// String writes the limits as mount options.
func (l Limits) String() string {
	return fmt.Sprintf("size=%s,nr_inodes=%d", ExactSize(l.Size), l.Inodes)
}

// ExactSize writes a size in the largest unit that divides it: "1536M".
func ExactSize(size int64) string {
	unit := ""
	for _, larger := range []string{"k", "M", "G"} {
		if size == 0 || size%1024 != 0 {
			break
		}
		size, unit = size/1024, larger
	}
	return strconv.FormatInt(size, 10) + unit
}

// A Tmpfs is the limits and the use of a mounted tmpfs.
type Tmpfs struct {
	Limits
	Used     Limits
	HasFlags bool // it is mounted with all of Flags
}

// Tmpfs reads the tmpfs that is mounted on the directory, or fails with ErrNoTmpfs.
func (d *Dir) Tmpfs() (Tmpfs, error) {
	var stat unix.Statfs_t
	var self, parent unix.Stat_t
	err := errors.Join(unix.Fstatfs(d.fd, &stat), unix.Fstat(d.fd, &self), unix.Fstatat(d.fd, "..", &parent, 0))
	if err != nil {
		return Tmpfs{}, d.failed("stat", "", err)
	}
	if stat.Type != unix.TMPFS_MAGIC || self.Dev == parent.Dev {
		return Tmpfs{}, d.failed("use", "", ErrNoTmpfs)
	}
	return tmpfsOf(stat), nil
}

// StatTmpfs reads the tmpfs that holds path, or fails with ErrNoTmpfs. It opens
// nothing, so it never keeps the mount busy. It follows symlinks: use it only to look.
func StatTmpfs(path string) (Tmpfs, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	if err == nil && stat.Type != unix.TMPFS_MAGIC {
		err = ErrNoTmpfs
	}
	if err != nil {
		return Tmpfs{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return tmpfsOf(stat), nil
}

func tmpfsOf(stat unix.Statfs_t) Tmpfs {
	return Tmpfs{
		Limits:   Limits{int64(stat.Blocks) * stat.Bsize, int64(stat.Files)},
		Used:     Limits{int64(stat.Blocks-stat.Bfree) * stat.Bsize, int64(stat.Files - stat.Ffree)},
		HasFlags: stat.Flags&(statfsFlags|unix.ST_RDONLY) == statfsFlags,
	}
}

// Mount mounts a tmpfs on the directory, with Flags and the given options. It
// never stacks one on another.
func (d *Dir) Mount(options ...string) error {
	if _, err := d.Tmpfs(); !errors.Is(err, ErrNoTmpfs) {
		return errors.Join(err, d.failed("mount", "", unix.EBUSY))
	}
	return d.failed("mount", "", unix.Mount("tmpfs", d.Handle(), "tmpfs", mountFlags, strings.Join(options, ",")))
}

// Remount gives the tmpfs on path new limits, and Flags. The kernel refuses
// limits below what is in use. The tmpfs stays writable even if this process
// sees it read-only.
func Remount(path string, limits Limits) error {
	if limits.Size <= 0 || limits.Inodes <= 0 {
		return fmt.Errorf("remount %s: a limit of zero would mean no limit at all", path)
	}
	dir, err := Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if _, err := dir.Tmpfs(); err != nil {
		return err
	}
	remount := func(options string) error {
		return unix.Mount("", dir.Handle(), "", unix.MS_REMOUNT|mountFlags, options)
	}
	// Many kernels want noswap repeated. Growth is urgent, so the mount table is read only after a refusal.
	err = remount(limits.String())
	if errors.Is(err, unix.EINVAL) && NoSwap(dir.Path) {
		err = remount(limits.String() + ",noswap")
	}
	return dir.failed("remount", "", err)
}

// RemountLine is the shell line that does what [Remount] does, for plans and the journal.
func RemountLine(path string, limits Limits) string {
	options := "remount," + Flags + "," + limits.String()
	if NoSwap(path) {
		options += ",noswap"
	}
	return quote.Shell("mount", "-o", options, "tmpfs", path)
}

// NoSwap reports whether the mount that holds path has the option noswap.
func NoSwap(path string) bool {
	table, err := mountinfo.GetMounts(nil)
	return err == nil && slices.Contains(strings.Split(mounts.Table(table).Holding(path).VFSOptions, ","), "noswap")
}

// Unmount unmounts the topmost mount on path, and fails if it is busy.
func Unmount(path string) error {
	parent, err := Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	name := filepath.Base(path)
	return parent.failed("unmount", name, unix.Unmount(filepath.Join(parent.Handle(), name), unix.UMOUNT_NOFOLLOW))
}

// MayMount reports whether this process has the capability to mount.
func MayMount() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// MountOptions give the root of a tmpfs this ownership.
func (o Ownership) MountOptions() string {
	return fmt.Sprintf("uid=%d,gid=%d,mode=%04o", o.UID, o.GID, o.Mode)
}
