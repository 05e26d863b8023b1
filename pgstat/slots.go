package pgstat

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
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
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
	remembered map[process]int32
	complete   []slots.Backend // the last list, if the slot of every session in it was certain
	locksRead  time.Time
	memory     slots.Memory
	looked     map[process]time.Time // when a session's open files were last looked at in vain
}

type process struct {
	pid     int32
	started int64
}

func processOf(m slots.Backend) process { return process{m.PID, m.Started.UnixMicro()} }

func (s *Session) process() process { return process{s.PID, s.Started.UnixMicro()} }

func (f *slotFinder) find(ctx context.Context, conn *connect.Conn, meter *pace.Meter, list sessionList, facts serverFacts) error {
	backends := list.all.Backends
	if slices.EqualFunc(backends, f.complete, func(a, b slots.Backend) bool { return processOf(a) == processOf(b) }) {
		for i := range backends { // nobody has come or gone
			backends[i].MinSlot, backends[i].MaxSlot = f.complete[i].MinSlot, f.complete[i].MaxSlot
		}
		return nil
	}
	known := make(map[int32]int32, len(backends))
	for _, b := range backends {
		if slot, ok := f.remembered[processOf(b)]; ok {
			known[b.PID] = slot
		}
	}
	slots.Bound(backends, known)

	// The ways to learn a slot, the cheapest first.
	onHost := facts.process.PID != 0
	if uncertain := list.uncertain(); len(uncertain) > 0 && onHost {
		meter.OnThread(func() { f.readMemory(known, facts.process, uncertain) })
		slots.Bound(backends, known)
	}
	if len(list.uncertain()) > 0 && f.mayReadLocks(list.sessions) {
		f.locksRead = time.Now()
		seen, err := slots.InTransactions(ctx, conn)
		if err != nil {
			return err
		}
		maps.Copy(known, seen)
		slots.Bound(backends, known)
	}
	if len(list.uncertain()) > 0 && onHost {
		meter.OnThread(func() { f.readOpenFiles(known, list, meter.Asked) })
		slots.Bound(backends, known)
	}
	f.remember(list)
	return nil
}

func (f *slotFinder) readMemory(known map[int32]int32, server postmaster.Process, sessions []*backend) {
	for _, b := range sessions {
		if slot, ok := f.memory.Slot(server, b.PID); ok {
			known[b.PID] = slot
		}
	}
}

func (f *slotFinder) readOpenFiles(known map[int32]int32, list sessionList, asked bool) {
	most := openFilesBatch
	if f.remembered == nil || asked { // a command that looks only once has no later turn
		most = len(list.all.Backends)
	}
	for _, pid := range f.nextToLookAt(list, most) {
		if slot, ok := slotInOpenFiles(pid); ok {
			known[pid] = slot
		}
	}
}

func (f *slotFinder) remember(list sessionList) {
	backends := list.all.Backends
	if f.complete = nil; len(list.uncertain()) == 0 {
		f.complete = backends
	}
	f.remembered = make(map[process]int32, len(backends))
	for _, b := range backends {
		// Without its start time, a session cannot be told from a later one with the same pid.
		if slot, certain := b.Slot(); certain && !b.Started.IsZero() {
			f.remembered[processOf(b)] = slot
		}
	}
}

func (f *slotFinder) mayReadLocks(sessions []*backend) bool {
	wait := locksEvery
	if slices.ContainsFunc(sessions, func(s *backend) bool { return s.WaitEvent == "LockManager" }) {
		wait *= 4
	}
	return time.Since(f.locksRead) > wait
}

// uncertain returns the sessions whose slots are not certain, in slot order.
// It leaves out autovacuum, which opens files that are not its own.
func (l sessionList) uncertain() []*backend {
	var sessions []*backend
	for i, index := range l.indexes {
		if _, certain := l.all.Backends[index].Slot(); !certain && l.sessions[i].role != 0 {
			sessions = append(sessions, l.sessions[i])
		}
	}
	return sessions
}

// nextToLookAt picks the sessions whose open files to look at: of those that have worked since
// the last look, the ones that have waited longest. Among equals it prefers the highest
// slots, because knowing one of those can also fix all the slots before it.
func (f *slotFinder) nextToLookAt(list sessionList, most int) []int32 {
	looked := map[process]time.Time{}
	var due []process
	for _, b := range slices.Backward(list.uncertain()) {
		p := b.process()
		if looked[p] = f.looked[p]; b.workedSince(looked[p]) {
			due = append(due, p)
		}
	}
	slices.SortStableFunc(due, func(a, b process) int { return looked[a].Compare(looked[b]) })
	var pids []int32
	for _, p := range due[:min(len(due), most)] {
		pids, looked[p] = append(pids, p.pid), list.all.At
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
