package files

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// Growth is fresh sizes of a few large files, which correct an older count of all.
type Growth struct {
	at    time.Time
	files map[largeFile]fileSize
}

type largeFile struct{ dir, name string }

type fileSize struct {
	Usage    // zero if the file is gone
	modified time.Time
}

// Over returns counts with the fresh sizes in place of their own.
func (g Growth) Over(counts Counts) Counts {
	if len(g.files) == 0 || counts.Connected.At.After(g.at) {
		return counts
	}
	counted := counts.Dirs
	counts.Dirs = maps.Clone(counted)
	for file, now := range g.files {
		dir := counts.Dirs[file.dir]
		if dir == nil {
			continue
		}
		if dir == counted[file.dir] {
			dir = new(*dir)
			dir.slots, counts.Dirs[file.dir] = maps.Clone(dir.slots), dir
		}
		name := tempfiles.Parse([]byte(file.name))
		used := *cmp.Or(dir.slots[name.Slot], &slotUsage{})
		change := now.Usage
		if size, wasLarge := used.large[file.name]; wasLarge {
			change.Add(Usage{Files: -1, Bytes: -size})
		} else if now.Files == 0 || len(used.large) == mostLargeFiles && name.Node <= used.newestNode {
			continue // its earlier size is not known
		} else if name.Node <= used.newestNode && tempfiles.IsMain([]byte(file.name)) {
			change.Files = 0 // it was counted while it was small
		}
		used.Add(change)
		dir.Total.Add(change)
		used.fresh.Add(now.Usage)
		used.freshAt = g.at
		if now.modified.After(used.newest) {
			used.newest = now.modified
		}
		dir.slots[name.Slot] = &used
	}
	return counts
}

const (
	// Below this many files, all are measured every few seconds in any case.
	manyFiles    = 1500
	mostFollowed = 48
	writesLook   = 300 * time.Millisecond
)

// A Follower keeps up with the sessions that fill a file system, when there are too many files to measure often.
// The file system's totals say when to look, and the kernel's write events say which files to measure. It lists no directory.
type Follower struct {
	InRAM bool
	// OnNewFile is called when a file is seen to grow.
	OnNewFile func()
	// Recount, if set, is called when much space is taken and nothing is seen to be written.
	Recount func()

	followed map[largeFile]fileSize
	counted  time.Time // when the count began whose large files are followed
	used     int64
	// These are the least space that the followed files have not explained, since the last look and since the last recount.
	looked, recounted int64
	recountDebt       time.Time // until when the recounts so far are being paid for
}

// Follow returns the sizes that are newer than a count's.
func (f *Follower) Follow(ctx context.Context, layout Layout, counts Counts, meter *schedule.Meter) (growth Growth, err error) {
	if counts.Files() < manyFiles {
		f.followed = nil
		return Growth{}, nil
	}
	meter.OnThread(func() {
		var dirs []DatabaseDir
		if dirs, err = layout.allDatabaseDirsOf(f.InRAM); err == nil {
			growth = f.follow(ctx, layout, dirs, counts)
		}
	})
	return growth, err
}

func (f *Follower) follow(ctx context.Context, layout Layout, dirs []DatabaseDir, counts Counts) Growth {
	space := layout.spaceOf(dirs)
	used := space.used.Bytes
	starting, isNewCount := f.followed == nil, !counts.Connected.At.Equal(f.counted)
	switch {
	case starting || isNewCount:
		f.counted = counts.Connected.At
		f.measure(layout, counts, counts.largest(mostFollowed/2))
	case used != f.used:
		f.measure(layout, counts, nil)
	}
	rest := used - f.total()
	f.used = used
	if starting {
		f.looked, f.recounted = rest, rest
	}
	f.looked, f.recounted = min(f.looked, rest), min(f.recounted, rest)

	if rest-f.looked >= space.step() {
		if written := layout.largeWritten(ctx, dirs); f.measure(layout, counts, written) {
			f.OnNewFile()
		}
		f.used = layout.spaceOf(dirs).used.Bytes
		rest = f.used - f.total()
		f.looked = rest
	}
	growth := Growth{time.Now(), f.followed}
	much := min(max(space.smallest/100, 8*units.MiB), 64*units.MiB)
	if f.Recount != nil && rest-f.recounted >= much && f.used-growth.Over(counts).bytes() >= much && f.affordsRecount(counts) {
		f.recounted = rest
		f.Recount()
	}
	return growth
}

