package files

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A Dir is what was counted in one directory. Successive counts share it, so it is never changed.
type Dir struct {
	DatabaseDir
	Total Usage
	// Emptied is how many files were emptied since the previous scan without being replaced.
	Emptied int64
	// Rewritten are some of the small, old files that were lately written. They may be relations that are emptied in place.
	Rewritten []tempfiles.Name

	PermanentFiles int64
	PermanentNames []string // the first few that are not empty, outside the default tablespace

	slots map[int32]*slotUsage // only if sizes were read
	// modified is the directory's mtime, or zero if that was so recent that a later change could get the same one.
	modified time.Time
}

type slotUsage struct {
	Usage
	newest time.Time
	names  uint64 // a checksum of the files' names

	newestNode uint32
	large      map[string]int64 // sizes, by name
	// fresh is the part of Usage that a [Growth] measured, at freshAt.
	fresh   Usage
	freshAt time.Time

	earlier *slotUsage // during a scan: the previous figures, which still hold if the names are the same
}

const (
	mostPermanentNames        = 8
	mostLargeFiles, largeSize = 64, units.MiB // of a slot
)

// unchanged reports whether a scan would find the same again. The same mtime means the same names.
func (d *Dir) unchanged(path string, modified time.Time, writers writers) bool {
	// In RAM, an empty permanent file is looked at again, since it may have been filled.
	if d == nil || !modified.Equal(d.modified) || len(d.Rewritten) > 0 || d.InRAM && d.PermanentFiles > int64(len(d.PermanentNames)) {
		return false
	}
	// A dropped table's file is emptied at once, but keeps its name until a checkpoint.
	for _, name := range d.PermanentNames {
		if info, err := os.Lstat(filepath.Join(path, name)); err != nil || info.Size() == 0 {
			return false
		}
	}
	for slot := range d.slots {
		if writers.mayHold(d.Database, slot) {
			return false
		}
	}
	return true
}

// A dirScan lists a directory, and measures the files that may have changed.
type dirScan struct {
	path     string
	meter    *schedule.Meter
	sizes    bool
	previous *Dir
	writers  writers

	began  time.Time
	found  *Dir
	listed int64
}

func (s *dirScan) run(ctx context.Context, dir DatabaseDir, modified time.Time) (*Dir, error) {
	s.began, s.previous = time.Now(), cmp.Or(s.previous, &Dir{})
	s.found = &Dir{DatabaseDir: dir, slots: map[int32]*slotUsage{}}
	if s.began.Sub(modified) > 2*time.Second {
		s.found.modified = modified
	}
	if err := s.each(ctx, s.note); err != nil {
		return nil, err
	}
	// If a slot's file names have changed, its session has worked since it was listed. Measure that slot too.
	again := map[int32]*slotUsage{}
	for slot, used := range s.found.slots {
		if used.earlier != nil && used.earlier.names == used.names {
			*used = *used.earlier
		} else if used.earlier != nil {
			*used, again[slot] = slotUsage{}, used
		}
	}
	if len(again) > 0 {
		if err := s.each(ctx, func(file tempfiles.Entry) {
			if file.Kind == tempfiles.Temp && again[file.Slot] != nil {
				s.measure(file, again[file.Slot])
			}
		}); err != nil {
			return nil, err
		}
	}
	for _, used := range s.found.slots {
		s.found.Total.Add(used.Usage)
	}
	return s.found, nil
}

func (s *dirScan) each(ctx context.Context, visit func(tempfiles.Entry)) error {
	return tempfiles.Each(ctx, s.path, func(file tempfiles.Entry) {
		if s.listed++; s.listed%256 == 0 {
			s.meter.Progress()
		}
		visit(file)
	})
}

func (s *dirScan) note(file tempfiles.Entry) {
	switch {
	case file.Kind == tempfiles.Permanent:
		s.found.notePermanent(file)
	case !s.sizes:
		s.found.Total.Files++
	default:
		used := s.found.slots[file.Slot]
		if used == nil {
			used = &slotUsage{}
			s.found.slots[file.Slot] = used
			if s.previous.slots[file.Slot] != nil && !s.writers.mayHold(s.found.Database, file.Slot) {
				used.earlier = s.previous.slots[file.Slot]
			}
		}
		s.measure(file, used)
	}
}

func (s *dirScan) measure(file tempfiles.Entry, used *slotUsage) {
	const oneFile = 1 << 40 // so that the checksum also depends on the number of files
	used.names += oneFile + uint64(file.Node)
	if used.earlier != nil {
		return
	}
	if size, modified, ok := file.Stat(); ok {
		if used.Add(Usage{Files: 1, Bytes: size}); modified.After(used.newest) {
			used.newest = modified
		}
		used.newestNode = max(used.newestNode, file.Node)
		if size >= largeSize && len(used.large) < mostLargeFiles {
			if used.large == nil {
				used.large = map[string]int64{}
			}
			used.large[file.FileName()] = size
		}
		s.noteRewritten(file, size, modified)
	}
}

// noteRewritten looks for an old file that has been written again. If it is empty too, as ON COMMIT DELETE ROWS
// leaves it, it was emptied in place: TRUNCATE would have replaced it with a file of another name.
func (s *dirScan) noteRewritten(file tempfiles.Entry, size int64, modified time.Time) {
	const most, small, lately = 512, 16 * units.KiB, 5 * time.Second // an emptied index is that small once it has a row again
	if size > small || s.began.Sub(modified) > lately || len(s.found.Rewritten) == most {
		return
	}
	earlier := s.previous.slots[file.Slot]
	isOld := earlier != nil && file.Node <= earlier.newestNode
	if isOld && size == 0 && modified.After(earlier.newest) {
		s.found.Emptied++
	}
	if (isOld || s.previous.slots == nil) && tempfiles.IsMain([]byte(file.FileName())) {
		s.found.Rewritten = append(s.found.Rewritten, file.Name)
	}
}

// notePermanent does not name empty files: a refused or dropped table leaves one until the next checkpoint.
func (d *Dir) notePermanent(file tempfiles.Entry) {
	if d.PermanentFiles++; d.Tablespace == 0 || len(d.PermanentNames) == mostPermanentNames {
		return
	}
	if size, _, _ := file.Stat(); size > 0 {
		d.PermanentNames = append(d.PermanentNames, file.FileName())
	}
}
