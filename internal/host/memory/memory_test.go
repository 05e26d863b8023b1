package memory

import (
	"testing"

	"github.com/shirou/gopsutil/v3/mem"
)

// make test-boot tries the same limits on a real kernel.
func TestTheTightestLimitBindsAndIsNamed(t *testing.T) {
	const gib = 1 << 30
	for _, c := range []struct {
		name                   string
		strict                 bool
		commitLimit, committed uint64
		cgroup, cgroupFree     int64
		want                   string
	}{
		{"a commit limit that is not enforced", false, 8, 20, 0, 0, "12 GiB of 16 GiB memory is available on the host"},
		{"strict overcommit", true, 8, 5, 0, 0, "3 GiB of 8 GiB memory is available under the commit limit (vm.overcommit_memory=2)"},
		{"more committed than the limit", true, 8, 9, 0, 0, "0 B of 8 GiB memory is available under the commit limit (vm.overcommit_memory=2)"},
		{"a commit limit that swap lifts over the host's memory", true, 40, 5, 0, 0, "12 GiB of 16 GiB memory is available on the host"},
		{"a cgroup beneath the commit limit", true, 8, 5, 4, 2, "2 GiB of 4 GiB memory is available under the limit of the server's cgroup"},
		{"a small cgroup, and less left to commit", true, 8, 7, 4, 2,
			"the server can use 4 GiB of memory under the limit of the server's cgroup, " +
				"and 1 GiB is available under the commit limit (vm.overcommit_memory=2)"},
	} {
		host := mem.VirtualMemoryStat{Total: 16 * gib, Available: 12 * gib, CommitLimit: c.commitLimit * gib, CommittedAS: c.committed * gib}
		r := ofHost(&host, c.strict)
		if c.cgroup > 0 {
			r.holdTo(Cgroup, c.cgroup*gib, c.cgroupFree*gib)
		}
		if got := r.String(); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
}
