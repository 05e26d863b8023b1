// Package views draws the console: snapshots and keys in, text out. It does no
// I/O and has no clock, so a live server and a recording look the same.
package views

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/bubbles/key"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// Options say what the terminal can show. The zero value gives Unicode with no colour.
type Options struct {
	Colors   int // 0, 16 or 256
	ASCII    bool
	Mouse    bool          // whether it is on at the start
	Interval time.Duration // between snapshots; zero means a second
	Actions  Actions
}

// A Frame is what the console shows at one moment.
type Frame struct {
	Snapshot pgstat.Snapshot
	Findings []diagnose.Finding
	// Events are the latest things that the watch service has done, oldest first.
	Events []string
	// Omitted counts the sessions that a recording left out.
	Omitted int
}

// A Console is all the panes, and which of them is in front.
type Console struct {
	theme  *draw.Theme
	scene  scene
	latest Frame // while paused, it is newer than the one on the screen

	panes   []pane // see tabs
	setup   *setupPane
	current int
	overlay pane
	drawn   draw.Block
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
	mouse    bool
	do       Actions

	notice   draw.Span // replaces the key hints until the next key
	changing *change   // the change that is being applied, if any
	open     func(pane)
}

// NewConsole returns a console that has nothing to show yet.
func NewConsole(options Options) *Console {
	if options.Actions.Apply == nil {
		options.Actions.Plan = nil // a plan could be reviewed, but never applied
	}
	c := &Console{theme: draw.NewTheme(options.Colors, options.ASCII)}
	c.scene = scene{
		interval: cmp.Or(options.Interval, time.Second),
		do:       options.Actions,
		mouse:    options.Mouse,
		open:     func(p pane) { c.overlay = p },
	}
	c.Reset()
	return c
}

// Reset forgets everything about the server, for a switch to another.
func (c *Console) Reset() {
	s := &c.scene
	s.Frame, s.trend, s.zoom, c.latest = Frame{}, trend{}, &zoom{}, Frame{}
	s.paused, s.coversCluster, s.opened, s.unchecked = s.do.Replay != nil, false, "", nil
	s.profiler = &profiler{}
	holders := &sessionList{scene: s, order: sizeColumn}
	c.setup = &setupPane{scene: s}
	c.panes = []pane{
		overview{s, holders}, sessionsPane{holders}, catalogPane{s}, &waitsPane{scene: s, blockers: blockerList{scene: s}}, &findingsPane{scene: s}, c.setup,
		&databasesPane{scene: s, openDatabase: c.openDatabase}, &profilePane{scene: s},
	}
	c.focus(c.current)
}

const databasesTab, profileTab = 6, 7

// tabs are the indexes of the panes on offer. A pane keeps its digit when another is left out.
func (c *Console) tabs() (offered []int) {
	for i := range c.panes {
		if (i != databasesTab || c.scene.coversCluster) && (i != profileTab || c.scene.do.Profile != nil) {
			offered = append(offered, i)
		}
	}
	return offered
}

// Show adds a frame to the charts, and puts it on the screen unless the console is paused.
func (c *Console) Show(frame Frame) {
	c.scene.coversCluster = c.scene.coversCluster || frame.Snapshot.AllDatabases
	c.Chart(frame.Snapshot)
	if c.scene.changing != nil {
		// A setup that this console is still applying looks unfinished, but needs no repair.
		frame.Findings = slices.DeleteFunc(slices.Clone(frame.Findings), func(f diagnose.Finding) bool { return f.ID == diagnose.SetupDrift })
	}
	if c.latest = frame; !c.scene.paused || c.scene.do.Replay != nil {
		c.scene.show(frame)
		c.scene.loadPast()
	}
	if setup, ok := c.front().(*setupPane); ok && setup.stage == nil {
		setup.enter()
	}
}

// Chart adds a snapshot to the charts alone. It may be older than those before it.
func (c *Console) Chart(snapshot pgstat.Snapshot) {
	r := readingOf(new(c.scene.narrow(snapshot)))
	if c.scene.trend.add(r); c.scene.zoom.level > 0 {
		c.scene.zoom.peaks.add(r)
	}
}

// Press handles a key, named as Bubble Tea names it: "q", "enter", "ctrl+u".
func (c *Console) Press(key string) { c.press(keyName(key)) }

func (c *Console) press(name keyName) {
	c.scene.notice = draw.Span{}
	if f := c.focusedField(); f != nil && f.press(name.String()) {
		return
	}
	for _, b := range c.bindings() {
		if key.Matches(name, b.Binding) {
			b.run(name.String())
			return
		}
	}
}

// Paste types text into the field that is being edited. Pasted text is never taken for keys.
func (c *Console) Paste(text string) {
	if f := c.focusedField(); f != nil {
		f.insert(strings.TrimSpace(text))
	}
}

func (c *Console) focusedField() *field {
	if p, ok := c.front().(form); ok {
		return p.field()
	}
	return nil
}

// Render draws the whole screen, in exactly this many columns and lines.
func (c *Console) Render(width, height int) string {
	screen := append(draw.Block{c.header(width), c.tabBar(width)}, c.banner(width)...)
	screen = append(screen, c.front().render(width, max(height-len(screen)-1, 0))...)
	screen = append(screen, c.footer(width))
	c.drawn = screen.Fit(width, height)
	return c.theme.Render(c.drawn)
}

func (c *Console) front() pane {
	if c.overlay != nil {
		return c.overlay
	}
	return c.panes[c.current]
}

func (c *Console) focus(tab int) {
	if c.current, c.overlay = tab, nil; !slices.Contains(c.tabs(), tab) {
		c.current = 0
	}
	if p, ok := c.front().(interface{ enter() }); ok {
		p.enter()
	}
}

// focusBy moves along the tabs, and wraps round.
func (c *Console) focusBy(step int) {
	tabs := c.tabs()
	c.focus(tabs[(slices.Index(tabs, c.current)+step+len(tabs))%len(tabs)])
}

func (s *scene) close() { s.open(nil) }

func (s *scene) say(ink draw.Ink, text string) { s.notice = ink.Text(text) }

// now is the moment on the screen.
func (s *scene) now() time.Time { return s.Snapshot.TakenAt }

func (s *scene) copy(text string) {
	s.do.Copy(text)
	s.say(draw.Good, "Copied, if the terminal allows it.")
}

// copyBinding binds a key that copies text, if there is a clipboard.
func (s *scene) copyBinding(name, does string, text func() string) binding {
	return bind(name, does, func() { s.copy(text()) }).onlyIf(s.do.Copy != nil)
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
