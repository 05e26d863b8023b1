package collect

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// Layout is the server's process and where its files are. It is found even while the server does not answer.
var Layout = register(schedule.Slow, (*layoutReader).read)

type layoutReader struct {
	locator  files.Locator
	process  postmaster.Process // forgotten as soon as it ends, since its pid may be reused
	last     files.Layout
	searched time.Time
}

func (l *layoutReader) read(_ context.Context, r Run) (layout files.Layout, err error) {
	server := Server.Fresh(r)
	switch facts := server.Value; {
	case facts.Elsewhere():
		return files.Layout{Unreachable: pgstat.ErrRemote}, nil
	case facts.whyNoProcess != nil:
		return files.Layout{Unreachable: pgstat.ErrNoAccess}, nil
	}
	r.OnThread(func() {
		if layout, err = l.locator.Locate(l.process); err != nil {
			l.process = postmaster.Process{}
			layout, err = l.locator.Locate(server.Value.process) // this is the first reading, or the server has restarted
		}
	})
	// The search is not charged: after a long outage, the debt would delay the readings of the server that is back.
	if err != nil && time.Since(l.searched) > 3*time.Second {
		l.searched = time.Now()
		found, _ := postmaster.Listening(r.Address.Host, r.Address.Port) // Locate fails for none
		layout, err = l.locator.Locate(found)
	}
	if err != nil {
		return files.Layout{}, cmp.Or(server.Missing.Err(), errors.New("the server's process cannot be found on this host"))
	}
	if l.last.Process.PID != 0 && !layout.Same(l.last) {
		r.Wake() // the rare readings depend on the tablespaces and mounts
	}
	l.process, l.last = layout.Process, layout
	return layout, nil
}

// reachableLayout is for a reader that needs the files themselves.
func reachableLayout(ctx context.Context, r Run) (files.Layout, error) {
	layout, err := Layout.Require(ctx, r)
	return layout, cmp.Or(err, layout.Unreachable)
}
