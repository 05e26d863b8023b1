package pgstat

import "time"

// A Usage is an amount of files.
type Usage struct{ Files, Bytes int64 }

// Add adds another amount.
func (u *Usage) Add(more Usage) {
	u.Files += more.Files
	u.Bytes += more.Bytes
}

// A Split is an amount of temp-table files or bytes, by where they lie.
type Split struct{ InRAM, OnDisk int64 }

// Total is both parts together.
func (s Split) Total() int64 { return s.InRAM + s.OnDisk }

// Add adds to one of the parts.
func (s *Split) Add(inRAM bool, amount int64) {
	if inRAM {
		s.InRAM += amount
	} else {
		s.OnDisk += amount
	}
}

// Ownership is the temp-table files that no session is charged with. Its age
// is also that of every session's Temp figures.
type Ownership struct {
	Leftover Usage // of sessions that have ended
	Unknown  Usage // of sessions that cannot be told apart, or that have just begun
	// EmptiedInPlace counts files that were emptied between the last two
	// readings without being replaced, which is a sign of ON COMMIT DELETE ROWS.
	EmptiedInPlace int64
}

// A Disk is a file system that can hold temp tables or spills.
type Disk struct {
	Path                string // where it is mounted
	HoldsWAL, IsRAMDisk bool   // of a RAM disk, only the spills are counted
	Bytes, Inodes       Gauge
	Tables, Spills      Usage
	// SlotSpills is the part of Spills that logical decoding has written.
	SlotSpills Usage

	// These divide Tables and Spills by their owners. They are set only if a gauge IsTemp.
	Holders           []DiskHolder
	Leftover, Unknown Usage
}

// A DiskHolder is a session with its files on one disk.
type DiskHolder struct {
	PID            int32
	Tables, Spills Usage
}

// A Gauge is a disk's bytes, or its inodes.
type Gauge struct {
	// Size is zero if there is no limit. Temp is the part of Used that is temp tables and spills.
	Size, Used, Temp   int64
	Growth, TempGrowth float64 // a second
	FullIn             time.Duration
	Burst              bool // FullIn rests on a short rise
}

// TempFills reports whether freeing the temp files would make a difference: they take
// a tenth of the disk, or 2% of it and half as much as is still free.
func (g Gauge) TempFills() bool {
	return g.Size > 0 && (g.Temp >= g.Size/10 || g.Temp >= g.Size/50 && g.Temp >= (g.Size-g.Used)/2)
}

// TempGrows reports whether temp files make at least half of a rise that will fill the disk.
func (g Gauge) TempGrows() bool {
	return g.FullIn > 0 && g.TempGrowth >= g.Growth/2 && g.Temp >= g.Size/200
}

// IsTemp reports whether temp files are to blame if the disk is short of room.
func (g Gauge) IsTemp() bool { return g.TempFills() || g.TempGrows() }
