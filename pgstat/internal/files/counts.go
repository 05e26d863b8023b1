package files

import (
	"context"
	"os"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A Usage is an amount of files.
type Usage = pgstat.Usage

// Counts are the temp-table files in some directories.
type Counts struct {
	Dirs map[string]*Dir // by path
	// Connected is who was connected when the counting began.
	Connected slots.List
	listed    int64 // how many names had to be read

	// These are from the last count that listed a directory.
	space      space
	listAnyway time.Time
}

// Files is the number of files in all the directories.
func (c Counts) Files() (files int64) {
	for _, dir := range c.Dirs {
		files += dir.Total.Files
	}
	return files
}

// IsCloseEnough reports whether the counts are too large to repeat for the little that has changed, by the kernel's totals.
func (c Counts) IsCloseEnough(layout Layout) bool {
	if c.Files() < manyFiles || time.Now().After(c.listAnyway) {
		return false
	}
	dirs, err := layout.allDatabaseDirsOf(c.space.inRAM)
	return err == nil && len(dirs) == len(c.Dirs) && layout.spaceOf(dirs).isNear(c.space, c.Files()/100)
}

// While counts are nearly right, the next listing waits for several pauses, up to a limit.
const calmPauses, longestCalm = 5, 5 * time.Minute

// PauseAfter is how long a Counter waits after it has read so many names.
func PauseAfter(names int64) time.Duration {
	const namesPerSecond = 2500 // on average
	return time.Duration(names) * time.Second / namesPerSecond
}

// A Counter counts either the files in RAM or those on disk, so that a huge or
// hung disk does not delay the figures of the RAM disk.
type Counter struct {
	InRAM bool
	// Sizes has every file measured and charged to its slot, which costs far more than counting.
	Sizes bool
	// BySQL, if set, counts in place of a scan when the layout is unreachable.
	BySQL func(unreachable error) (Counts, error)

	previous  Counts
	listings  *listings // of the layout that previous was counted in
	listAgain time.Time
}

// EndPause lets the next Count list directories at once.
func (c *Counter) EndPause() { c.listAgain, c.previous.listAnyway = time.Time{}, time.Time{} }

// Count returns the files as they are now. It fails with [schedule.ErrNoNews] if
// a directory has to be listed and the pause after the last listing is not over.
func (c *Counter) Count(ctx context.Context, meter *schedule.Meter, layout Layout, sessions Sessions) (counts Counts, err error) {
	writers := sessions.writersSince(c.previous.Connected)
	if meter.Effort >= pgstat.Complete {
		writers = anybody
		c.EndPause()
	}
	switch {
	case layout.Unreachable == nil && writers.none() && layout.listings == c.listings:
		counts.Dirs = c.previous.Dirs // any other change is noticed with the next layout
	case layout.Unreachable == nil:
		meter.OnThread(func() { counts, err = c.scan(ctx, meter, layout, writers) })
	case c.BySQL == nil:
	case time.Now().Before(c.listAgain):
		err = schedule.ErrNoNews
	default:
		counts, err = c.BySQL(layout.Unreachable)
	}
	if err != nil {
		return Counts{}, err
	}
	counts.Connected = sessions.List
	if counts.listed > 0 {
		pause := PauseAfter(counts.listed)
		c.listAgain, counts.listAnyway = time.Now().Add(pause), time.Now().Add(min(calmPauses*pause, longestCalm))
	} else {
		counts.space, counts.listAnyway = c.previous.space, c.previous.listAnyway
	}
	c.previous, c.listings = counts, layout.listings
	return counts, nil
}

func (c *Counter) scan(ctx context.Context, meter *schedule.Meter, layout Layout, writers writers) (Counts, error) {
	dirs, err := layout.databaseDirs(c.InRAM)
	if err != nil {
		return Counts{}, err
	}
	counts := Counts{Dirs: make(map[string]*Dir, len(dirs))}
	for _, dir := range dirs {
		path, previous := layout.Process.Path(dir.Path), c.previous.Dirs[dir.Path]
		info, err := os.Stat(path)
		switch {
		case err != nil:
			if err := layout.unlessVanished(dir.Path, err); err != nil {
				return Counts{}, err
			}
		case previous.unchanged(path, info.ModTime(), writers):
			counts.Dirs[dir.Path] = previous
		case time.Now().Before(c.listAgain), counts.listed == 0 && c.previous.IsCloseEnough(layout):
			return Counts{}, schedule.ErrNoNews
		default:
			if counts.listed == 0 {
				counts.space = layout.spaceOf(dirs)
			}
			scan := dirScan{path: path, meter: meter, sizes: c.Sizes, previous: previous, writers: writers}
			if counts.Dirs[dir.Path], err = scan.run(ctx, dir, info.ModTime()); err != nil {
				return Counts{}, err
			}
			counts.listed += scan.listed
		}
	}
	return counts, nil
}
