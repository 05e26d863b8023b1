package files

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A TempFile is a temp relation's file.
type TempFile struct {
	Slot Slot
	Dir  string // as the server spells it
	Path string // by which this process can reach it
}

// Touched watches directories for a while, and returns what happened to each temp file in them.
// It fails where the kernel will not tell. If events were lost, it returns the others with the error.
func (l Layout) Touched(ctx context.Context, dirs []DatabaseDir, length time.Duration) (map[TempFile]fileevents.Op, error) {
	paths := make([]string, len(dirs))
	for i, dir := range dirs {
		paths[i] = l.Process.Path(dir.Path)
	}
	writes, err := fileevents.WatchWrites(paths)
	if err != nil {
		return nil, err
	}
	defer writes.Close()
	schedule.Sleep(ctx, length)
	ops := map[TempFile]fileevents.Op{}
	return ops, writes.Drain(func(dir int, op fileevents.Op, name []byte) {
		// A file that is gone already is of no use, and in a storm that is most of them.
		if file := tempfiles.Parse(name); file.Kind == tempfiles.Temp && op&fileevents.Deleted == 0 {
			ops[TempFile{Slot{dirs[dir].Database, file.Slot}, dirs[dir].Path, paths[dir] + "/" + string(name)}] |= op
		}
	})
}
