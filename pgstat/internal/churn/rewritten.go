package churn

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

const (
	page = 8192
	// smallFile is the most that an emptied index takes once it has a row again.
	smallFile = 2 * page
	// affordableEvents is how many touched files one look may find.
	affordableEvents = 4000
)

// Rewritten is the old, small files that were written during a short time.
// They may be relations that are emptied in place, which a [Counter] then checks.
type Rewritten struct {
	began  time.Time
	length time.Duration
	slots  map[files.Slot]*suspects
}

type suspects struct {
	written []files.TempFile
	// empty counts the files that were only opened and closed, which is all that emptying does to an empty table.
	empty int
}

// A RewriteFinder looks for rewritten files: by the kernel's events if it may, else by the files' times.
type RewriteFinder struct {
	length    time.Duration // of the next look
	listAgain time.Time
}

const firstLook, usualLook, shortestLook = 400 * time.Millisecond, 1100 * time.Millisecond, 20 * time.Millisecond

type touches = map[files.TempFile]fileevents.Op

// Find takes about a second.
func (f *RewriteFinder) Find(ctx context.Context, meter *schedule.Meter, layout files.Layout) (found *Rewritten, err error) {
	if f.length == 0 {
		f.length = firstLook // so that a short run has time left to count
	}
	dirs, err := layout.AllDatabaseDirs()
	if err != nil {
		return nil, err
	}
	meter.OnThread(func() {
		var ops touches
		began, length := time.Now(), f.length
		ops, err = layout.Touched(ctx, dirs, length)
		switch {
		case errors.Is(err, fileevents.ErrOverflow):
			f.length, err = max(length/4, shortestLook), schedule.ErrNoNews
		case err != nil:
			length = usualLook
			ops, err = f.byTimes(ctx, meter, layout, dirs)
		case len(ops) < affordableEvents:
			f.length = min(3*length, usualLook)
		}
		if err == nil {
			found = &Rewritten{began, length, suspectsAmong(ops)}
		}
	})
	return found, err
}

func (f *RewriteFinder) byTimes(
	ctx context.Context, meter *schedule.Meter, layout files.Layout, dirs []files.DatabaseDir,
) (touches, error) {
	if time.Now().Before(f.listAgain) {
		return nil, schedule.ErrNoNews
	}
	ops, measured := touches{}, int64(0)
	for _, dir := range dirs {
		path := layout.Process.Path(dir.Path)
		err := tempfiles.Each(ctx, path, func(file tempfiles.Entry) {
			meter.Progress()
			if file.Kind != tempfiles.Temp {
				return
			}
			measured++
			if _, modified, ok := file.Stat(); ok && time.Since(modified) < usualLook {
				slot := files.Slot{Database: dir.Database, Number: file.Slot}
				ops[files.TempFile{Slot: slot, Dir: dir.Path, Path: path + "/" + file.FileName()}] = fileevents.Modified
			}
		})
		if err != nil {
			return nil, err
		}
	}
	f.listAgain = time.Now().Add(files.PauseAfter(measured))
	return ops, nil
}

func suspectsAmong(ops touches) map[files.Slot]*suspects {
	slots := map[files.Slot]*suspects{}
	for file, op := range ops {
		if op&fileevents.Created != 0 || !tempfiles.IsMain([]byte(filepath.Base(file.Path))) {
			continue
		}
		info, err := os.Lstat(file.Path)
		if err != nil || info.Size() > smallFile {
			continue
		}
		if slots[file.Slot] == nil {
			slots[file.Slot] = &suspects{}
		}
		if s := slots[file.Slot]; op&fileevents.Modified != 0 {
			s.written = append(s.written, file)
		} else if info.Size() == 0 {
			s.empty++
		}
	}
	return slots
}
