package ui

import (
	"context"
	"time"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views"
)

// live is the model of the console on a server.
type live struct {
	model
	// ctx is the caller's. A change goes on using it after the console has closed.
	ctx    context.Context
	config Config

	opened string // by the operator, or empty
	feed   *feed
	latest pgstat.Snapshot // of the feed
	change *runningChange  // nil if there is none
	// beforeExit waits for background work that has something to clean up.
	beforeExit []func()
}

func newLive(ctx context.Context, config Config) *live {
	options := displayOptions(config.ASCII, config.NoMouse)
	config.ASCII = options.ASCII
	l := &live{ctx: ctx, config: config}
	options.Interval = config.Interval
	options.Actions = views.Actions{
		Quit: l.quit, Copy: l.copy, SetMouse: l.setMouse, Refresh: l.refresh, SetInterval: l.setInterval,
		Switch: l.switchTo, Open: l.open, Statement: l.statement, TempTables: l.tempTables, Survey: l.survey, Profile: l.profile,
		ReadPast: l.readPast, Report: l.report, Proof: l.proof,
	}
	for _, choice := range config.Choices {
		options.Actions.Choices = append(options.Actions.Choices, choice.Label)
	}
	if !config.ReadOnly {
		options.Actions.Plan, options.Actions.Apply, options.Actions.Bench = l.plan, l.apply, l.benchmark
	}
	l.console = views.NewConsole(options)
	return l
}

// Init implements tea.Model.
func (l *live) Init() tea.Cmd { return l.feed.start() }

// Update implements tea.Model.
func (l *live) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case frameMsg:
		if msg.feed == l.feed {
			l.latest = msg.frame.Snapshot
			l.console.Show(msg.frame)
			l.queue(l.feed.nextFrame)
		}
	case pastMsg:
		if msg.feed == l.feed {
			for _, snapshot := range msg.snapshots {
				l.console.Chart(snapshot)
			}
			l.queue(l.feed.nextPast)
		}
	}
	return l, l.update(msg)
}

func (l *live) refresh() { l.feed.monitor.Refresh() }

func (l *live) setInterval(interval time.Duration) {
	l.config.Interval = interval
	l.feed.monitor.SetInterval(interval)
}

// watch replaces the feed with one on a choice.
func (l *live) watch(choice int) {
	f := openFeed(l.ctx, l.config, l.config.Choices[choice])
	if old := l.feed; old != nil {
		old.cancel()
		l.queue(f.start(), func() tea.Msg {
			old.close()
			return nil
		})
	}
	l.feed, l.latest, l.beforeExit = f, pgstat.Snapshot{}, append(l.beforeExit, f.close)
}

func (l *live) switchTo(choice int) {
	l.watch(choice)
	l.opened = ""
	l.console.Reset()
}

func (l *live) open(database string) {
	l.opened = database
	l.feed.monitor.Pin(database)
}

// end stops watching, and waits for a change that is under way.
func (l *live) end() error {
	l.feed.cancel()
	for _, wait := range l.beforeExit {
		wait()
	}
	if l.change == nil {
		return nil
	}
	return l.change.finishWithoutConsole()
}
