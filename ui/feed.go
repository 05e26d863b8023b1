package ui

import (
	"context"
	"slices"
	"sync"
	"time"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/watch/history"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/views"
)

// chartedPast is how much history the charts start with.
const chartedPast = 8 * time.Minute

// A feed watches one database, or all of a server. It turns the snapshots into frames, and records them.
type feed struct {
	ctx    context.Context
	cancel func()
	// close cancels the feed, and waits for its connections to end and its history to be written.
	close func()

	monitor *monitor.Monitor
	target  provision.Target
	notice  string
	began   time.Time
	history history.Place
	past    chan []pgstat.Snapshot

	// Only the model uses these.
	proof      *proof.Ledger
	proofAsked time.Time

	mu       sync.Mutex // held by nextFrame, which uses the rest
	recorder *history.Recorder
	events   watchEvents
	findings diagnose.Steady
}

// A frameMsg brings the next snapshot of a feed, with its findings.
type frameMsg struct {
	feed  *feed
	frame views.Frame
}

// A pastMsg brings recorded snapshots for the charts.
type pastMsg struct {
	feed      *feed
	snapshots []pgstat.Snapshot
}

func openFeed(ctx context.Context, config Config, choice Choice) *feed {
	ctx, cancel := context.WithCancel(ctx)
	f := &feed{
		ctx: ctx, cancel: cancel, notice: config.Notice, began: time.Now(),
		monitor: monitor.Watch(ctx, monitor.Config{
			Server: choice.Server, Only: choice.Only, Interval: config.Interval, Fstab: config.Fstab, StateDir: config.StateDir,
		}),
		target: provision.Target{
			Server: choice.Server, Fstab: config.Fstab, StateDir: config.StateDir,
		},
		history: history.PlaceOf(ctx, config.StateDir, choice.Server, choice.Only),
		past:    make(chan []pgstat.Snapshot),
	}
	f.events = watchEvents{dir: state.Dir(config.StateDir), server: f.history}
	f.recorder = f.history.Record(history.Options{StandIn: true, KeepShapes: true, Interval: config.Interval})
	f.close = sync.OnceFunc(func() {
		cancel()
		f.mu.Lock()
		defer f.mu.Unlock()
		f.recorder.Close()
		f.monitor.Close()
	})
	return f
}

func (f *feed) start() tea.Cmd {
	return tea.Batch(f.nextFrame, f.nextPast,
		// The first frame matters more than the charts.
		f.chartPast(150*time.Millisecond, chartedPast),
		// The watch service writes its history late, so its last seconds are read again.
		f.chartPast(history.Lag+time.Second, history.Lag))
}

// nextFrame is the command that waits for a snapshot. The model asks for one
// at a time, so frames never pile up behind a stalled terminal.
func (f *feed) nextFrame() tea.Msg {
	snapshot, ok := <-f.monitor.Snapshots()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !ok || f.ctx.Err() != nil {
		return nil
	}
	starting := snapshot.TakenAt.Sub(f.began) < time.Second // the first snapshots are mostly empty
	findings := f.findings.Findings(snapshot)
	if !starting {
		f.recorder.Add(history.Sample{Snapshot: snapshot, Findings: findings})
	}
	frame := views.Frame{Snapshot: snapshot, Findings: withNotice(f.notice, findings), Events: f.events.latest()}
	return frameMsg{f, frame}
}

// nextPast is the command that waits for a batch from chartPast.
func (f *feed) nextPast() tea.Msg {
	select {
	case snapshots := <-f.past:
		return pastMsg{f, snapshots}
	case <-f.ctx.Done():
		return nil
	}
}

// chartPast waits, and then reads the history of a span that ended when the feed began.
func (f *feed) chartPast(delay, span time.Duration) tea.Cmd {
	const batchSize = 60 // all at once would take too much memory, and each batch draws a frame
	return tea.Tick(delay, func(time.Time) tea.Msg {
		recording := f.openHistory()
		if recording == nil {
			return nil // the charts start empty
		}
		var batch []pgstat.Snapshot
		send := func() {
			select {
			case f.past <- batch:
			case <-f.ctx.Done():
			}
			batch = nil
		}
		for sample := range recording.Range(f.began.Add(-span), f.began) {
			batch = append(batch, sample.Snapshot)
			if len(batch) == batchSize {
				send()
			}
		}
		send()
		return nil
	})
}

// watchEvents follows what the watch service has done.
type watchEvents struct {
	dir     state.Dir
	written time.Time
	server  history.Place // the journal has all servers of the host
	events  []state.Event
}

func (w *watchEvents) latest() []state.Event {
	if written := w.dir.JournalWritten(); !written.Equal(w.written) {
		const searched = 200
		events, _ := w.dir.Tail(searched) // a journal that cannot be read has nothing to show
		w.written, w.events = written, slices.DeleteFunc(events, func(e state.Event) bool {
			return e.Command != "watch" || e.Outcome == state.Begun || !w.server.Concerns(e)
		})
	}
	return w.events
}

func withNotice(notice string, findings []diagnose.Finding) []diagnose.Finding {
	if notice == "" {
		return findings
	}
	return append([]diagnose.Finding{{ID: "notice", Summary: notice}}, findings...)
}
