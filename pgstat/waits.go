package pgstat

import (
	"slices"
	"time"
)

// Waits is what sessions that are not idle spend their time on, most first.
type Waits struct {
	Average []Wait // over the last minute, or as much of it as was watched
	Latest  []Wait // over the last second
}

// OnCPU is the Type and Event of the [Wait] of sessions that are running, and not waiting.
const OnCPU = "CPU"

// A Wait is a wait event with the average number of sessions in it.
type Wait struct {
	Type, Event string
	Sessions    float64
}

// String names the wait: "LWLock LockManager", "on CPU".
func (w Wait) String() string {
	if w.Type == OnCPU {
		return "on CPU"
	}
	return w.Type + " " + w.Event
}

// A LockWait is a session that waits for a lock, in a statement that is over a second old.
type LockWait struct {
	PID int32
	// Since is when the wait began. On PostgreSQL 13, or if Blockers are unknown, it may have begun earlier.
	Since time.Time
	// Catalog is the system catalog that it wants to lock, if any.
	Catalog string
	// Blockers hold the lock, or are ahead in its queue. A prepared transaction is pid 0.
	Blockers []int32
	// WhyUnknown is set if the server was not asked for Blockers.
	WhyUnknown *Reason
}

// LockWaitOf returns a session's entry in LockWaits. It has no Blockers if there is none.
func (c *Cluster) LockWaitOf(pid int32) LockWait {
	waits := c.LockWaits.OrZero()
	if i := slices.IndexFunc(waits, func(w LockWait) bool { return w.PID == pid }); i >= 0 {
		return waits[i]
	}
	return LockWait{PID: pid}
}

// Locks is the fill of the shared lock table.
type Locks struct {
	// Used and Capacity are in locks that have one holder each. Capacity is about where "out of shared memory" begins.
	Used, Capacity int64
	// TopPID holds the most locks, TopLocks of them. It is zero for prepared transactions.
	TopPID   int32
	TopLocks int64
	// TopReads is how many of those only let it read a relation, as pg_dump's do.
	TopReads int64
}
