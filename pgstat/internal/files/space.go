package files

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/text/units"
)

// A space is the kernel's totals for the file systems of some directories. They cost the same for any number of files.
type space struct {
	used     Usage
	smallest int64 // the size of the smallest file system
	inRAM    bool
	// countsFiles is false for a file system that has no inode table, such as Btrfs.
	countsFiles bool
}

func (l Layout) spaceOf(dirs []DatabaseDir) space {
	s, seen := space{countsFiles: true}, map[uint32]bool{}
	for _, dir := range dirs {
		var fs unix.Statfs_t
		// In RAM each database has a file system of its own, and on disk each tablespace.
		if (dir.InRAM || !seen[dir.Tablespace]) && unix.Statfs(l.Process.Path(dir.Path), &fs) == nil {
			seen[dir.Tablespace] = true
			size := int64(fs.Blocks) * fs.Frsize
			s.used.Add(Usage{Files: int64(fs.Files - fs.Ffree), Bytes: int64(fs.Blocks-fs.Bfree) * fs.Frsize})
			s.smallest, s.inRAM, s.countsFiles = min(cmp.Or(s.smallest, size), size), dir.InRAM, s.countsFiles && fs.Files > 0
		}
	}
	return s
}

// step is the least change in bytes that is worth a look.
func (s space) step() int64 {
	if s.inRAM {
		return 4 * units.MiB
	}
	return min(max(s.smallest/1000, 16*units.MiB), 256*units.MiB) // most of a disk's growth is permanent data and WAL
}

// isNear reports whether the totals have moved by less than a step, and by fewer than so many files.
func (s space) isNear(earlier space, files int64) bool {
	within := func(a, b, limit int64) bool { return max(a-b, b-a) < limit }
	return s.countsFiles && within(s.used.Files, earlier.used.Files, files) && within(s.used.Bytes, earlier.used.Bytes, s.step())
}
