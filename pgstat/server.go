package pgstat

import (
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
)

// Server describes the PostgreSQL server.
type Server struct {
	VersionNum int
	InRecovery bool
	Started    time.Time
}

// String gives the version and the role: "PostgreSQL 17.10 primary".
func (s Server) String() string {
	role := "primary"
	if s.InRecovery {
		role = "standby"
	}
	return "PostgreSQL " + units.Version(s.VersionNum) + " " + role
}

// TellsWaitStart reports whether the server tells when a wait for a lock began. Version 13 does not.
func (s Server) TellsWaitStart() bool { return s.VersionNum >= 140000 }

// Settings are those of the whole server that affect temp tables.
type Settings struct {
	LocksPerTransaction int64
	Autovacuum          bool
	// NapSeconds and CostLimit are autovacuum_naptime, and the cost limit that autovacuum works with.
	NapSeconds, CostLimit int64
}

// TempSettings are those that differ between databases.
type TempSettings struct {
	// TempBuffers is in bytes: the largest that the server, the database or a role sets.
	TempBuffers int64
	// FastTruncate is set if the database has 1C's fasttruncate(), which empties a table in place.
	FastTruncate bool
}

// Workload is the cluster's rates, per second, that churn is compared with.
type Workload struct {
	Writes   float64 // transactions that take an id
	WALBytes float64
	// LogicalSlot is the one that is furthest behind.
	LogicalSlot
}

// A LogicalSlot must decode all the WAL, that of churn too.
type LogicalSlot struct {
	SlotName string // empty if there is none
	LagBytes int64
}

// Host describes the machine that the server runs on.
type Host struct {
	// MemoryBytes and AvailableBytes follow the tightest limit on the server.
	MemoryBytes, AvailableBytes int64
	// MemoryLimit and AvailableLimit name it: "cgroup", "commit" (strict overcommit), or "" for the machine's memory.
	MemoryLimit, AvailableLimit string
	SwapBytes, SwapUsedBytes    int64
	// Busy and IOWait are CPU seconds per second and core: from 0 to 1.
	Busy, IOWait Rate
	DiskWrites   Rate // bytes
}
