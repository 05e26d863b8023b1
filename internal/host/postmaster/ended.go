package postmaster

import (
	"fmt"
	"os"
	"time"
)

// ParentOf returns the postmaster of one of the server's processes. Any account may ask.
func ParentOf(child int32) (pid int, err error) {
	stat, err := readStat(int(child))
	return stat.parent, err
}

// EndedCPU returns the CPU time of all the children of a postmaster that have ended.
func EndedCPU(pid int) (CPUTime, error) {
	stat, err := readStat(pid)
	return stat.ended, err
}

// Scheduled returns how long a process has run, and how long it has waited for a core. Both are zero if it has ended.
func Scheduled(pid int32) (ran, queued time.Duration) {
	content, _ := os.ReadFile(Process{PID: int(pid)}.Proc("schedstat"))
	_, _ = fmt.Sscan(string(content), &ran, &queued)
	return ran, queued
}
