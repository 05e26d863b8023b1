package files

import (
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// Spills are the files of sorts and hashes that did not fit in work_mem.
type Spills struct {
	pgstat.Spills
	ByPID map[int32]int64 // without the leftovers
	Each  []Spill
}

// A Spill is an entry of pgsql_tmp, which is a file or a parallel query's directory, or else all the spills of a slot.
type Spill struct {
	Usage
	Dir, Name string // Dir is empty if it was read through SQL
	PID       int32
	Slot      string
	Leftover  bool
	Written   time.Time // last
}

// SpillPID reads the name of an entry in pgsql_tmp, which is pgsql_tmp<pid>.<n>. It gives zero for a file that is not the server's.
func SpillPID(name string) int32 {
	digits, _, _ := strings.Cut(strings.TrimPrefix(name, "pgsql_tmp"), ".")
	pid, _ := strconv.ParseInt(digits, 10, 32)
	return int32(pid)
}

// note counts a file of an entry.
func (s *Spills) note(entry Spill, size int64, modified time.Time) {
	if entry.Slot != "" {
		s.SlotBytes += size
	} else {
		s.Add(Usage{Files: 1, Bytes: size})
		entry.PID = SpillPID(entry.Name)
	}
	if n := len(s.Each); n == 0 || s.Each[n-1].Name != entry.Name || s.Each[n-1].Dir != entry.Dir {
		s.Each = append(s.Each, entry)
	}
	spill := &s.Each[len(s.Each)-1]
	spill.Add(Usage{Files: 1, Bytes: size})
	if modified.After(spill.Written) {
		spill.Written = modified
	}
}

// Attributed charges the spills to processes. The list must have been taken before the files were seen.
func (s Spills) Attributed(connected slots.List) Spills {
	if len(s.Each) == 0 {
		return s
	}
	s.Each, s.ByPID, s.Leftover = slices.Clone(s.Each), map[int32]int64{}, Usage{}
	for i, spill := range s.Each {
		// Pids are reused, and a process that wrote after the list was taken may have begun since.
		alive := slices.ContainsFunc(connected.Backends, func(b slots.Backend) bool {
			return b.PID == spill.PID && b.CouldHaveWritten(spill.Written)
		})
		s.Each[i].Leftover = !alive && spill.PID != 0 && spill.Written.Add(time.Second).Before(connected.At)
		if s.Each[i].Leftover {
			s.Leftover.Add(spill.Usage)
		} else if spill.Slot == "" {
			s.ByPID[spill.PID] += spill.Bytes
		}
	}
	return s
}

// SpillDirs lists where sorts and hashes spill. The server makes each directory when it first needs it.
func (l Layout) SpillDirs() ([]string, error) {
	roots, err := l.listings.roots()
	dirs := make([]string, len(roots))
	for i, root := range roots {
		dirs[i] = root.path + "/pgsql_tmp"
	}
	return dirs, err
}

// Spills measures the spills. They still have to be [Spills.Attributed].
func (l Layout) Spills(meter *schedule.Meter) (found Spills, _ error) {
	dirs, err := l.SpillDirs()
	if err != nil {
		return found, err
	}
	slotsDir := l.Process.DataDir + "/pg_replslot"
	for _, dir := range append(dirs, slotsDir) {
		names, err := l.list(dir)
		if err != nil {
			return found, err
		}
		for _, name := range names {
			meter.Progress()
			entry := Spill{Dir: dir, Name: name}
			if dir == slotsDir {
				entry.Slot = name
			}
			for _, file := range spillFiles(l.Process.Path(dir + "/" + name)) {
				if entry.Slot == "" || strings.HasSuffix(file.Name(), ".spill") {
					found.note(entry, file.Size(), file.ModTime())
				}
			}
		}
	}
	return found, nil
}

// spillFiles measures a file, or the files in a directory.
func spillFiles(path string) []fs.FileInfo {
	info, err := os.Lstat(path)
	if err != nil {
		return nil // the query has ended
	}
	if !info.IsDir() {
		return []fs.FileInfo{info}
	}
	parts, _ := os.ReadDir(path) // the query may end meanwhile
	var found []fs.FileInfo
	for _, part := range parts {
		if info, err := part.Info(); err == nil {
			found = append(found, info)
		}
	}
	return found
}
