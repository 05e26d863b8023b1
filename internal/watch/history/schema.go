package history

import "time"

// This file is history format 1. Gob finds a field by its name, and silently drops one that it does not find.
// So a field may be added here, but never renamed or given another type. Only convert.go and proof.go know the names of other packages.

// A sample is a [Sample] as it is stored.
type sample struct {
	Snapshot        snapshot
	Findings        []finding
	SessionsLeftOut int
}

// Each field but TakenAt is stored only when it changes. One that is charted is stored even when the budget is spent.
type snapshot struct {
	TakenAt      time.Time
	Address      string
	AllDatabases bool

	Server    section[server]
	Host      section[host]  `history:"charted"`
	TempFiles section[split] `history:"charted"`
	TempBytes section[split] `history:"charted"`
	Ownership section[ownership]
	Spills    section[usage] `history:"charted"`
	SlotBytes int64
	SpillRate section[spillRate] `history:"charted"`
	Spillers  spillers
	RAMDisks  section[[]ramDisk] `history:"charted"`
	Lasting   section[[]permanentObject]
	Sessions  section[[]session]
	Routes    section[[]route]
	Waits     section[waits] `history:"charted"`
	Activity  section[[]activity]
	LockWaits section[[]lockWait]
	Databases section[[]database]

	// Database is the one that was watched, or the worst of all. The fields after it are its own.
	Database    string `history:"charted"`
	CatalogLock string
	Churn       section[churn]     `history:"charted"`
	Catalogs    section[[]catalog] `history:"charted"`
}

type section[T any] struct {
	Value   T
	At      time.Time // zero if it was never read
	Problem string    // why the latest reading failed
}

type (
	split     struct{ InRAM, OnDisk int64 }
	usage     struct{ Files, Bytes int64 }
	churn     struct{ Created, Truncated, Dropped, Emptied float64 }
	waits     struct{ Average, Latest []wait }
	ownership struct {
		Leftover, Unknown usage
		EmptiedInPlace    int64
	}
)

type rate struct {
	PerSecond float64
	Known     bool
}

type server struct {
	VersionNum int
	InRecovery bool
	Started    time.Time
}

type host struct {
	MemoryBytes, AvailableBytes int64
	MemoryLimit, AvailableLimit string // "cgroup", "commit" or ""
	SwapBytes, SwapUsedBytes    int64
	Busy, IOWait, DiskWrites    rate
}

type ramDisk struct {
	Path, Tablespace, Database               string
	SizeBytes, UsedBytes, Inodes, InodesUsed int64
	Growth                                   rate
	FullIn                                   time.Duration
	Burst                                    bool
}

type permanentObject struct {
	Database, Name string
	InRAM          bool
}

// A session has the kind of its statement, and never its text.
type session struct {
	PID                                 int32
	User, Database, Application, Client string
	State, WaitType, WaitEvent, Kind    string
	Started, StateSince, Transaction    time.Time
	XminAge, SpillBytes, MemoryBytes    int64
	TempKnown, ChurnKnown, MemoryKnown  bool
	TempFiles, TempBytes                split
	Churn                               churn
	CPU, DiskWrites                     rate
}

type spillRate struct{ Bytes, Files float64 }

// The spillers are as old as the SpillRate. They are the largest, so they may add up to less.
type spillers struct {
	Seconds int64
	Each    []spiller
	ByPID   []pidRate
}

type spiller struct {
	Database, Role, Application, Address, Slot, Statement, Kind string
	Rate                                                        spillRate
	Runs                                                        float64
	Run                                                         usage
}

type pidRate struct {
	PID   int32
	Bytes float64
}

type route struct {
	Role, Database string
	Obstacle       int // an index of obstacles
}

type wait struct {
	Type, Event string
	Sessions    float64
}

// An activity is a part of the server time.
type activity struct {
	Application, Kind, Database string
	Wait                        wait
	Role, Address, Statement    string
	Idle, Estimated             bool
	Causes                      causes
}

