// Package clue holds the readings that only diagnosis needs. They travel in a
// pgstat.Snapshot, but are not part of its public API, so they may change freely.
package clue

import (
	"time"

	"github.com/pgtempest/pgtempest/internal/host/pgbouncer"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
)

// A Set is the clues of one snapshot. Drift and Locks are for the whole cluster.
type Set struct {
	Settings Reading[Settings]
	Workload Reading[Workload]
	Drift    Reading[[]Drift]
	Locks    Reading[Locks]
	Holders  Reading[[]Holder]
	Bloat    Reading[[]Bloat]
	Orphans  Reading[Orphans]
	Shapes   Reading[[]Shape]

	OldTables Reading[[]OldTable]
	Neglected Reading[[]NeglectedTable]
	// TempAnalyzed is the share of temp tables among those that were lately analyzed.
	TempAnalyzed Reading[float64]
	Sightings    Reading[[]Sighting] // of all databases

	SessionCosts Reading[SessionCosts]
	Poolers      Reading[pgbouncer.Poolers]
	Protections  Reading[[]Protection]
	Disks        Reading[[]Disk]
	// SmallTables are the pids whose files on disk look like sequences, but are tables that miss a RAM disk.
	SmallTables    Reading[[]int32]
	LeftoverSpills Usage
}

// Sealed is a [Set] that only this module can open.
type Sealed interface{ open() *Set }

func (s *Set) open() *Set { return s }

// Open returns the clues, none of them known if there are none.
func Open(sealed Sealed) *Set {
	if sealed == nil {
		return &Set{}
	}
	return sealed.open()
}

// A Reading has the zero Value unless it is Known, so no rule can fire on a stale one.
type Reading[T any] struct {
	Value   T
	Known   bool
	Problem string // why the latest attempt failed
}

// Settings are those that affect temp tables.
type Settings struct {
	// TempBuffers is in bytes: the largest that the server, the database or a role sets.
	TempBuffers         int64
	LocksPerTransaction int64
	Autovacuum          bool
	// NapSeconds and CostLimit are autovacuum_naptime, and the cost limit that autovacuum works with.
	NapSeconds, CostLimit int64
	// FastTruncate is set if the database has 1C's fasttruncate(), which empties a table in place.
	FastTruncate bool
}

// Workload is the rates, per second, that churn is compared with.
type Workload struct {
	Writes   float64 // transactions that take an id, in the whole cluster
	Analyzed float64 // columns
	WALBytes float64 // of the whole cluster
	// LogicalSlot is the one that is furthest behind.
	LogicalSlot
}

// A Drift is one way in which a setup, stored or made by hand, is not as it should be.
type Drift struct {
	Tablespace string
	// Problem is a short clause, and Detail names the path and says what follows from it.
	Problem, Detail string
	Minor           bool // all works, but setup would bring it up to date
	// Command repairs it: "setup" or "undo", the latter perhaps of Only one database.
	// It is empty if only a person can, and Next then says how.
	Command, Only, Next string
}

// Locks is the fill of the shared lock table.
type Locks struct {
	// Capacity is what the server sets aside. Spare shared memory lets Used pass it a little.
	Used, Capacity int64
	// TopPID holds the most locks, TopLocks of them. It is zero for prepared transactions.
	TopPID   int32
	TopLocks int64
	// TopReads is how many of those only let it read a relation, as pg_dump's do.
	TopReads int64
}

// A Holder keeps vacuum from removing the rows that died since it began.
type Holder struct {
	Kind     HolderKind
	Name     string // the role, or else what the server calls it
	Database string // empty if it belongs to none
	PID      int32  // of a session or a standby's sender
	Started  time.Time
	// Active is a running statement, or a slot or standby that is connected.
	Active  bool
	XminAge int64         // transactions
	Held    time.Duration // at least
	// SinceRead is the age of this reading. It may be shown, but proves nothing.
	SinceRead time.Duration
}

// A HolderKind is spelt as the operator reads it.
type HolderKind string

// The kinds of holder.
const (
	Session  HolderKind = "session"
	Prepared HolderKind = "prepared transaction"
	Slot     HolderKind = "replication slot"
	Standby  HolderKind = "standby"
)

// Bloat is a catalog's table, or one of its indexes, against the size that
// VACUUM FULL would give it. Catalogs under 4 MiB are not measured.
type Bloat struct {
	Catalog        string
	Name           string // the same as Catalog for the table
	Bytes, Compact int64
	// Sampled is set when Compact is rough, because only some pages were read.
	Sampled bool
	// These are the catalog's statistics when it was measured.
	DeadRows int64
	Vacuumed time.Time
}

// Orphans are the temp tables of sessions that have ended.
type Orphans struct {
	Schemas []string
	Tables  int64
	XIDAge  int64 // of the oldest
}

// A Shape is the statements about temp tables that differ only in their
// numbers, as pg_stat_statements has counted them since it was reset.
type Shape struct {
	Shape, Kind string
	Calls       int64
	// Entries is how many of the extension's MostEntries are taken by all such statements of the database.
	Entries, MostEntries int64
}

// A Protection is a RAM disk that a running watch looks after.
type Protection = protection.Protection
