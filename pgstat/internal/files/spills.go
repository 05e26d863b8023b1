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

// A Spill is one process's spills in one directory.
type Spill struct {
	Usage
	Dir      string // empty if it was read through SQL
	PID      int32
	Leftover bool
	newest   time.Time
}

// note counts a file. Its entry in pgsql_tmp is named pgsql_tmp<pid>.<n>.
func (s *Spills) note(dir, entry string, size int64, modified time.Time) {
	s.Add(Usage{Files: 1, Bytes: size})
	digits, _, _ := strings.Cut(strings.TrimPrefix(entry, "pgsql_tmp"), ".")
	pid, _ := strconv.ParseInt(digits, 10, 32) // zero for a file that is not the server's
	if n := len(s.Each); n == 0 || s.Each[n-1].PID != int32(pid) || s.Each[n-1].Dir != dir {
		s.Each = append(s.Each, Spill{Dir: dir, PID: int32(pid)})
	}
	spill := &s.Each[len(s.Each)-1]
	if spill.Add(Usage{Files: 1, Bytes: size}); modified.After(spill.newest) {
		spill.newest = modified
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
			return b.PID == spill.PID && b.CouldHaveWritten(spill.newest)
		})
		s.Each[i].Leftover = !alive && spill.PID != 0 && spill.newest.Add(time.Second).Before(connected.At)
		if s.Each[i].Leftover {
			s.Leftover.Add(spill.Usage)
		} else {
			s.ByPID[spill.PID] += spill.Bytes
		}
	}
	return s
}

// Spills measures the spills. They still have to be [Spills.Attributed].
func (l Layout) Spills(meter *schedule.Meter) (Spills, error) {
	var found Spills
	roots, err := l.listings.roots()
	if err != nil {
		return found, err
	}
	for _, root := range roots {
		dir := root.path + "/pgsql_tmp"
		entries, err := l.list(dir)
		if err != nil {
			return found, err
		}
		for _, entry := range entries {
			meter.Progress()
			path := l.Process.Path(dir + "/" + entry)
			info, err := os.Lstat(path)
			if err != nil {
				continue // the query has ended
			}
			for _, file := range spillFiles(path, info) {
				found.note(dir, entry, file.Size(), file.ModTime())
			}
		}
	}
	return found, nil
}

// spillFiles measures a file, or the files in the directory that a parallel query shares.
func spillFiles(path string, info fs.FileInfo) []fs.FileInfo {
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
