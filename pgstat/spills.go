package pgstat

import (
	"context"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// spills are the files of sorts and hashes that did not fit in work_mem.
type spills struct {
	Usage
	byPID map[int32]int64
}

// add counts a file under the name of its entry in pgsql_tmp, which is pgsql_tmp<pid>.<n>.
func (s *spills) add(entry string, size int64) {
	s.Usage.add(Usage{1, size})
	digits, _, _ := strings.Cut(strings.TrimPrefix(entry, "pgsql_tmp"), ".")
	if pid, err := strconv.ParseInt(digits, 10, 32); err == nil {
		if s.byPID == nil {
			s.byPID = map[int32]int64{}
		}
		s.byPID[int32(pid)] += size
	}
}

func (m *Monitor) readSpills(ctx context.Context, meter *pace.Meter) (found spills, err error) {
	place, err := m.layout.need(ctx)
	if err != nil {
		return spills{}, err
	}
	if place.outOfReach != nil {
		return m.spillsBySQL(ctx, meter)
	}
	meter.OnThread(func() { found, err = place.spills(meter) })
	return found, err
}

func (l layout) spills(meter *pace.Meter) (spills, error) {
	var found spills
	roots, err := l.roots(false)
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
			path := l.process.Path(dir + "/" + entry)
			info, err := os.Lstat(path)
			if err != nil {
				continue // the query has ended
			}
			for _, size := range spillSizes(path, info) {
				found.add(entry, size)
			}
		}
	}
	return found, nil
}

// spillSizes measures a file, or the files in the directory that a parallel query shares.
func spillSizes(path string, info fs.FileInfo) []int64 {
	if !info.IsDir() {
		return []int64{info.Size()}
	}
	parts, _ := os.ReadDir(path) // the query may end meanwhile
	var sizes []int64
	for _, part := range parts {
		if info, err := part.Info(); err == nil {
			sizes = append(sizes, info.Size())
		}
	}
	return sizes
}
