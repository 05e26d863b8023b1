package pgstat

import "time"

// A Session is a connection to the server, or an autovacuum worker.
type Session struct {
	PID         int32
	Started     time.Time
	User        string
	Database    string
	Application string
	Client      string // its address, "local" for a socket, or empty if that is not known
	Leader      int32  // of a parallel worker, which has its leader's Client; zero for others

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

// SessionCosts are the costs of sessions that no wait event shows.
type SessionCosts struct {
	// Kept are the sessions that hold MuchMemory or more between statements, the largest first.
	Kept []KeptMemory
}

// MuchMemory is several times what an ordinary backend keeps.
const MuchMemory = 16 << 20

// KeptMemory is private memory that no running statement explains.
type KeptMemory struct {
	PID   int32
	Bytes int64
}
