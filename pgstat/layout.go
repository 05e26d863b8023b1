package pgstat

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

var (
	errNoAccess = errors.New(clue.NoAccess)
	errRemote   = errors.New(clue.Remote)
)

// A layoutReader finds the server's process and its files, even while the server does not answer.
type layoutReader struct {
	address  connect.Address
	server   *source[serverFacts]
	onChange func()

	locator  files.Locator
	process  postmaster.Process // forgotten as soon as it ends, since its pid may be reused
	last     files.Layout
	searched time.Time
}

func (r *layoutReader) read(_ context.Context, meter *pace.Meter) (layout files.Layout, err error) {
	server := r.server.Fresh()
	switch facts := server.Value; {
	case facts.elsewhere():
		return files.Layout{Unreachable: errRemote}, nil
	case facts.whyNoProcess != nil:
		return files.Layout{Unreachable: errNoAccess}, nil
	}
	meter.OnThread(func() {
		if layout, err = r.locator.Locate(r.process); err != nil {
			r.process = postmaster.Process{}
			layout, err = r.locator.Locate(server.Value.process) // this is the first reading, or the server has restarted
		}
	})
	// Search at most every 3 s, and do not charge it to the CPU budget: after a
	// long outage, the debt would delay the readings of the server that is back.
	if err != nil && time.Since(r.searched) > 3*time.Second {
		r.searched = time.Now()
		found, _ := postmaster.Listening(r.address.Host, r.address.Port)
		layout, err = r.locator.Locate(found)
	}
	if err != nil {
		return files.Layout{}, errors.New(cmp.Or(server.Problem, "the server's process cannot be found on this host"))
	}
	if r.last.Process.PID != 0 && !layout.Same(r.last) {
		r.onChange()
	}
	r.process, r.last = layout.Process, layout
	return layout, nil
}

// A journalReader notices that pgtempest has changed the setup. It has a source
// of its own because the state directory, too, may be on a hung mount.
type journalReader struct {
	dir      state.Dir
	onChange func()
	last     *time.Time
}

func (r *journalReader) read(context.Context, *pace.Meter) (time.Time, error) {
	written := r.dir.JournalWritten()
	if r.last != nil && !written.Equal(*r.last) {
		r.onChange()
	}
	r.last = &written
	return written, nil
}
