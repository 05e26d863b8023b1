package pgstat

// A TempTable is one of a session's temp tables. Those of a transaction that is still open cannot be seen.
type TempTable struct {
	Name string
	// Bytes includes its indexes and TOAST. SizeKnown is false if the files cannot be read.
	Bytes     int64
	SizeKnown bool
	// InRAM is where the table itself lies, if PlaceKnown.
	InRAM, PlaceKnown bool
	// Rows and DeadRows are the statistics system's estimates, which a session reports some seconds late.
	Rows, DeadRows int64
	// XIDAge is in transactions, since it was made, truncated or frozen.
	XIDAge int64
}

// Orphans are the temp tables of sessions that have ended.
type Orphans struct {
	Schemas []string
	Tables  int64
	XIDAge  int64 // of the oldest
}

// A NeglectedTable is a temp table that needs the VACUUM or the ANALYZE that only its own session can run.
type NeglectedTable struct {
	PID                   int32
	Name                  string
	Bytes, Rows, DeadRows int64
	Scans                 int64
	MostlyDead            bool // else it was never analyzed
}

// An OldTable is the oldest table of a temp schema that holds back its database's frozen xid, and is not known to be an orphan.
type OldTable struct {
	Schema, Name         string
	XIDAge, MultiXactAge int64
	Tables               int64 // how many of the schema's are old
	// Owners are the pids that may have the schema's slot. There is only one if SlotKnown.
	Owners    []int32
	SlotKnown bool
}

// MayBeSequences reports whether a session's files on disk may all be temp sequences, which stay in the
// default tablespace whatever is set. A sequence is one page, and is empty for a moment when it is made or dropped.
func MayBeSequences(files, bytes int64) bool {
	const page = 8192
	return files > 0 && (bytes == 0 || bytes == files*page)
}
