package autogrow

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
)

// A holding is the files of one backend slot on a RAM disk.
type holding struct {
	held    safedir.Limits
	written []file // the larger files that have just been written
}

type file struct {
	path string
	node uint32
}

// listHoldings returns the holdings by slot.
func listHoldings(ctx context.Context, dir string, largerThan int64) (map[int32]*holding, error) {
	const mostWritten = 64
	holdings, lately := map[int32]*holding{}, time.Now().Add(-time.Second)
	err := tempfiles.Each(ctx, dir, func(entry tempfiles.Entry) {
		size, modified, ok := entry.Stat()
		if !ok || entry.Kind != tempfiles.Temp {
			return
		}
		h := holdings[entry.Slot]
		if h == nil {
			h = &holding{}
			holdings[entry.Slot] = h
		}
		h.held.Size, h.held.Inodes = h.held.Size+size, h.held.Inodes+1
		if size > largerThan && modified.After(lately) && len(h.written) < mostWritten {
			h.written = append(h.written, file{filepath.Join(dir, entry.FileName()), entry.Node})
		}
	})
	return holdings, err
}

// isGrowing reports whether one of the files gets larger at this very moment.
// Their times would not tell: a session that only reads a table can write to it too.
func (h *holding) isGrowing() bool {
	size := func() (total int64) {
		for _, f := range h.written {
			if info, err := os.Lstat(f.path); err == nil {
				total += info.Size()
			}
		}
		return total
	}
	before := size()
	time.Sleep(2 * time.Millisecond)
	return size() > before
}

// findBackend returns the server's process that writes the files of a slot, or nil if that cannot be told.
// From Linux 5.3, a signal to the result cannot reach a later process that has the same pid.
func findBackend(server postmaster.Process, slot int32) *os.Process {
	family, _ := postmaster.FamilyOf(server.PID) // a server that has stopped has none
	pids := slices.DeleteFunc(family.Children, func(pid int) bool { return !writesSlot(pid, slot) })
	if len(pids) > 1 { // a superuser who has tried to read the table keeps its files open in the same way
		pids = writingNow(pids)
	}
	if len(pids) != 1 {
		return nil
	}
	process, err := os.FindProcess(pids[0])
	if err != nil || !postmaster.IsChild(process.Pid, server.PID) { // it may have ended before FindProcess
		return nil
	}
	return process
}

func writingNow(pids []int) []int {
	written := func(pid int) string {
		counters, _ := os.ReadFile(postmaster.Process{PID: pid}.Proc("io")) // it may have ended
		_, rest, _ := strings.Cut(string(counters), "wchar:")
		bytes, _, _ := strings.Cut(rest, "\n")
		return bytes
	}
	before := map[int]string{}
	for _, pid := range pids {
		before[pid] = written(pid)
	}
	time.Sleep(shortestPause)
	return slices.DeleteFunc(pids, func(pid int) bool { return written(pid) == before[pid] })
}

// writesSlot stops at the first temp file, since a backend writes those of its own slot alone.
func writesSlot(pid int, slot int32) bool {
	dir := postmaster.Process{PID: pid}.Proc("fd")
	descriptors, _ := os.ReadDir(dir) // it may have ended
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(filepath.Join(dir, descriptor.Name()))
		name := tempfiles.Parse([]byte(filepath.Base(target)))
		if name.Kind != tempfiles.Temp {
			continue
		}
		link, err := descriptor.Info()
		return name.Slot == slot && err == nil && link.Mode()&0o200 != 0 // a backup opens the files of others, but only to read
	}
	return false
}

// titleOf returns what ps shows of a backend: its role, database, client and kind of statement.
func titleOf(pid int) string {
	title, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // it may have ended
	return strings.TrimPrefix(strings.TrimRight(string(title), "\x00 "), "postgres: ")
}
