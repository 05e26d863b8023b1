package postmaster

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// This file reads only what /proc shows to every account.

// A CPUTime is how long processes have run.
type CPUTime struct{ User, Kernel time.Duration }

func (t CPUTime) plus(more CPUTime) CPUTime {
	return CPUTime{t.User + more.User, t.Kernel + more.Kernel}
}

// A Family is a postmaster's children at one moment.
type Family struct {
	Children []int
	// Used is the time of the postmaster and of all its children, also those that have ended.
	Used CPUTime
}

// FamilyOf lists a postmaster's children.
func FamilyOf(pid int) (Family, error) {
	children := map[int]CPUTime{}
	for _, child := range allPIDs() {
		if stat, err := readStat(child); err == nil && stat.parent == pid {
			children[child] = stat.own
		}
	}
	// The time of a child that ends moves to the postmaster. Read until none has ended meanwhile, so that none counts twice.
	for {
		stat, err := readStat(pid)
		if err != nil {
			return Family{}, err
		}
		before := len(children)
		maps.DeleteFunc(children, func(child int, _ CPUTime) bool { return errors.Is(syscall.Kill(child, 0), syscall.ESRCH) })
		if len(children) == before {
			family := Family{slices.Collect(maps.Keys(children)), stat.own.plus(stat.ended)}
			for _, used := range children {
				family.Used = family.Used.plus(used)
			}
			return family, nil
		}
	}
}

// IsChild reports whether a process is a child of parent.
func IsChild(pid, parent int) bool {
	stat, err := readStat(pid)
	return err == nil && stat.parent == parent
}

// PIDOfBackend is [OfBackend] for a caller that needs only the postmaster's pid. It
// also finds a server in another pid namespace, and one that this account may not inspect.
func PIDOfBackend(backend int, started time.Time) (int, error) {
	if process, err := OfBackend(backend, started); err == nil {
		return process.PID, nil
	}
	var found []int
	for _, pid := range allPIDs() {
		parent, ok := parentIfPostgres(pid)
		if !ok || innermostPID(pid) != backend {
			continue
		}
		// The clock may have been set since, so this is less exact than the pid file.
		const earliest, latest = 5 * time.Minute, 5 * time.Second
		if lag := started.Sub(startOf(parent)); lag > -latest && lag < earliest {
			found = append(found, parent)
		}
	}
	if len(found) != 1 {
		return 0, ErrElsewhere
	}
	return found[0], nil
}

// Named lists the processes of a program. Only their pids are filled in.
func Named(program string) (found []Process) {
	for _, pid := range allPIDs() {
		name, _ := os.ReadFile(Process{PID: pid}.Proc("comm")) // it may have ended
		if string(name) == program+"\n" {
			found = append(found, Process{PID: pid})
		}
	}
	return found
}

func allPIDs() (pids []int) {
	entries, _ := os.ReadDir("/proc") // without /proc there are none to see
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// innermostPID is the pid by which a process knows itself, or zero.
func innermostPID(pid int) int {
	status, _ := os.ReadFile(Process{PID: pid}.Proc("status")) // it may have ended
	_, line, _ := strings.Cut(string(status), "\nNSpid:")
	line, _, _ = strings.Cut(line, "\n")
	inner, _ := strconv.Atoi(line[strings.LastIndexByte(line, '\t')+1:])
	return inner
}

// startOf is the zero time if the process has ended.
func startOf(pid int) time.Time {
	stat, err := readStat(pid)
	booted, ok := number("/proc/stat", "btime ")
	if err != nil || !ok {
		return time.Time{}
	}
	return time.Unix(booted, 0).Add(stat.sinceBoot)
}

type procStat struct {
	parent     int
	own, ended CPUTime // ended is that of the children that it has waited for
	sinceBoot  time.Duration
}

func readStat(pid int) (procStat, error) {
	content, err := os.ReadFile(Process{PID: pid}.Proc("stat"))
	if err != nil {
		return procStat{}, err
	}
	// The name may hold spaces and brackets. The field after it is the third in proc(5).
	fields := strings.Fields(string(content[strings.LastIndexByte(string(content), ')')+1:]))
	if len(fields) < 20 {
		return procStat{}, fmt.Errorf("the stat file of process %d is incomplete", pid)
	}
	field := func(n int) int {
		value, _ := strconv.Atoi(fields[n-3]) // the kernel writes numbers
		return value
	}
	const tick = 10 * time.Millisecond
	ticks := func(n int) time.Duration { return time.Duration(field(n)) * tick }
	return procStat{field(4), CPUTime{ticks(14), ticks(15)}, CPUTime{ticks(16), ticks(17)}, ticks(22)}, nil
}
