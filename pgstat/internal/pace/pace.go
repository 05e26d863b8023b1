// Package pace measures what a reading costs, and limits it to a fixed share of one core.
package pace

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// savings is how long a reading may save up its share, to pay for a few costly readings in a row.
const savings = 10 * time.Second

// A Budget earns CPU time at a steady rate and spends it on readings.
type Budget struct {
	share   float64
	credit  time.Duration
	settled time.Time
}

// NewBudget returns a budget that can pay for a first reading.
func NewBudget(share float64, now time.Time) *Budget {
	return &Budget{share: share, credit: time.Duration(share * float64(savings)), settled: now}
}

// Spend pays for a reading and returns when the next one is affordable.
func (b *Budget) Spend(cost time.Duration, now time.Time) time.Time {
	earned := time.Duration(b.share * float64(now.Sub(b.settled)))
	b.credit = min(b.credit+earned, time.Duration(b.share*float64(savings))) - cost
	b.settled = now
	return now.Add(time.Duration(float64(max(-b.credit, 0)) / b.share))
}

// A Meter follows one reading: what it costs, and whether it makes progress.
type Meter struct {
	Cost time.Duration
	// Asked is set when the operator has asked for this reading. The reader then skips nothing.
	Asked bool
	// Hurry is set by a reader that wants its next reading before the next tick.
	Hurry    bool
	progress atomic.Int64 // Unix nanoseconds; zero between readings
}

// Begin starts a reading.
func (m *Meter) Begin() {
	m.Cost, m.Hurry = 0, false
	m.Progress()
}

// Progress notes that the reading is not stuck.
func (m *Meter) Progress() { m.progress.Store(time.Now().UnixNano()) }

// End finishes a reading.
func (m *Meter) End() { m.progress.Store(0) }

// Stuck returns how long the reading has gone without progress. Any goroutine may call it.
func (m *Meter) Stuck(now time.Time) time.Duration {
	if last := m.progress.Load(); last != 0 {
		return now.Sub(time.Unix(0, last))
	}
	return 0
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
