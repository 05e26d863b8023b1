// Package scene has what the panes share: the frame on the screen, its charts, and the review of a change.
package scene

import (
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
)

// A Frame is what the console shows at one moment.
type Frame struct {
	Snapshot pgstat.Snapshot
	Findings []diagnose.Finding
	// Events are the latest things that the watch service has done, oldest first.
	Events []state.Event
	// Omitted counts the sessions that a recording left out.
	Omitted int
}

// A Pane fills the space between the banner and the key hints.
type Pane interface {
	Title() string
	Bindings() []input.Binding
	Render(width, height int) draw.Block
}

// A Scene is what the panes share.
type Scene struct {
	Frame
	// CoversCluster is set once a snapshot has covered every database. The operator may then have opened one.
	CoversCluster bool
	Opened        string
	AllFindings   []diagnose.Finding                   // with those of the databases that are not open
	unchecked     map[string][]diagnose.UncheckedGroup // of this frame, by database, filled when asked for

	Profiler *Profiler
	trend    trend
	zoom     *zoom
	Interval time.Duration
	Paused   bool
	Do       Actions

	Notice   draw.Span // replaces the key hints until the next key
	changing *Change   // the change that is being applied, if any
	Open     func(Pane)
}

// New returns a scene that has nothing to show yet. Open puts a pane in front of the others, or with nil takes it away.
func New(do Actions, interval time.Duration, open func(Pane)) *Scene {
	return &Scene{Do: do, Interval: interval, Open: open, Paused: do.Replay != nil, zoom: &zoom{}, Profiler: &Profiler{}}
}

// Chart adds a snapshot to the charts.
func (s *Scene) Chart(snapshot pgstat.Snapshot) {
	r := readingOf(focusedOn(snapshot, s.Opened))
	s.trend.add(r)
	if s.zoom.level > 0 {
		s.zoom.peaks.add(r)
	}
}

// BackBinding closes the pane that is in front of the others.
func (s *Scene) BackBinding() input.Binding { return input.Bind("esc", "back", s.Close) }

// Close takes away the pane that is in front of the others.
func (s *Scene) Close() { s.Open(nil) }

// Say shows a notice until the next key.
func (s *Scene) Say(ink draw.Ink, text string) { s.Notice = ink.Text(text) }

// Now is the moment on the screen.
func (s *Scene) Now() time.Time { return s.Snapshot.TakenAt }

// Copy puts text on the clipboard.
func (s *Scene) Copy(text string) {
	s.Do.Copy(text)
	s.Say(draw.Good, "Copied, if the terminal allows it.")
}

// CopyBinding binds a key that copies text.
func (s *Scene) CopyBinding(name, does string, text func() string) input.Binding {
	return input.Bind(name, does, func() { s.Copy(text()) })
}

// ChangeBinding binds a key that changes the server. In a read-only console it is shown nowhere, and only says why.
func (s *Scene) ChangeBinding(name, does string, run func()) input.Binding {
	b := input.Bind(name, does, run).HintIf(s.Do.Plan != nil)
	b.NotInHelp = s.Do.Plan == nil
	return b
}

// MayChange reports whether a change can start now. If not, it tells the operator why.
func (s *Scene) MayChange() bool {
	switch {
	case s.Do.Replay != nil:
		s.Say(draw.Warn, "This is a recording: start pgtempest without replay to change anything.")
	case s.Do.Plan == nil:
		s.Say(draw.Warn, "The console is read-only: start it without --read-only to change anything.")
	case s.changing != nil:
		s.Say(draw.Warn, "Another change is under way: wait until it ends.")
	default:
		return true
	}
	return false
}

// A Form is a pane that can take typed text. Its field is nil while none has the focus.
type Form interface{ Field() *input.Field }
