package sessions

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

const (
	// locksEvery is the time between readings of pg_locks. Each stops the whole lock manager for a moment.
	locksEvery = 15 * time.Second
	// openFilesBatch is how many sessions' open files are looked at in one reading.
	openFilesBatch = 8
)

// A slotFinder works out the sessions' slots before PostgreSQL 16. A slot shows
// only now and then, so it is remembered for the life of its session.
type slotFinder struct {
	remembered map[Process]int32
	locksRead  time.Time
	memory     slots.Memory
	looked     map[Process]time.Time // when a session's open files were last looked at in vain
}

func processOf(b slots.Backend) Process { return Process{b.PID, b.Started.UnixMicro()} }

func (f *slotFinder) find(ctx context.Context, conn *connect.Conn, meter *schedule.Meter, list List, server postmaster.Process) error {
	backends := list.All.Backends
	known := make(map[int32]int32, len(backends))
	for _, b := range backends {
		if slot, ok := f.remembered[processOf(b)]; ok {
			known[b.PID] = slot
		}
	}
	slots.Bound(backends, known)

	// The ways to learn a slot, the cheapest first.
	onHost := server.PID != 0
	if uncertain := list.uncertain(); len(uncertain) > 0 && onHost {
		meter.OnThread(func() { f.readMemory(known, server, uncertain) })
		slots.Bound(backends, known)
	}
	if len(list.uncertain()) > 0 && f.mayReadLocks(list.Sessions) {
		f.locksRead = time.Now()
		seen, err := slots.InTransactions(ctx, conn)
		if err != nil {
			return err
		}
		maps.Copy(known, seen)
		slots.Bound(backends, known)
	}
	if len(list.uncertain()) > 0 && onHost {
		meter.OnThread(func() { f.readOpenFiles(known, list, meter.Effort >= pgstat.Complete) })
		slots.Bound(backends, known)
	}
	f.remember(list)
	return nil
}

func (f *slotFinder) readMemory(known map[int32]int32, server postmaster.Process, sessions []*Backend) {
	for _, b := range sessions {
		if slot, ok := f.memory.Slot(server, b.PID); ok {
			known[b.PID] = slot
		}
	}
}

func (f *slotFinder) readOpenFiles(known map[int32]int32, list List, asked bool) {
	most := openFilesBatch
	if f.remembered == nil || asked { // a command that looks only once has no later turn
		most = len(list.All.Backends)
	}
	for _, pid := range f.nextToLookAt(list, most) {
		if slot, ok := slotInOpenFiles(pid); ok {
			known[pid] = slot
		}
	}
}

func (f *slotFinder) remember(list List) {
	backends := list.All.Backends
	f.remembered = make(map[Process]int32, len(backends))
	for _, b := range backends {
		// Without its start time, a session cannot be told from a later one with the same pid.
		if slot, certain := b.Slot(); certain && !b.Started.IsZero() {
			f.remembered[processOf(b)] = slot
		}
	}
}

func (f *slotFinder) mayReadLocks(sessions []*Backend) bool {
	wait := locksEvery
	if slices.ContainsFunc(sessions, func(s *Backend) bool { return s.WaitEvent == "LockManager" }) {
		wait *= 4
	}
	return time.Since(f.locksRead) > wait
}

// uncertain returns the sessions whose slots are not certain, in slot order.
// It leaves out autovacuum, which opens files that are not its own.
func (l List) uncertain() []*Backend {
	var sessions []*Backend
	for i, index := range l.indexes {
		if _, certain := l.All.Backends[index].Slot(); !certain && l.Sessions[i].Role != 0 {
			sessions = append(sessions, l.Sessions[i])
		}
	}
	return sessions
}

// nextToLookAt picks the sessions whose open files to look at: of those that have worked since
// the last look, the ones that have waited longest. Among equals it prefers the highest
// slots, because knowing one of those can also fix all the slots before it.
func (f *slotFinder) nextToLookAt(list List, most int) []int32 {
	looked := map[Process]time.Time{}
	var due []Process
	for _, b := range slices.Backward(list.uncertain()) {
		p := ProcessOf(&b.Session)
		looked[p] = f.looked[p]
		if b.WorkedSince(looked[p]) {
			due = append(due, p)
		}
	}
	slices.SortStableFunc(due, func(a, b Process) int { return looked[a].Compare(looked[b]) })
	var pids []int32
	for _, p := range due[:min(len(due), most)] {
		pids, looked[p] = append(pids, p.PID), list.All.At
	}
	f.looked = looked
	return pids
}

// slotInOpenFiles reads a slot from the names of a process's open files. It fails
// if they are of several slots, as when the process is dropping orphans.
func slotInOpenFiles(pid int32) (int32, bool) {
	dir, err := os.Open(fmt.Sprintf("/proc/%d/fd", pid))
	if err != nil {
		return 0, false
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1) // the session may end meanwhile
	slots := map[int32]bool{}
	var slot int32
	for _, name := range names {
		target, _ := os.Readlink(dir.Name() + "/" + name)
		if file := tempfiles.Parse([]byte(filepath.Base(target))); file.Kind == tempfiles.Temp {
			slot, slots[file.Slot] = file.Slot, true
		}
	}
	return slot, len(slots) == 1
}
