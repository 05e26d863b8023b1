package bench

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/shirou/gopsutil/v3/process"
	"golang.org/x/sys/unix"
)

// bytesWritten counts everybody's writes to a block device. It is NaN for a file
// system that has no single device, such as ZFS, Btrfs or NFS. It misses what the kernel writes back after the turn.
func bytesWritten(device uint64) float64 {
	const sectorsWritten, sectorSize = 6, 512
	stat, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(device), unix.Minor(device)))
	fields := strings.Fields(string(stat))
	if err != nil || len(fields) <= sectorsWritten {
		return math.NaN()
	}
	sectors, err := strconv.ParseFloat(fields[sectorsWritten], 64)
	if err != nil {
		return math.NaN()
	}
	return sectors * sectorSize
}

// kernelSeconds counts these processes alone, so that the real server's work stays out of it.
// So does that of kernel threads, such as the file system's journal.
func kernelSeconds(pids []int32) float64 {
	var total float64
	for _, pid := range pids {
		times, err := (&process.Process{Pid: pid}).Times()
		if err != nil {
			return math.NaN()
		}
		total += times.System
	}
	return total
}
