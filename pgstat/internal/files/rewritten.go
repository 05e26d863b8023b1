package files

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

const (
	page = 8192
	// smallFile is the most that an emptied index takes once it has a row again.
	smallFile = 2 * page
)

// Rewritten is the old, small files that were written during a short time.
// They may be relations that are emptied in place, which a [ChurnCounter] then checks.
type Rewritten struct {
	began  time.Time
	length time.Duration
	slots  map[Slot]*suspects
}

type suspects struct {
	written []tempFile
	// empty counts the files that were only opened and closed, which is all that emptying does to an empty table.
	empty int
}

// A RewriteFinder looks for rewritten files: by the kernel's events if it may, else by the files' times.
type RewriteFinder struct {
	length    time.Duration // of the next look
	listAgain time.Time
}

// Find takes about a second.
func (f *RewriteFinder) Find(ctx context.Context, meter *pace.Meter, layout Layout) (found *Rewritten, err error) {
	const first, usual, shortest = 400 * time.Millisecond, 1100 * time.Millisecond, 20 * time.Millisecond
	if f.length == 0 {
		f.length = first // so that a short run has time left to count
	}
	meter.OnThread(func() {
		var dirs []DatabaseDir
		if dirs, err = layout.allDatabaseDirs(); err != nil {
			return
		}
		var ops map[tempFile]fileevents.Op
		began, length := time.Now(), f.length
		switch ops, err = layout.touched(ctx, dirs, length); {
		case errors.Is(err, fileevents.ErrOverflow):
			f.length, err = max(length/4, shortest), schedule.ErrNoNews
		case err != nil:
			length = usual
			ops, err = f.byTimes(ctx, meter, layout, dirs, length)
		case len(ops) < affordableEvents:
			f.length = min(3*length, usual)
		}
		if err == nil {
			found = &Rewritten{began, length, suspectsAmong(ops)}
		}
	})
	return found, err
}

func (f *RewriteFinder) byTimes(ctx context.Context, meter *pace.Meter, layout Layout, dirs []DatabaseDir, length time.Duration) (map[tempFile]fileevents.Op, error) {
	if time.Now().Before(f.listAgain) {
		return nil, schedule.ErrNoNews
	}
	ops, measured := map[tempFile]fileevents.Op{}, int64(0)
	for _, dir := range dirs {
		path := layout.Process.Path(dir.Path)
		err := tempfiles.Each(ctx, path, func(file tempfiles.Entry) {
			if meter.Progress(); file.Kind != tempfiles.Temp {
				return
			}
			measured++
			if _, modified, ok := file.Stat(); ok && time.Since(modified) < length {
				ops[tempFile{Slot{dir.Database, file.Slot}, dir.Path, path + "/" + file.FileName()}] = fileevents.Modified
			}
		})
		if err != nil {
			return nil, err
		}
	}
	f.listAgain = time.Now().Add(PauseAfter(measured))
	return ops, nil
}

func suspectsAmong(ops map[tempFile]fileevents.Op) map[Slot]*suspects {
	slots := map[Slot]*suspects{}
	for file, op := range ops {
		if op&fileevents.Created != 0 || !tempfiles.IsMain([]byte(filepath.Base(file.path))) {
			continue
		}
		info, err := os.Lstat(file.path)
		if err != nil || info.Size() > smallFile {
			continue
		}
		if slots[file.slot] == nil {
			slots[file.slot] = &suspects{}
		}
		if s := slots[file.slot]; op&fileevents.Modified != 0 {
			s.written = append(s.written, file)
		} else if info.Size() == 0 {
			s.empty++
		}
	}
	return slots
}
