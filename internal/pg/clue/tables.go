package clue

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

// WholeDatabase is the name of the permanent object that stands for a database which lives in the tablespace.
const WholeDatabase = "the whole database"
