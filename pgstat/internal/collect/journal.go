package collect

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// The journal shows that pgtempest has changed the setup, which the rare readings should then notice at once.
var _ = register(schedule.Slow, (*journalReader).read)

type journalReader struct{ last *time.Time }

func (j *journalReader) read(_ context.Context, r Run) (time.Time, error) {
	written := r.StateDir.JournalWritten()
	if j.last != nil && !written.Equal(*j.last) {
		r.Wake()
	}
	j.last = &written
	return written, nil
}
