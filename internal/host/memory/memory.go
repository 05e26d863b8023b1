// Package memory tells how much memory a server may use. Sizes, percentages,
// growth and findings all rest on this one reading.
package memory

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/shirou/gopsutil/v3/mem"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// A Reading is the memory that is left by the tightest of the limits on a server.
type Reading struct {
	Total, Available    int64
	SwapTotal, SwapUsed int64
	// The smallest limit need not be the one with the least room left.
	TotalLimit, AvailableLimit Limit
}

// Of reads the memory that a server may use. For a server that is not
// running, give the zero Process: no cgroup counts then.
func Of(ctx context.Context, server postmaster.Process) (Reading, error) {
	host, err := mem.VirtualMemoryWithContext(ctx)
	if err != nil {
		return Reading{}, err
	}
	overcommit, _ := os.ReadFile("/proc/sys/vm/overcommit_memory") // where it is hidden, assume the kernel's default
	r := ofHost(host, strings.TrimSpace(string(overcommit)) == "2")
	if server.PID != 0 {
		if cgroup, ok := server.MemoryLimit(); ok {
			r.holdTo(Cgroup, cgroup.Bytes, cgroup.Available)
		}
	}
	return r, nil
}

func ofHost(host *mem.VirtualMemoryStat, strictOvercommit bool) Reading {
	r := Reading{
		Total: int64(host.Total), Available: int64(host.Available),
		SwapTotal: int64(host.SwapTotal), SwapUsed: int64(host.SwapTotal - host.SwapFree),
	}
	// The kernel always reports a commit limit, but only then enforces it.
	if strictOvercommit {
		r.holdTo(Commit, int64(host.CommitLimit), max(0, int64(host.CommitLimit)-int64(host.CommittedAS)))
	}
	return r
}

func (r *Reading) holdTo(limit Limit, total, available int64) {
	if total < r.Total {
		r.Total, r.TotalLimit = total, limit
	}
	if available < r.Available {
		r.Available, r.AvailableLimit = available, limit
	}
}

// LimitOn returns the limit that RAM disks of a size meet first, if they may yet take some more.
func (r Reading) LimitOn(size, more int64) Limit {
	if size <= r.Total && more > r.Available {
		return r.AvailableLimit
	}
	return r.TotalLimit
}

// String says in one clause what is available, and which limit decides that.
func (r Reading) String() string {
	available, total := units.Bytes(r.Available), units.Bytes(r.Total)
	if r.AvailableLimit == r.TotalLimit {
		return fmt.Sprintf("%s of %s memory is available %s", available, total, r.TotalLimit.Where())
	}
	return fmt.Sprintf("the server can use %s of memory %s, and %s is available %s",
		total, r.TotalLimit.Where(), available, r.AvailableLimit.Where())
}
