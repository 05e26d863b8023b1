package schedule

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/pgstat"
)

// stuckAfter is how long a reading may show no progress before it counts as failed.
const stuckAfter = 4 * time.Second

// A Meter follows one reading: how hard it is to look, what it costs, and whether it makes progress.
type Meter struct {
	Effort pgstat.Effort
	Cost   time.Duration
	again  bool

	progress, allowed atomic.Int64 // in nanoseconds; progress is a Unix time, or zero between readings
}

// Again has the next reading at the next tick, whatever the cadence. A rate needs that for its first value.
func (m *Meter) Again() { m.again = true }

// Progress notes that the reading is not stuck.
func (m *Meter) Progress() { m.Allow(0) }

// Allow notes that the next step, such as a slow query, may take so long.
func (m *Meter) Allow(step time.Duration) {
	m.progress.Store(time.Now().UnixNano())
	m.allowed.Store(int64(step))
}

// stuckFor returns zero unless the reading is stuck. Any goroutine may call it.
func (m *Meter) stuckFor() time.Duration {
	last := m.progress.Load()
	waited := time.Since(time.Unix(0, last))
	if last == 0 || waited <= time.Duration(m.allowed.Load())+stuckAfter {
		return 0
	}
	return waited
}

// OnThread runs work and charges its CPU time. Elapsed time would be wrong: it grows
// with the host's load, so readings would slow down just when they are needed most.
func (m *Meter) OnThread(work func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before := threadCPU()
	work()
	m.Cost += threadCPU() - before
}

func threadCPU() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used) // every thread has this clock
	return time.Duration(used.Nano())
}
