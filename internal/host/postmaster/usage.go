package postmaster

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// PrivateMemory returns a process's anonymous resident memory: its caches, temp buffers and work memory,
// without shared buffers. It is cheap to read, where smaps would walk all the pages of the shared buffers.
func PrivateMemory(pid int) (bytes int64, err error) {
	content, err := os.ReadFile(Process{PID: pid}.Proc("statm"))
	if err != nil {
		return 0, err
	}
	var mapped, resident, shared int64
	_, err = fmt.Sscan(string(content), &mapped, &resident, &shared)
	return (resident - shared) * int64(os.Getpagesize()), err
}

// CPUUsed returns the CPU time that a process on this host has used.
func CPUUsed(pid int32) (time.Duration, bool) { return readClock(pid, scheduledClock) }

// CPUTicks splits it. The kernel samples this at its ticks, so the sum only comes near [CPUUsed].
func CPUTicks(pid int32) (CPUTime, bool) {
	user, _ := readClock(pid, userClock)
	both, alive := readClock(pid, tickClock)
	return CPUTime{User: user, Kernel: both - user}, alive
}

// These are in the encoding of clock_getcpuclockid(3).
const tickClock, userClock, scheduledClock = 0, 1, 2

func readClock(pid, clock int32) (time.Duration, bool) {
	var used unix.Timespec
	err := unix.ClockGettime(^pid<<3|clock, &used)
	return time.Duration(used.Nano()), err == nil
}

// DiskWritten returns the bytes that a process has written for a disk, less those of files that it removed before they got there.
func DiskWritten(pid int32) (int64, bool) {
	content, err := os.ReadFile(Process{PID: int(pid)}.Proc("io"))
	_, counters, _ := strings.Cut(string(content), "\nwrite_bytes:")
	var written, cancelled int64
	if err == nil {
		_, err = fmt.Sscanf(counters, "%d\ncancelled_write_bytes: %d", &written, &cancelled)
	}
	return written - cancelled, err == nil
}
