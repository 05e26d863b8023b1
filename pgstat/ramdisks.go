package pgstat

import (
	"slices"
	"time"
)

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

// A PermanentObject is permanent or unlogged data in a tablespace that has a RAM disk.
type PermanentObject struct {
	Database string
	Name     string // in another database, only the file's name is known
	InRAM    bool   // else on the disk beneath
}

// WholeDatabase is the name of the permanent object that stands for a database which lives in the tablespace.
const WholeDatabase = "the whole database"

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

// HasRAMDisk reports whether a database was moved.
func (s *Snapshot) HasRAMDisk(database string) bool {
	return slices.ContainsFunc(s.RAMDisks.Value, func(d RAMDisk) bool { return d.Database == database || d.Database == "" })
}
