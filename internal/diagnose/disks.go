package diagnose

import (
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Disk is a RAM disk, as it is mounted and as large as it can get.
type Disk struct {
	Mounted pgstat.RAMDisk
	// Grown has the limits that watch can grow the disk to now. They decide whether it
	// is in danger. For a disk that is not protected, Grown equals Mounted.
	Grown      pgstat.RAMDisk
	Protection protection.Protection // zero if no watch protects it
	// ranOut is set for a while after watch had to cancel a statement, or to send new temp tables to disk.
	ranOut bool
}

func (d Disk) isProtected() bool { return d.Protection.Path != "" }

func (d Disk) mayGrow() bool { return d.Protection.Ceiling.Size > d.Protection.Set.Size }

// Disks returns the RAM disks of a snapshot, with their protection.
func Disks(s *pgstat.Snapshot) []Disk {
	var disks []Disk
	var unusedByAll int64
	protections := s.Protections.OrZero()
	for _, mounted := range s.RAMDisks.OrZero() {
		d := Disk{Mounted: mounted, Grown: mounted}
		i := slices.IndexFunc(protections, func(p protection.Protection) bool { return p.Path == mounted.Path })
		if i >= 0 {
			p := protections[i]
			d.Protection, d.ranOut = p, p.Detoured || isRecent(p.DetouredAt, s.TakenAt) || isRecent(p.Runaway.At, s.TakenAt)
			unusedByAll += d.unusedGrowth()
		}
		disks = append(disks, d)
	}
	spare, _ := protection.SpareMemory(s.Host.OrZero().MemoryBytes, s.Host.OrZero().AvailableBytes)
	for i := range disks {
		if d := &disks[i]; d.isProtected() {
			unusedByOthers := unusedByAll - d.unusedGrowth()
			d.Grown = withLimits(d.Mounted, protection.ReachableLimits(d.tmpfs(), d.Protection.Ceiling, max(0, spare-unusedByOthers)))
		}
	}
	return disks
}

// isRecent reports whether something that watch did is still worth a finding.
func isRecent(at, now time.Time) bool {
	return !at.IsZero() && now.Sub(at) < time.Hour
}

func (d Disk) tmpfs() safedir.Tmpfs {
	return safedir.Tmpfs{
		Limits: safedir.Limits{Size: d.Mounted.SizeBytes, Inodes: d.Mounted.Inodes},
		Used:   safedir.Limits{Size: d.Mounted.UsedBytes, Inodes: d.Mounted.InodesUsed},
	}
}

func (d Disk) unusedGrowth() int64 { return protection.UnusedGrowth(d.tmpfs(), d.Protection.Set) }

// withLimits returns a disk with larger limits, and a forecast that is longer in proportion.
func withLimits(d pgstat.RAMDisk, limits safedir.Limits) pgstat.RAMDisk {
	free, freeBefore := limits.Size-d.UsedBytes, d.SizeBytes-d.UsedBytes
	if shortOfInodes(d) {
		free, freeBefore = limits.Inodes-d.InodesUsed, d.Inodes-d.InodesUsed
	}
	d.FullIn = time.Duration(min(float64(d.FullIn)*float64(free)/float64(max(freeBefore, 1)), float64(1000*time.Hour)))
	seconds := float64(limits.Size-d.UsedBytes) / d.Growth.PerSecond
	if seconds > 0 && seconds < d.FullIn.Seconds() {
		d.FullIn = time.Duration(seconds * float64(time.Second)) // the bytes run out first
	}
	d.SizeBytes, d.Inodes = limits.Size, limits.Inodes
	return d
}
