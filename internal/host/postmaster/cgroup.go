package postmaster

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Unit returns the systemd service that runs the server, or "" if there is none.
func (p Process) Unit() string {
	membership, _ := os.ReadFile(p.Proc("cgroup")) // unreadable is the same as no unit
	return unitIn(string(membership))
}

func unitIn(membership string) string {
	group, ok := groupOf(membership, "name=systemd")
	if !ok {
		group, _ = groupOf(membership, "")
	}
	// A service beneath user.slice is a user's own, which a mount cannot be ordered against.
	if strings.HasPrefix(group, "/user.slice/") {
		return ""
	}
	for name := range strings.SplitSeq(group, "/") {
		if strings.HasSuffix(name, ".service") {
			return name
		}
	}
	return ""
}

// A MemoryLimit is a cgroup's ceiling. Pages of a tmpfs count against the
// cgroup of the process that wrote them.
type MemoryLimit struct {
	Bytes int64
	// Available leaves out file cache, which the kernel gives up on demand.
	Available int64
}

// MemoryLimit returns the tightest limit on the server's cgroup or those above it.
func (p Process) MemoryLimit() (MemoryLimit, bool) {
	membership, _ := os.ReadFile(p.Proc("cgroup")) // unreadable is the same as no limit
	return memoryLimitIn("/sys/fs/cgroup", string(membership))
}

func memoryLimitIn(root, membership string) (tightest MemoryLimit, limited bool) {
	limitFiles, usageFile, statPrefix := []string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", "total_"
	group, version1 := groupOf(membership, "memory")
	if version1 {
		root += "/memory"
	} else {
		// Above memory.high, the kernel slows the server almost to a stop.
		limitFiles, usageFile, statPrefix = []string{"memory.max", "memory.high"}, "memory.current", ""
		group, _ = groupOf(membership, "")
	}
	const unlimited = 1 << 60 // how version 1 spells "max"
	for group = path.Clean("/" + group); ; group = path.Dir(group) {
		dir := root + group + "/"
		for _, file := range limitFiles {
			limit, ok := number(dir+file, "")
			if !ok || limit >= unlimited {
				continue
			}
			used, _ := number(dir+usageFile, "")
			active, _ := number(dir+"memory.stat", statPrefix+"active_file ")
			inactive, _ := number(dir+"memory.stat", statPrefix+"inactive_file ")
			here := MemoryLimit{limit, max(0, limit-used+active+inactive)}
			if limited {
				here = MemoryLimit{min(here.Bytes, tightest.Bytes), min(here.Available, tightest.Available)}
			}
			tightest, limited = here, true
		}
		if group == "/" {
			return tightest, limited
		}
	}
}

// groupOf finds a controller in /proc/PID/cgroup. The unified hierarchy's is "".
func groupOf(membership, controller string) (string, bool) {
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), controller) {
			return fields[2], true
		}
	}
	return "", false
}

func number(file, label string) (int64, bool) {
	content, _ := os.ReadFile(file) // a missing file has no number
	for line := range strings.Lines(string(content)) {
		if digits, ok := strings.CutPrefix(line, label); ok {
			n, err := strconv.ParseInt(strings.TrimSpace(digits), 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}
