package views

import (
	"time"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// A Frame is what the console shows at one moment.
type Frame struct {
	Snapshot pgstat.Snapshot
	Findings []diagnose.Finding
	// Events are the latest things that the watch service has done, oldest first.
	Events []string
	// Omitted counts the sessions that a recording left out.
	Omitted int
}

// A pane fills the space between the banner and the key hints.
type pane interface {
	title() string
	bindings() []binding
	render(width, height int) draw.Block
}

// A scene is what the panes share.
type scene struct {
	Frame
	// coversCluster is set once a snapshot has covered every database. The operator may then have opened one.
	coversCluster bool
	opened        string
	allFindings   []diagnose.Finding                   // with those of the databases that are not open
	unchecked     map[string][]diagnose.UncheckedGroup // of this frame, by database, filled when asked for

	profiler *profiler
	trend    trend
	zoom     *zoom
	interval time.Duration
	paused   bool
	do       Actions

	notice   draw.Span // replaces the key hints until the next key
	changing *change   // the change that is being applied, if any
	open     func(pane)
}

// newScene returns a scene that has nothing to show yet. Open puts a pane in front of the others, or with nil takes it away.
func newScene(do Actions, interval time.Duration, open func(pane)) *scene {
	return &scene{do: do, interval: interval, open: open, paused: do.Replay != nil, zoom: &zoom{}, profiler: &profiler{}}
}

// chart adds a snapshot to the charts.
func (s *scene) chart(snapshot pgstat.Snapshot) {
	r := readingOf(new(s.narrow(snapshot)))
	s.trend.add(r)
	if s.zoom.level > 0 {
		s.zoom.peaks.add(r)
	}
}

// backBinding closes the pane that is in front of the others.
func (s *scene) backBinding() binding { return bind("esc", "back", s.close) }

// close takes away the pane that is in front of the others.
func (s *scene) close() { s.open(nil) }

// say shows a notice until the next key.
func (s *scene) say(ink draw.Ink, text string) { s.notice = ink.Text(text) }

// now is the moment on the screen.
func (s *scene) now() time.Time { return s.Snapshot.TakenAt }

// copy puts text on the clipboard.
func (s *scene) copy(text string) {
	s.do.Copy(text)
	s.say(draw.Good, "Copied, if the terminal allows it.")
}

// copyBinding binds a key that copies text.
func (s *scene) copyBinding(name, does string, text func() string) binding {
	return bind(name, does, func() { s.copy(text()) })
}

// changeBinding binds a key that changes the server. In a read-only console it is shown nowhere, and only says why.
func (s *scene) changeBinding(name, does string, run func()) binding {
	b := bind(name, does, run).hintIf(s.do.Plan != nil)
	b.notInHelp = s.do.Plan == nil
	return b
}

// mayChange reports whether a change can start now. If not, it tells the operator why.
func (s *scene) mayChange() bool {
	switch {
	case s.do.Replay != nil:
		s.say(draw.Warn, "This is a recording: start pgtempest without replay to change anything.")
	case s.do.Plan == nil:
		s.say(draw.Warn, "The console is read-only: start it without --read-only to change anything.")
	case s.changing != nil:
		s.say(draw.Warn, "Another change is under way: wait until it ends.")
	default:
		return true
	}
	return false
}

// A form is a pane that can take typed text. Its field is nil while none has the focus.
type form interface{ field() *field }
