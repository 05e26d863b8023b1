package pgstat

import (
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// A Snapshot is everything that is known at one moment. Its slices are shared
// with other snapshots and must not be changed.
type Snapshot struct {
	TakenAt time.Time
	// Address and Database are what was asked for, so they are known even when nothing answers.
	Address  string
	Database string
	// AllDatabases is that of the [Config]. If it is set, Database is the one most in trouble.
	AllDatabases bool
	// CatalogLock names the holder of a lock that keeps everybody out of Database.
	CatalogLock string

	Server Section[Server]
	Host   Section[Host]

	// These are for the whole cluster.
	TempFiles Section[Split]
	TempBytes Section[Split]
	Ownership Section[Ownership]
	Spills    Section[Usage]
	RAMDisks  Section[[]RAMDisk]
	Lasting   Section[[]LastingObject]
	Sessions  Section[[]Session]
	Routes    Section[[]Route]
	Waits     Section[Waits]
	Activity  Section[[]Activity]
	LockWaits Section[[]LockWait] // the longest first
	Databases Section[[]Database] // the worst first

	// These are for Database alone.
	Churn    Section[Churn]
	Catalogs Section[[]Catalog]

	// Clues is opaque: it carries what only pgtempest's own findings need.
	Clues clue.Sealed
}

// A Section is a value with its age, or the reason that there is none.
type Section[T any] struct {
	Value T
	At    time.Time // when Value was read; zero if it never was
	// Problem is why the latest reading failed. Value, if any, is then stale.
	Problem string
}

// Known reports whether Value is the result of the latest reading.
func (s Section[T]) Known() bool { return !s.At.IsZero() && s.Problem == "" }

func (s *Section[T]) fail(why error) { s.Problem = why.Error() }

// A Rate is a change per second. It takes two readings to know one.
type Rate struct {
	PerSecond float64
	Known     bool
}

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

// A Split is an amount of temp-table files or bytes, by where they lie.
type Split struct{ InRAM, OnDisk int64 }

// Total is both parts together.
func (s Split) Total() int64 { return s.InRAM + s.OnDisk }

// A Usage is an amount of files.
type Usage struct{ Files, Bytes int64 }

// Ownership is the temp-table files that no session is charged with. Its age
// is also that of every session's Temp figures.
type Ownership struct {
	Leftover Usage // of sessions that have ended
	Unknown  Usage // of sessions that cannot be told apart, or that have just begun
	// EmptiedInPlace counts files that were emptied between the last two
	// readings without being replaced, which is a sign of ON COMMIT DELETE ROWS.
	EmptiedInPlace int64
}

// A RAMDisk is a tmpfs that holds all or part of a tablespace.
type RAMDisk struct {
	Path       string
	Tablespace string
	Database   string // empty if it serves several, or the name is not known

	SizeBytes, UsedBytes int64
	Inodes, InodesUsed   int64 // Inodes is zero if there is no limit
	Growth               Rate  // bytes
	// FullIn is the time until bytes or inodes run out, or zero if neither does within a day.
	FullIn time.Duration
	// Burst is set when FullIn rests on a short rise, which may not go on.
	Burst bool
}

// A LastingObject is permanent or unlogged data in a tablespace that has a RAM disk.
type LastingObject struct {
	Database string
	Name     string // in another database, only the file's name is known
	InRAM    bool   // else on the disk beneath
}

// A Session is a connection to the server, or an autovacuum worker.
type Session struct {
	PID         int32
	Started     time.Time
	User        string
	Database    string
	Application string
	Client      string // its address, "local" for a socket, or empty if that is not known

	State       string // as in pg_stat_activity; empty if this role may not see it
	StateSince  time.Time
	Transaction time.Time // when the open one began, if any
	// XminAge is the number of transactions whose dead rows it keeps from vacuum.
	XminAge int64
	// WaitType and WaitEvent are empty unless it waits, and also while it waits for input from its client.
	WaitType, WaitEvent string
	// Statement is the start of the running or last statement, and Kind its first keywords.
	Statement, Kind string

	// TempKnown is false when the session may hold more than TempFiles and TempBytes say.
	TempKnown            bool
	TempFiles, TempBytes Split
	SpillBytes           int64
	// Churn is the session's own, if ChurnKnown. That takes the server's host.
	ChurnKnown bool
	Churn      Churn
	// MemoryBytes is private, so without shared buffers. It and CPU, in cores, also take the server's host.
	MemoryKnown bool
	MemoryBytes int64
	CPU         Rate
	DiskWrites  Rate // bytes, with its WAL
}

// A Route tells where the new temp tables of a connected role go.
type Route struct {
	Role, Database string
	Obstacle       Obstacle
}

// An Obstacle is what keeps new temp tables off the RAM disk.
type Obstacle int

// The obstacles. Their values are stored in history.
const (
	NoObstacle Obstacle = iota
	NoRAMDisk           // the database has none
	NotSet              // temp_tablespaces does not name its tablespace alone
	Overridden          // by ALTER ROLE or ALTER DATABASE
	NotGranted          // the role lacks CREATE on the tablespace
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

// An Activity is a [Wait] of the last minute, narrowed to one kind of statement of one application.
type Activity struct {
	Application, Kind string
	Wait
	Database string
}

// Churn is temp relations per second. A table with a primary key and TOAST is four relations. On the server's
// host it is counted from the kernel's file events. Elsewhere it is estimated from the catalogs' row counters.
type Churn struct {
	Created, Truncated, Dropped float64
	// Emptied is the part of Truncated that is done in place, as by ON COMMIT DELETE ROWS. Only the host shows it.
	Emptied float64
}

// PerSecond is the relations that are created or truncated.
func (c Churn) PerSecond() float64 { return c.Created + c.Truncated }

// A Catalog is a system table that temp tables bloat.
type Catalog struct {
	Name      string
	HeapBytes int64
	Bytes     int64 // with indexes and TOAST
	Growth    Rate  // of Bytes
	// DeadRows is the statistics system's estimate.
	DeadRows int64
	Vacuumed time.Time // zero if not since the statistics were reset
}