// The causes are in percent.
type causes struct{ FileSystem, Tmpfs, Catalog, Invalidation, Locks, TempBuffers, WAL, Spills, Other uint8 }

type lockWait struct {
	PID                 int32
	Since               time.Time
	Blockers            []int32
	Catalog, WhyUnknown string
}

// A database's sections are as old as the list that it is in. Their At says only whether they were read.
type database struct {
	Name, CatalogLock    string
	Platform             string
	TempFiles, TempBytes section[split]
	Churn                section[churn]
	CatalogBytes         section[int64]
	Busy, CPU            section[float64]
}

type catalog struct {
	Name                       string
	HeapBytes, Bytes, DeadRows int64
	Growth                     rate
	Vacuumed                   time.Time
}

type finding struct {
	ID, Database, Platform      string
	Severity                    int // an index of severities
	Summary, Cost, Risk, Remedy string
	Evidence, Statements        []string
	Fixable                     bool
	// Impact counts only if IsCost, and the gain only if HasGain.
	IsCost, Estimated, HasGain bool
	Impact, GainLow, GainHigh  float64
	Who                        []culprit
	Cause                      string
}

type culprit struct {
	Role, Application, Address, Amount string
	Sessions                           int
	PIDs                               []int32
	Share                              float64
}

// A ledger is proof format 1, which is JSON.
type ledger struct {
	Format    int              `json:"format"`
	Databases []ledgerDatabase `json:"databases"`
	Profiles  []cpuProfile     `json:"profiles"`
	Trials    []trial          `json:"trials,omitempty"`
	Recent    []recentSpans    `json:"recent,omitempty"`
}

type trial struct {
	Database []byte     `json:"database"`
	Change   string     `json:"change"`
	Roles    [][]byte   `json:"roles,omitempty"`
	Lasts    bool       `json:"lasts,omitempty"`
	At       time.Time  `json:"at"`
	Until    time.Time  `json:"until,omitzero"`
	Undone   time.Time  `json:"undone,omitzero"`
	Pending  time.Time  `json:"pending,omitzero"`
	Before   []workSpan `json:"before"`
	After    []workSpan `json:"after"`
}

type recentSpans struct {
	Database []byte     `json:"database"`
	Spans    []workSpan `json:"spans"`
}

type workSpan struct {
	From    time.Time `json:"from"`
	To      time.Time `json:"to"`
	Seconds float64   `json:"seconds"`
	Time    timeUsed  `json:"time"`
	Done    workDone  `json:"done"`
}

type timeUsed struct {
	CPU     float64 `json:"cpu"`
	Guessed float64 `json:"guessed,omitzero"`
	User    float64 `json:"user"`
	Kernel  float64 `json:"kernel"`
	Waited  float64 `json:"waited,omitzero"`
}

type workDone struct {
	Transactions float64 `json:"transactions"`
	RowsRead     float64 `json:"rows_read"`
	RowsWritten  float64 `json:"rows_written"`
}

// A ledgerDatabase is what earlier releases counted. It is kept, and no longer added to.
type ledgerDatabase struct {
	Name []byte `json:"name"` // bytes, since it may be in any encoding
	Disk tally  `json:"disk"`
	RAM  tally  `json:"ram"`
}

type tally struct {
	Until      time.Time `json:"until"`
	Seconds    float64   `json:"seconds"`
	Relations  float64   `json:"relations"`
	CPU        float64   `json:"cpu_seconds"`
	Waited     float64   `json:"waited_seconds"`
	Written    float64   `json:"written_bytes"`
	WrittenFor float64   `json:"written_for_relations"`
}

type cpuProfile struct {
	At         time.Time  `json:"at"`
	InRAM      bool       `json:"in_ram"`
	Summary    string     `json:"summary"`
	FileSystem float64    `json:"file_system"`
	Tmpfs      float64    `json:"tmpfs"`
	Causes     []cpuCause `json:"causes"`
}

type cpuCause struct {
	Name   string  `json:"name"`
	Share  float64 `json:"share"`
	Remark string  `json:"remark"`
}
