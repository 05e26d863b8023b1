package clue

// SessionCosts are the costs of sessions that no wait event shows.
type SessionCosts struct {
	// IdleCores is the CPU of the sessions that ran no statement, and AllCores that of all
	// sessions in the same seconds. They take three readings, so they count only if CPUKnown.
	IdleCores, AllCores float64
	IdleSessions        int64
	CPUKnown            bool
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

// A NeglectedTable is a temp table that needs the VACUUM or the ANALYZE that only its own session can run.
type NeglectedTable struct {
	PID                   int32
	Name                  string
	Bytes, Rows, DeadRows int64
	Scans                 int64
	MostlyDead            bool // else it was never analyzed
}

// A LogicalSlot must decode all the WAL, that of churn too.
type LogicalSlot struct {
	SlotName string // empty if there is none
	LagBytes int64
}
