package clue

import "time"

// A Disk is a file system that can hold temp tables or spills.
type Disk struct {
	Path                string // where it is mounted
	HoldsWAL, IsRAMDisk bool   // of a RAM disk, only the spills are counted
	Bytes, Inodes       Gauge
	Tables, Spills      Usage

	// These divide Tables and Spills by their owners. They are set only if a gauge IsTemp.
	Holders           []DiskHolder
	Leftover, Unknown Usage
}

// A DiskHolder is a session with its files on one disk.
type DiskHolder struct {
	PID            int32
	Tables, Spills Usage
}

// A Usage is an amount of files.
type Usage struct{ Files, Bytes int64 }

// Add adds to the amount.
func (u *Usage) Add(files, bytes int64) { u.Files, u.Bytes = u.Files+files, u.Bytes+bytes }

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
