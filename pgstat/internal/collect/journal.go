package collect

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// The journal shows that pgtempest has changed the setup, which the rare readings should then notice at once.
var _ = register(schedule.Slow, (*journalReader).read)

type journalReader struct {
	last     *time.Time
	changing bool
}

func (j *journalReader) read(_ context.Context, r Run) (time.Time, error) {
	written := r.StateDir.JournalWritten()
	changing := j.last != nil && !written.Equal(*j.last)
	if changing {
		r.Wake()
	}
	// A reading amid a setup finds it unfinished, and may have used up the budget of minutes.
	if j.changing && !changing && len(drifts.Latest(r.Set).Value) > 0 {
		drifts.In(r.Set).Urge(pgstat.Steady)
	}
	j.last, j.changing = &written, changing
	return written, nil
}
