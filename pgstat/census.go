package pgstat

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/pgtempest/pgtempest/internal/roster"
	"github.com/pgtempest/pgtempest/internal/tempfiles"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// A census counts the temp-table files in RAM or those on disk. The two are
// taken apart so that a huge or hung disk does not slow the view of the RAM disk.
type census struct {
	dirs map[string]*dirCensus // by path
	// before is who was connected when it began.
	before roster.Roster
}

type dirCensus struct {
	database, tablespace uint32
	inRAM                bool
	total                Usage
	slots                map[int32]*slotUsage // only if sizes were read
	emptied              int64

	lastingFiles int64
	lastingNames []string // the first few

	settled time.Time            // the directory's mtime, if no change can hide within it
	busy    map[uint32]time.Time // when the small files that are in use were written
}

type slotUsage struct {
	Usage
	newest time.Time
}

const (
	mostLastingNames = 8
	mostBusyFiles    = 512
)

type censusReader struct {
	monitor      *Monitor
	inRAM, sizes bool
	previous     census
}

func (r *censusReader) read(ctx context.Context, meter *pace.Meter) (taken census, err error) {
	place, err := r.monitor.layout.need(ctx)
	if err != nil {
		return census{}, err
	}
	if !r.sizes && (place.outOfReach != nil || r.sizesAreLive()) {
		return census{}, errNoNews
	}
	var before roster.Roster
	if r.sizes {
		before = r.monitor.sessions.soon().Value.roster
	}
	switch {
	case place.outOfReach == nil:
		meter.OnThread(func() { taken, err = r.scan(ctx, meter, place) })
	case !r.inRAM: // one query lists both kinds
		taken, err = r.monitor.censusBySQL(ctx, meter, place.outOfReach)
	}
	taken.before, r.previous = before, taken
	return taken, err
}

// sizesAreLive reports whether the costlier census keeps up, which makes this one needless.
func (r *censusReader) sizesAreLive() bool {
	return time.Since(r.monitor.diskFiles.get().At) < r.monitor.schedule.wishes().interval*3/2
}

func (r *censusReader) scan(ctx context.Context, meter *pace.Meter, place layout) (census, error) {
	roots, err := place.roots(r.inRAM)
	if err != nil {
		return census{}, err
	}
	taken := census{dirs: map[string]*dirCensus{}}
	for _, root := range roots {
		names, err := place.list(root.path)
		if err != nil {
			return census{}, err
		}
		for _, name := range names {
			path := filepath.Join(root.path, name)
			database, ok := parseOID(name)
			if !ok || place.mounts.inRAM(path) != r.inRAM {
				continue
			}
			dir := &dirCensus{database: database, tablespace: root.tablespace, inRAM: r.inRAM}
			if taken.dirs[path], err = r.scanDir(ctx, meter, place.process.Path(path), dir, r.previous.dirs[path]); err != nil {
				return census{}, err
			}
		}
	}
	return taken, nil
}

func (r *censusReader) scanDir(ctx context.Context, meter *pace.Meter, path string, dir, previous *dirCensus) (*dirCensus, error) {
	began := time.Now()
	if info, err := os.Stat(path); err == nil {
		// While a directory's mtime stands, its names do.
		if previous != nil && info.ModTime().Equal(previous.settled) && (!r.sizes || previous.total.Files == 0) {
			return previous, nil
		}
		if began.Sub(info.ModTime()) > 2*time.Second {
			dir.settled = info.ModTime()
		}
	}
	if previous == nil {
		previous = &dirCensus{}
	}
	dir.slots, dir.busy = map[int32]*slotUsage{}, map[uint32]time.Time{}
	seen := 0
	return dir, tempfiles.Each(ctx, path, func(file tempfiles.Entry) {
		if seen++; seen%256 == 0 {
			meter.Progress()
		}
		switch {
		case file.Kind == tempfiles.Lasting:
			dir.noteLasting(file)
		case !r.sizes:
			dir.total.Files++
		default:
			if size, modified, ok := file.Stat(); ok {
				dir.add(file.Slot, Usage{1, size}, modified)
				dir.noteEmptying(file.Node, size, modified, began, previous)
			}
		}
	})
}

// noteLasting passes over empty files: a refused or dropped table leaves one until the next checkpoint.
func (d *dirCensus) noteLasting(file tempfiles.Entry) {
	if d.lastingFiles++; d.tablespace == 0 || len(d.lastingNames) == mostLastingNames {
		return
	}
	if size, _, _ := file.Stat(); size > 0 {
		d.lastingNames = append(d.lastingNames, file.FileName())
	}
}

func (d *dirCensus) add(slot int32, usage Usage, modified time.Time) {
	used := d.slots[slot]
	if used == nil {
		used = &slotUsage{}
		d.slots[slot] = used
	}
	d.total.add(usage)
	used.add(usage)
	if modified.After(used.newest) {
		used.newest = modified
	}
}

// noteEmptying looks for a file that is written again and again yet is empty.
// TRUNCATE would have replaced it with a file of another name.
func (d *dirCensus) noteEmptying(node uint32, size int64, modified, now time.Time, previous *dirCensus) {
	if now.Sub(modified) > 2*time.Second {
		return
	}
	if earlier, ok := previous.busy[node]; ok && size == 0 && modified.After(earlier) {
		d.emptied++
	}
	if size <= 8192 && len(d.busy) < mostBusyFiles {
		d.busy[node] = modified
	}
}

func (u *Usage) add(more Usage) {
	u.Files += more.Files
	u.Bytes += more.Bytes
}
