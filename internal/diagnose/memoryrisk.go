package diagnose

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// MemoryRisk is the id of RAM disks that could take more memory than there is.
const MemoryRisk = "memory-risk"

func init() {
	register(rule{
		id: MemoryRisk, priority: outage, check: memoryRisk, sampled: true, aboutRAMDisks: true,
		about:        "The RAM disks may take more memory than the server can spare",
		whyUnchecked: func(s Subject) *pgstat.Reason { return cmp.Or(s.RAMDisks.Missing, s.Host.Missing) },
	})
}

const (
	// kernelBytesPerFile is memory that a tmpfs's size does not count.
	kernelBytesPerFile = 800
	noticeableSwap     = 256 * units.MiB
)

// shrinkLargest proposes at most half the limit and a quarter of the memory, but always room for what the disk holds.
func shrinkLargest(disks []pgstat.RAMDisk, host pgstat.Host) advice.Command {
	limit := func(d pgstat.RAMDisk) int64 { return cmp.Or(d.SizeBytes, math.MaxInt64) }
	largest := slices.MaxFunc(disks, func(a, b pgstat.RAMDisk) int { return cmp.Compare(limit(a), limit(b)) })
	size := max(min(limit(largest)/2, host.MemoryBytes/4), min(largest.UsedBytes*5/4, limit(largest)))
	return advice.Command{Job: advice.Resize, Database: largest.Database, Size: size}
}

func memoryRisk(s Subject) (Finding, bool) {
	host, disks := s.Host.OrZero(), s.RAMDisks.OrZero()
	if host.MemoryBytes == 0 || len(disks) == 0 {
		return Finding{}, false
	}
	var size, used, files int64
	unlimited := false
	for _, disk := range disks {
		size, used, files = size+disk.SizeBytes, used+disk.UsedBytes, files+disk.InodesUsed
		unlimited = unlimited || disk.SizeBytes == 0
	}
	usable := memory.Reading{
		Total: host.MemoryBytes, TotalLimit: memory.Limit(host.MemoryLimit),
		Available: host.AvailableBytes, AvailableLimit: memory.Limit(host.AvailableLimit),
	}
	tightest, shrink := usable.LimitOn(size, size-used), shrinkLargest(disks, host)
	f := Finding{
		Cost:   tightest.Cost(),
		Remedy: advice.Remedy{shrink.Within("Choose a smaller limit with ", ", or "+tightest.Raise()+". Only what is in use takes any.")},
		Risk:   "A smaller RAM disk is full sooner.",
	}
	switch {
	case unlimited:
		f.Severity, f.Summary = Critical, "The RAM disk has no size limit"
		f.Remedy = advice.Remedy{shrink.Run("The kernel cannot add a limit: unmount the RAM disk once it is empty, then ", ".")}
	case size > host.MemoryBytes:
		f.Severity = Critical
		f.Summary = fmt.Sprintf("The RAM disk may grow to %s, but the server has %s of memory", units.Bytes(size), units.Bytes(host.MemoryBytes))
	case size-used > host.AvailableBytes:
		f.Severity = Warning
		f.Summary = fmt.Sprintf("The RAM disk may grow by %s, but only %s of memory is available",
			units.Bytes(size-used), units.Bytes(host.AvailableBytes))
	case size > host.MemoryBytes/2:
		f.Severity = Warning
		f.Summary = fmt.Sprintf("A full RAM disk would take %s of the server's memory", units.Percent(units.Share(size, host.MemoryBytes)))
	case host.SwapUsedBytes >= noticeableSwap && used >= noticeableSwap:
		f.Summary = fmt.Sprintf("%s of swap is in use, and the RAM disk's pages may be among it", units.Bytes(host.SwapUsedBytes))
		f.Cost = "A temp table that was swapped out is on disk again."
	default:
		return Finding{}, false
	}
	f.note("RAM disks hold %s of a possible %s, and their files take about %s of kernel memory",
		units.Bytes(used), units.Bytes(size), units.Bytes(files*kernelBytesPerFile))
	f.note("%s", usable)
	if host.SwapBytes == 0 {
		f.note("the host has no swap")
	} else {
		f.note("%s of %s swap is in use", units.Bytes(host.SwapUsedBytes), units.Bytes(host.SwapBytes))
	}
	return f, true
}
