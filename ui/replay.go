package ui

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/tty"
	"github.com/pgtempest/pgtempest/internal/watch/history"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views"
)

// ReplayConfig says which history to show.
type ReplayConfig struct {
	// Dir is a state directory, or a copy of its history.
	Dir string
	// First is the recording to open on. Without one, it is the one that was written last.
	First history.Choice
	// At is the moment to open on, as people type it. Empty means the end.
	At      string
	ASCII   bool
	NoMouse bool
}

// Replay shows the console on recorded history. It needs no server.
func Replay(ctx context.Context, config ReplayConfig) error {
	recordings, err := history.List(config.Dir)
	if err != nil {
		return err
	}
	if len(recordings) == 0 {
		return fmt.Errorf("nothing is recorded in %s: run pgtempest watch or the console first", config.Dir)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	p := &player{ctx: ctx, journal: state.Dir(config.Dir)}
	options := displayOptions(config.ASCII, config.NoMouse)
	options.Actions = views.Actions{
		Quit: p.quit, Copy: p.copy, SetMouse: p.setMouse, ReadPast: p.readPast, Report: p.report,
		Proof:  func() *proof.Ledger { return &p.ledger },
		Switch: func(choice int) { _ = p.open(recordings[choice].Dir, "") }, // if it cannot be opened, the current one stays
		Open:   p.openDatabase,
		Replay: &views.Replay{Play: p.play, Step: p.step, Jump: p.jump, Finding: p.finding, Timeline: p.timeline},
	}
	for _, entry := range recordings {
		options.Actions.Choices = append(options.Actions.Choices, entry.String())
	}
	p.console = views.NewConsole(options)
	notice := ""
	if config.First.Doubt != "" {
		notice = fmt.Sprintf("This is the history of %s. Press d for another server", config.First)
	}
	err = p.open(cmp.Or(config.First.Dir, recordings[0].Dir), notice)
	if err == nil && config.At != "" {
		err = p.jump(config.At)
	}
	if err := cmp.Or(err, tty.Check()); err != nil {
		return err
	}

	ctx, release := catchSignals(ctx)
	defer release()
	return runOnTerminal(ctx, p, options.Mouse)
}

// A player is the model of the console on a recording.
type player struct {
	model
	ctx     context.Context
	journal state.Dir

	recording *history.Recording
	ledger    proof.Ledger
	events    func() []views.Event
	notice    string // says which server this is, if another may have been meant
	opened    string
	shown     pgstat.Snapshot
	at        time.Time
	playing   bool
	ticking   bool // a tickMsg is on its way
}

// A tickMsg moves a recording that is playing on by a second.
type tickMsg struct{}

// Init implements tea.Model.
func (*player) Init() tea.Cmd { return nil }

// Update implements tea.Model.
func (p *player) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	if _, ok := msg.(tickMsg); ok {
		p.ticking = false
		if p.playing {
			p.step(time.Second)
			p.play(true)
		}
	}
	return p, p.update(msg)
}

func (p *player) play(playing bool) {
	p.playing = playing
	if playing && !p.ticking {
		p.ticking = true
		p.queue(tea.Every(time.Second, func(time.Time) tea.Msg { return tickMsg{} }))
	}
}

func (p *player) open(dir, notice string) error {
	recording, err := history.Open(dir)
	if err != nil {
		return err
	}
	p.notice, p.opened, p.recording, p.at, p.playing = notice, "", recording, time.Time{}, false
	p.ledger, p.events = recording.Proof(), sync.OnceValue(func() []views.Event { return eventsOf(p.ctx, recording, p.journal) })
	p.console.Reset()
	_, last := recording.Span()
	p.show(recording.At(last))
	return nil
}

// openDatabase charts again, since the charts are now about another database.
func (p *player) openDatabase(name string) {
	at := p.at
	p.opened, p.at = name, time.Time{}
	p.show(p.recording.At(at))
}

// show moves to a sample, and adds to the charts the earlier samples that they lack.
func (p *player) show(sample history.Sample, ok bool) {
	if !ok {
		return
	}
	to := sample.Snapshot.TakenAt
	from, until, charted := to.Add(-chartedPast), to, p.at.Add(-chartedPast)
	if to.After(p.at) && p.at.After(from) {
		from = p.at
	} else if to.Before(p.at) && charted.Before(to) {
		until = charted
	}
	for past := range p.recording.Range(from, until) {
		p.console.Chart(past.Snapshot)
	}
	p.at, p.shown = to, sample.Snapshot
	findings := withNotice(p.notice, sample.Findings)
	p.console.Show(views.Frame{Snapshot: sample.Snapshot, Findings: findings, Omitted: sample.SessionsLeftOut})
}

func (p *player) step(by time.Duration) {
	first, _ := p.recording.Span()
	// The clock on the screen shows seconds, so count from the end of the second that it shows.
	now := p.at.Truncate(time.Second).Add(time.Second - 1)
	to := now.Add(by)
	if to.Before(first) {
		to = first
	}
	sample, ok := p.recording.At(to)
	if by > 0 && !sample.Snapshot.TakenAt.After(now) {
		sample, ok = p.recording.After(now)
	}
	p.show(sample, ok)
}

func (p *player) jump(when string) error {
	at, err := p.recording.ParseTime(when, time.Now())
	if err == nil {
		p.show(p.recording.At(at))
	}
	return err
}

func (p *player) finding(forward bool) bool {
	find := p.recording.PreviousFinding
	if forward {
		find = p.recording.NextFinding
	}
	at, found := find(p.at)
	if found {
		p.show(p.recording.At(at))
	}
	return found
}
