package pgstat

import (
	"cmp"
	"iter"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/pgbouncer"
	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
)

// A Snapshot is everything that is known about a cluster at one moment. Its
// slices are shared with other snapshots and must not be changed.
type Snapshot struct {
	TakenAt time.Time
	// WatchedFor is the length of a single look. It is zero for a monitor that goes on.
	WatchedFor time.Duration
	// Address and Only are what was asked for, so they are known even when nothing answers.
	Address string
	// Only is the filter: if it is set, no other database is entered.
	Only string
	// Focus names the database to show where there is room for one: Only, or else the worst.
	// It changes only when another has been clearly worse for a while.
	Focus string

	Cluster
	Databases Reading[[]Database] // the worst first
}

// Cluster is the readings that cover all databases.
type Cluster struct {
	Server   Reading[Server]
	Settings Reading[Settings]
	Workload Reading[Workload]
	Host     Reading[Host]

	TempFiles, TempBytes Reading[Split]
	Ownership            Reading[Ownership]
	Spills               Reading[Spills]
	Spilling             Reading[Spilling]
	TempFailures         Reading[[]TempFailure] // of the last FailuresLast, the latest first
	Disks                Reading[[]Disk]

	RAMDisks    Reading[[]RAMDisk]
	Permanent   Reading[[]PermanentObject]
	Routes      Reading[[]Route]
	Drift       Reading[[]setup.Drift]
	Protections Reading[[]protection.Protection]
	// SmallTables are the pids whose files on disk look like sequences, but are tables that miss a RAM disk.
	SmallTables Reading[[]int32]

	Sessions     Reading[[]Session] // the largest first
	SessionCosts Reading[SessionCosts]
	Poolers      Reading[pgbouncer.Poolers]
	Waits        Reading[Waits]
	ServerTime   Reading[ServerTime]
	LockWaits    Reading[[]LockWait] // the longest first
	Locks        Reading[Locks]
	Holders      Reading[bloat.Holders]
}

// A Database is one database's share of the cluster's temp tables, and what they cost it.
type Database struct {
	Name string
	// CatalogLock is a lock that keeps everybody out of it, if there is one.
	CatalogLock *connect.CatalogLockError
	PlatformUse

	// Busy is its [ServerTime]. CPU is in cores, over the same time, and takes the server's host.
	Busy, CPU Reading[float64]
	Totals    Reading[Totals]

	// On the server's host, these need no connection to the database.
	TempFiles, TempBytes Reading[Split]
	Ownership            Reading[Ownership]
	Churn                Reading[Churn]
	ChurnLog             Reading[ChurnLog]
	ChurnStatements      Reading[[]ChurnStatement]
	// EmptyingMissed is why Churn may be wrong about the emptying in place, if it may.
	EmptyingMissed *Reason
	// CatalogBytes is the size of its own catalogs that temp tables bloat, with their indexes.
	CatalogBytes Reading[int64]

	// These are read during a visit.
	Catalogs     Reading[[]Catalog]
	TempSettings Reading[TempSettings]
	Build        Reading[Build]
	Bloat        Reading[[]Bloat]
	Orphans      Reading[Orphans]
	OldTables    Reading[[]OldTable]
	Neglected    Reading[[]NeglectedTable]
	Shapes       Reading[[]Shape]
	PastChurn    Reading[PastChurn]
	// SampledChurn stands in for ChurnStatements where there are no file events. It comes from samples of pg_locks.
	SampledChurn Reading[[]ChurnStatement]
	// Analyzed is columns a second, and TempAnalyzed the share of temp tables among those that were lately analyzed.
	Analyzed, TempAnalyzed Reading[float64]
}

// Watches reports whether a database passes the filter.
func (s *Snapshot) Watches(database string) bool { return s.Only == "" || s.Only == database }

// Watched yields the databases that pass the filter, the worst first. There is always at least one.
func (s *Snapshot) Watched() iter.Seq[*Database] {
	return func(yield func(*Database) bool) {
		if s.Only != "" || len(s.Databases.Value) == 0 {
			yield(s.Focused())
			return
		}
		for i := range s.Databases.Value {
			if !yield(&s.Databases.Value[i]) {
				return
			}
		}
	}
}

// Focused is the database that Focus names.
func (s *Snapshot) Focused() *Database { return s.Database(s.Focus) }

// Database finds a database by its name. Of one that is not listed, nothing is known.
func (s *Snapshot) Database(name string) *Database {
	for i := range s.Databases.Value {
		if d := &s.Databases.Value[i]; d.Name == name {
			return d
		}
	}
	var absent *Reason
	if s.Databases.Known() {
		absent = &Reason{Text: "database " + name + " is not in the list of databases"}
	}
	return UnknownDatabase(name, cmp.Or(s.Databases.Missing, absent))
}
