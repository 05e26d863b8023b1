package files

import (
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/slots"
)

// Sessions is what a scan needs to know about the server's processes. With the
// zero value, every file is measured.
type Sessions struct {
	slots.List
	// WorkedSince returns those that have run a statement since a time. It is nil if List is too old to tell.
	WorkedSince func(time.Time) []slots.Backend
}

// writers are the sessions that may have written temp files since some moment.
// A temp file is written only by its own session, and only during a statement,
// so the files of the other sessions need not be measured again.
type writers struct {
	known    bool
	backends []slots.Backend
}

var anybody = writers{}

func (s Sessions) writersSince(before slots.List) writers {
	if s.WorkedSince == nil || before.At.IsZero() || s.At.Before(before.At) {
		return anybody
	}
	return writers{true, append(before.Without(s.List), s.WorkedSince(before.At)...)}
}

func (w writers) none() bool { return w.known && len(w.backends) == 0 }

func (w writers) mayHold(database uint32, slot int32) bool {
	return !w.known || slices.ContainsFunc(w.backends, func(b slots.Backend) bool { return b.MayHold(database, slot) })
}
