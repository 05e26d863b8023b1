package ui

import (
	"cmp"
	"context"
	"errors"
	"runtime/debug"
	"time"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/output/report"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/watch/history"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views"
)

// This file has the commands that read history, for the live console and for replay alike.

// readPast takes a nil recording for an empty one.
func readPast(ctx context.Context, open func() *history.Recording, from, to time.Time, each func(pgstat.Snapshot), done func()) tea.Cmd {
	return func() tea.Msg {
		if recording := open(); recording != nil {
			for sample := range recording.Stream(from, to) {
				each(sample.Snapshot)
				if ctx.Err() != nil {
					break
				}
			}
			debug.FreeOSMemory()
		}
		return answer(nil, func(error) { done() })
	}
}

// A reportRequest is a report of a recording, which may be nil if extras has a live snapshot.
type reportRequest struct {
	recording *history.Recording
	journal   state.Dir
	from, to  time.Time
	only      string
	extras    report.Extras
}

func (r reportRequest) write(ctx context.Context, file string) (path string, err error) {
	path, err = report.Path(file)
	if err != nil {
		return "", err
	}
	defer debug.FreeOSMemory()
	period, _ := r.recording.Period(ctx, r.journal, r.recording.Since(r.from, r.to), r.to, r.only)
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	return path, period.Document(r.extras).Save(path)
}

func (f *feed) openHistory() *history.Recording {
	recording, _ := history.Open(f.history.Dir()) // without one, there is no past to show
	return recording
}

func (l *live) readPast(from, to time.Time, each func(pgstat.Snapshot), done func()) {
	l.queue(readPast(l.feed.ctx, l.feed.openHistory, from, to, each, done))
}

// proof shows what is stored, and not what this console has counted, so that a report says the same.
func (l *live) proof() *proof.Ledger {
	if f := l.feed; time.Since(f.proofAsked) > 2*time.Second {
		f.proofAsked = time.Now()
		l.queue(query(f, func(read proof.Ledger, _ error) { f.proof = &read }, func() (proof.Ledger, error) { return f.history.Proof(), nil }))
	}
	return l.feed.proof
}

func (l *live) report(file string, from, _ time.Time, done func(string, error)) {
	f, now, only := l.feed, l.latest, cmp.Or(l.latest.Only, l.opened)
	if now.TakenAt.IsZero() {
		done("", errors.New("the server has not been read yet: try again in a moment"))
		return
	}
	l.queue(query(f, done, func() (string, error) {
		extras := report.Extras{Now: &now, Ledger: f.history.Proof()}
		return reportRequest{f.openHistory(), state.Dir(f.target.StateDir), from, now.TakenAt, only, extras}.write(f.ctx, file)
	}))
}

func (p *player) readPast(from, to time.Time, each func(pgstat.Snapshot), done func()) {
	recording := p.recording
	p.queue(readPast(p.ctx, func() *history.Recording { return recording }, from, to, each, done))
}

func (p *player) report(file string, from, to time.Time, done func(string, error)) {
	request := reportRequest{p.recording, p.journal, from, to, p.opened, report.Extras{Ledger: p.ledger}}
	p.queue(func() tea.Msg {
		path, err := request.write(p.ctx, file)
		return answerMsg[string]{path, err, done}
	})
}

// timeline reads the whole recording, but only once.
func (p *player) timeline(done func([]views.Event)) {
	events := p.events
	p.queue(func() tea.Msg {
		return answerMsg[[]views.Event]{value: events(), pane: func(events []views.Event, _ error) { done(events) }}
	})
}

func eventsOf(ctx context.Context, recording *history.Recording, journal state.Dir) (events []views.Event) {
	first, last := recording.Span()
	period, _ := recording.Period(ctx, journal, first, last, "")
	for _, event := range period.Timeline() {
		events = append(events, views.Event{At: event.At, Text: event.Text})
	}
	return events
}
