package pgtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

// LittleWAL is the configuration of a server that must fit on a small disk.
const LittleWAL = "wal_level = minimal\nmax_wal_senders = 0"

// SmallDisk mounts an ext4 file system that the server may write to. An ordinary user gets a tmpfs.
func (c *Cluster) SmallDisk(name string, mib, inodes int) string {
	c.t.Helper()
	path := filepath.Join(c.Folder.Path, name)
	Must(c.t, os.Mkdir(path, 0o755))
	if os.Geteuid() != 0 {
		Must(c.t, unix.Mount("tmpfs", path, "tmpfs", 0, fmt.Sprintf("size=%dm,nr_inodes=%d", mib, inodes)))
		return path
	}
	for _, command := range [][]string{
		{"mkfs.ext4", "-q", "-b", "4096", "-O", "^has_journal", "-N", fmt.Sprint(inodes), path + ".img", fmt.Sprint(mib, "m")},
		{"mount", "-n", "-o", "loop", path + ".img", path},
	} {
		output, err := exec.CommandContext(c.t.Context(), command[0], command[1:]...).CombinedOutput()
		if err != nil {
			c.t.Fatalf("%s: %v\n%s", command[0], err, output)
		}
	}
	Must(c.t, os.Chmod(path, 0o777))
	return path
}

// MoveToSmallDisk restarts the server with its data and WAL on a disk of their own, and returns where that is mounted.
func (c *Cluster) MoveToSmallDisk(mib, inodes int) string {
	c.t.Helper()
	disk := c.SmallDisk("disk", mib, inodes)
	c.Stop(sandbox.Fast)
	c.Run("/bin/cp", "-a", c.DataDir(), disk+"/data")
	Must(c.t, unix.Mount(disk+"/data", c.DataDir(), "", unix.MS_BIND, ""))
	c.Up()
	return c.DataDir()
}

// RoomUpTo returns the bytes that take a disk to a fill.
func RoomUpTo(t testing.TB, disk string, fill float64) int64 {
	t.Helper()
	var stat unix.Statfs_t
	Must(t, unix.Statfs(disk, &stat))
	used := stat.Blocks - stat.Bfree
	return int64(fill*float64(used+stat.Bavail)-float64(used)) * stat.Bsize
}