// affordsRecount allows a few in a row, and a thousandth of a core in the long run.
func (f *Follower) affordsRecount(counts Counts) bool {
	const perFile, share, inARow = 2500 * time.Nanosecond, 0.001, 3
	now, price := time.Now(), time.Duration(float64(counts.Files())*float64(perFile)/share)
	debt := max(0, f.recountDebt.Sub(now))
	if debt > (inARow-1)*price {
		return false
	}
	f.recountDebt = now.Add(debt + price)
	return true
}

// measure measures the followed files and some more, and keeps those that differ most from
// the count or are largest. It reports whether it has taken up a new one.
func (f *Follower) measure(layout Layout, counts Counts, more []largeFile) (isNew bool) {
	sizes := make(map[largeFile]fileSize, len(f.followed)+len(more))
	for _, file := range slices.AppendSeq(more, maps.Keys(f.followed)) {
		if info, err := os.Lstat(layout.Process.Path(file.dir + "/" + file.name)); err == nil {
			sizes[file] = fileSize{Usage{Files: 1, Bytes: info.Size()}, info.ModTime()}
		} else if counts.sizeOf(file) > 0 {
			sizes[file] = fileSize{}
		}
	}
	weight := func(file largeFile) int64 { return max(sizes[file].Bytes, counts.sizeOf(file)) }
	for i, file := range slices.SortedFunc(maps.Keys(sizes), func(a, b largeFile) int { return cmp.Compare(weight(b), weight(a)) }) {
		if i >= mostFollowed {
			delete(sizes, file)
		} else if _, was := f.followed[file]; !was {
			isNew = true
		}
	}
	f.followed = sizes
	return isNew
}

func (f *Follower) total() (bytes int64) {
	for _, size := range f.followed {
		bytes += size.Bytes
	}
	return bytes
}

func (c Counts) bytes() (bytes int64) {
	for _, dir := range c.Dirs {
		bytes += dir.Total.Bytes
	}
	return bytes
}

// sizeOf is zero for a file that was not large when it was counted.
func (c Counts) sizeOf(file largeFile) int64 {
	if dir := c.Dirs[file.dir]; dir != nil {
		if used := dir.slots[tempfiles.Parse([]byte(file.name)).Slot]; used != nil {
			return used.large[file.name]
		}
	}
	return 0
}

func (c Counts) largest(most int) []largeFile {
	sizes := map[largeFile]int64{}
	for path, dir := range c.Dirs {
		for _, used := range dir.slots {
			for name, size := range used.large {
				sizes[largeFile{path, name}] = size
			}
		}
	}
	sorted := slices.SortedFunc(maps.Keys(sizes), func(a, b largeFile) int { return cmp.Compare(sizes[b], sizes[a]) })
	return sorted[:min(len(sorted), most)]
}

// largeWritten returns the large files that are being written.
func (l Layout) largeWritten(ctx context.Context, dirs []DatabaseDir) (written []largeFile) {
	writes, err := fileevents.WatchWrites()
	if err != nil {
		return nil // what the kernel does not tell is found by a count
	}
	defer writes.Close()
	for i, dir := range dirs {
		_ = writes.AddDir(l.Process.Path(dir.Path), i)
	}
	schedule.Sleep(ctx, writesLook)
	_ = writes.Drain(func(dir int, name []byte) {
		if tempfiles.Parse(name).Kind != tempfiles.Temp {
			return
		}
		file := largeFile{dirs[dir].Path, string(name)}
		info, err := os.Lstat(l.Process.Path(file.dir + "/" + file.name))
		if err == nil && info.Size() >= largeSize {
			written = append(written, file)
		}
	})
	return written
}
