// Package history records snapshots, and reads them back on any machine.
//
// A recording is a directory of segments, with a file that names its [subject].
// Each segment covers five minutes at most, is
// named after its first moment and can be read alone, so finding a moment means
// listing the directory and decoding one small file. If a finding began during a
// segment, a file beside the segment lists the moments at which one did.
//
// A recording holds each statement's kind, and no text of it unless [Options.KeepShapes]
// is set. It grows by less than 50 MB a day whatever the server does: see [budget].
package history

import (
	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Sample is one recorded moment. Read back, its times are rounded to the
// second, its fractions to three figures, and long lists are cut short. The age
// of a section tells when it was last recorded.
type Sample struct {
	Snapshot pgstat.Snapshot
	Findings []diagnose.Finding
	// SessionsLeftOut is how many more sessions there were than were recorded.
	SessionsLeftOut int
}
