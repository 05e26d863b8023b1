package pgstat

import (
	"regexp"
	"slices"
	"strings"
	"time"
)

// Spills are the files of sorts and hashes that did not fit in work_mem, as they are at one moment.
type Spills struct {
	Usage
	// Leftover is the part whose processes have ended. A crash leaves such files.
	Leftover Usage
	// SlotBytes are the spills of logical decoding. They are no part of Usage.
	SlotBytes int64
}

// Spilling is what has been spilled in the last minute, or since the watching began.
type Spilling struct {
	Over     time.Duration
	Spillers []Spiller // the largest first
	// ByPID is bytes a second. Parallel workers count with their leader.
	ByPID map[int32]float64
	// Connected is when each of those sessions began. It may have ended since.
	Connected map[int32]time.Time
}

// A Spiller is one statement of one client, or a slot. The total of a database is measured,
// and its division is estimated. A spiller that was never caught has only a Database.
type Spiller struct {
	Database string
	Client
	Slot            string
	Statement, Kind string // as in [Work]
	PIDs            []int32

	BytesPerSecond, FilesPerSecond float64
	// Runs is how many times it spilled, and Run the spills of one such time, with those of its Workers.
	Runs    float64
	Run     Usage
	Workers int
	// Held is the most that one of its sessions has on disk now.
	Held int64
	// AtOnce is the most sessions of its role in its database that were busy together.
	AtOnce int
}

// Rates are the totals, a second.
func (s Spilling) Rates() (bytes, files float64) {
	for i := range s.Spillers {
		bytes, files = bytes+s.Spillers[i].BytesPerSecond, files+s.Spillers[i].FilesPerSecond
	}
	return bytes, files
}

// BytesPerSecond is the total.
func (s Spilling) BytesPerSecond() float64 {
	bytes, _ := s.Rates()
	return bytes
}

// Where keeps the spillers that match.
func (s Spilling) Where(matches func(Spiller) bool) Spilling {
	s.Spillers = slices.DeleteFunc(slices.Clone(s.Spillers), func(one Spiller) bool { return !matches(one) })
	return s
}

// In is the part of one database.
func (s Spilling) In(database string) Spilling {
	return s.Where(func(one Spiller) bool { return one.Database == database })
}

// The settings that decide what spills.
const (
	WorkMem            = "work_mem"
	MaintenanceWorkMem = "maintenance_work_mem"
	DecodingWorkMem    = "logical_decoding_work_mem"
)

var maintenancePattern = regexp.MustCompile(`(?i)^(reindex|cluster|vacuum|alter table)\b`)

// Setting names the memory that was too small.
func (s Spiller) Setting() string {
	switch {
	case s.Slot != "":
		return DecodingWorkMem
	case s.Kind == "CREATE INDEX" || maintenancePattern.MatchString(s.Statement):
		return MaintenanceWorkMem
	}
	return WorkMem
}

// Did reports whether some work is that of the spiller.
func (s Spiller) Did(w *Work) bool {
	if w.Idle || w.Database != s.Database || w.Role != s.Role {
		return false
	}
	return s.Slot == "" && SameStatement(w.Statement, s.Statement) || s.Slot != "" && w.Client == s.Client
}

// pg_stat_statements writes each value as a parameter.
var valuePattern = regexp.MustCompile(`-?\$\d+|-?N\b|'\?'|(?i:\b(?:true|false|null)\b)|;`)

// SameStatement compares two shapes, which may have been cut at different lengths.
func SameStatement(a, b string) bool {
	if a == b || a == "" || b == "" {
		return a == b
	}
	const surelyWhole = 100
	a, b = valuePattern.ReplaceAllString(a, ""), valuePattern.ReplaceAllString(b, "")
	return a == b || min(len(a), len(b)) > surelyWhole && strings.HasPrefix(b, a[:min(len(a), len(b))-10])
}

// FailuresLast is for how long a [TempFailure] is remembered.
const FailuresLast = 10 * time.Minute

// A TempFailure is a statement that died for lack of temp space.
type TempFailure struct {
	At    time.Time
	Limit TempLimit
	// These are empty if they are not known.
	Database string
	Client
	PID       int32
	Statement string // a shape
	// Inferred is set if it is not from the server's log: a transaction was rolled back as its spills reached the limit.
	Inferred bool
}

// A TempLimit is what a statement ran out of. Its values are stored in history.
type TempLimit int

// The limits.
const (
	SpillDisk TempLimit = iota
	TableDisk           // which may be a RAM disk
	TempFileLimit
	TempBuffersLimit
)
