package protection

import (
	"os"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// InodeCost is the kernel memory of one file, which a tmpfs's size does not count.
const InodeCost = units.KiB

// SpareMemory splits the available memory into what RAM disks may take, and a reserve
// that they may not. A full RAM disk fails statements, but full memory gets the server killed.
func SpareMemory(total, available int64) (spare, reserve int64) {
	reserve = min(total/10, 4*units.GiB)
	return max(0, available-reserve), reserve
}

// SharedCeiling is how far the RAM disks that have a default size may grow, with all others counted in.
func SharedCeiling(totalMemory int64) int64 { return totalMemory / 2 }

// CeilingLimits returns the limits of a disk that has grown to the ceiling. Inodes grow in proportion to the size.
func CeilingLimits(set safedir.Limits, ceiling int64) safedir.Limits {
	page := int64(os.Getpagesize())
	size := max(set.Size, ceiling/page*page)
	return safedir.Limits{Size: size, Inodes: int64(float64(set.Inodes) * (float64(size) / float64(set.Size)))}
}

// ReachableLimits returns how far a disk can grow now: to its ceiling, or less if spare memory runs out first.
func ReachableLimits(disk safedir.Tmpfs, ceiling safedir.Limits, spare int64) safedir.Limits {
	return safedir.Limits{
		Size:   max(disk.Size, min(ceiling.Size, (disk.Used.Size+spare)/units.MiB*units.MiB)),
		Inodes: max(disk.Inodes, min(ceiling.Inodes, disk.Used.Inodes+spare/InodeCost)),
	}
}

// UnusedGrowth returns the bytes that a disk was given beyond its set size and has not filled yet.
// They still look like spare memory, but other disks must not count on them.
func UnusedGrowth(disk safedir.Tmpfs, set safedir.Limits) int64 {
	return max(0, disk.Size-max(disk.Used.Size, set.Size))
}
