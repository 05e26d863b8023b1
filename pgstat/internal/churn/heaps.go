package churn

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// A heapSample is what the probed files of a database have added to its count. A table is emptied
// as often as its index, but gives no event if it has no page, as is usual for a TOAST table.
type heapSample struct {
	probes       int
	hasIndexes   bool
	files, heaps float64
}

func (s *heapSample) heapsPerFile() float64 { return s.heaps / max(1, s.files) }

// addHeaps returns what a slot's indexes add to the times that its files were emptied, and the times of the files that are not probed yet.
func (s *heapSample) addHeaps(touched map[uint32]*file, times map[uint32]float64, mostProbes int) (heaps, unprobed float64) {
	ofHeaps := map[uint32]float64{}
	for node, n := range times {
		f := touched[node]
		// An index has no first page for a moment, so what looks like a table is probed again.
		if f.heaps == nil && f.probes < 3 && s.probes < mostProbes {
			f.probes, f.heaps = f.probes+1, f.findHeaps()
			s.probes++
		}
		if f.probes == 0 {
			unprobed += n
			continue
		}
		s.files += n
		for _, heap := range f.heaps {
			ofHeaps[heap] = max(n, ofHeaps[heap])
		}
	}
	for heap, n := range ofHeaps {
		heaps += n
		if touched[heap] != nil {
			touched[heap].hasIndex = true
		}
	}
	for node, n := range times {
		if touched[node].hasIndex {
			heaps -= n
		}
	}
	s.heaps += heaps
	s.hasIndexes = s.hasIndexes || len(ofHeaps) > 0
	return heaps, unprobed
}

// findHeaps returns the tables of an index, and nil for a table.
// They are the files just before it: its table, or a TOAST table and then the table.
func (f *file) findHeaps() (heaps []uint32) {
	const farthest, toastGap = 8, 2
	if _, isIndex := probe(f.path(f.node)); !isIndex {
		return nil
	}
	heaps = []uint32{}
	for node, last := f.node-1, f.node; last-node <= farthest; node-- {
		exists, isIndex := probe(f.path(node))
		if isIndex {
			break
		}
		if exists {
			if heaps, last = append(heaps, node), node; f.node-node > toastGap {
				break
			}
		}
	}
	return heaps
}

// probe reads the header of a file's first page. Only an index keeps a special space at the end of its pages.
func probe(path string) (exists, isIndex bool) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOATIME|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, false
	}
	defer unix.Close(fd)
	const specialAt = 16
	var special [2]byte
	_, _ = unix.Pread(fd, special[:], specialAt) // an empty file leaves zero
	at := binary.NativeEndian.Uint16(special[:])
	return true, at > 0 && at < page
}
