// Package views draws the console: snapshots and keys in, text out. It does no
// I/O and has no clock, so a live server and a recording look the same.
package views

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/scene"
	"github.com/pgtempest/pgtempest/views/internal/wizard"
)

// Options say what the terminal can show. The zero value gives Unicode with no colour.
type Options struct {
	Colors   int // 0, 16 or 256
	ASCII    bool
	Mouse    bool          // whether it is on at the start
	Interval time.Duration // between snapshots; zero means a second
	Actions  Actions
}

// A Console is all the panes, and which of them is in front.
type Console struct {
	theme  *draw.Theme
	scene  *scene.Scene
	latest Frame // while paused, it is newer than the one on the screen
	mouse  bool

	panes     []scene.Pane // see tabs
	setup     *wizard.Wizard
	databases *databasesPane
	current   int
	overlay   scene.Pane
	drawn     draw.Block
}

// NewConsole returns a console that has nothing to show yet.
func NewConsole(options Options) *Console {
	c := &Console{theme: draw.NewTheme(options.Colors, options.ASCII), mouse: options.Mouse}
	c.start(options.Actions, cmp.Or(options.Interval, time.Second))
	return c
}

// Reset forgets everything about the server, for a switch to another.
func (c *Console) Reset() { c.start(c.scene.Do, c.scene.Interval) }

func (c *Console) start(do Actions, interval time.Duration) {
	s := scene.New(do, interval, func(p scene.Pane) { c.overlay = p })
	c.scene, c.latest, c.setup, c.databases = s, Frame{}, wizard.New(s), newDatabasesPane(s, c.openDatabase)
	holders := newSessionList(s)
	c.panes = []scene.Pane{
		overview{s, holders},
		sessionsPane{holders},
		catalogPane{s},
		&waitsPane{Scene: s, blockers: newBlockerList(s)},
		newFindingsPane(s),
		c.setup,
		c.databases,
		&profilePane{Scene: s},
	}
	c.focus(c.current)
}

// tabs are the indexes of the panes on offer. A pane keeps its digit when another is left out.
func (c *Console) tabs() (tabs []int) {
	for i, p := range c.panes {
		optional, isOptional := p.(interface{ offered() bool })
		if !isOptional || optional.offered() {
			tabs = append(tabs, i)
		}
	}
	return tabs
}

// Show adds a frame to the charts, and puts it on the screen unless the console is paused.
func (c *Console) Show(frame Frame) {
	c.scene.CoversCluster = c.scene.CoversCluster || frame.Snapshot.Only == ""
	c.Chart(frame.Snapshot)
	if c.scene.IsChanging() {
		// A setup that this console is still applying looks unfinished, but needs no repair.
		frame.Findings = slices.DeleteFunc(slices.Clone(frame.Findings), func(f diagnose.Finding) bool { return f.ID == diagnose.SetupDrift })
	}
	c.latest = frame
	if !c.scene.Paused || c.scene.Do.Replay != nil {
		c.scene.Show(frame)
	}
	if c.front() == scene.Pane(c.setup) && c.setup.Waits() {
		c.setup.Enter()
	}
}

// Chart adds a snapshot to the charts alone. It may be older than those before it.
func (c *Console) Chart(snapshot pgstat.Snapshot) { c.scene.Chart(snapshot) }

// Press handles a key, named as Bubble Tea names it: "q", "enter", "ctrl+u".
func (c *Console) Press(key string) {
	c.scene.Notice = draw.Span{}
	f := c.focusedField()
	if f != nil && f.Press(key) {
		return
	}
	for _, b := range c.bindings() {
		if b.Enabled() && slices.Contains(b.Keys(), key) {
			b.Run(key)
			return
		}
	}
}

// Paste types text into the field that is being edited. Pasted text is never taken for keys.
func (c *Console) Paste(text string) {
	if f := c.focusedField(); f != nil {
		f.Insert(strings.TrimSpace(text))
	}
}

func (c *Console) focusedField() *input.Field {
	if p, ok := c.front().(scene.Form); ok {
		return p.Field()
	}
	return nil
}

// Render draws the whole screen, in exactly this many columns and lines.
func (c *Console) Render(width, height int) string {
	screen := append(draw.Block{c.header(width), c.tabBar(width)}, c.banner(width)...)
	screen = append(screen, c.front().Render(width, max(height-len(screen)-1, 0))...)
	screen = append(screen, c.footer(width))
	c.drawn = screen.Fit(width, height)
	return c.theme.Render(c.drawn)
}

func (c *Console) front() scene.Pane {
	if c.overlay != nil {
		return c.overlay
	}
	return c.panes[c.current]
}

func (c *Console) focus(tab int) {
	c.current, c.overlay = tab, nil
	if !slices.Contains(c.tabs(), tab) {
		c.current = 0
	}
	if p, ok := c.front().(interface{ Enter() }); ok {
		p.Enter()
	}
}

func (c *Console) focusOn(p scene.Pane) { c.focus(slices.Index(c.panes, p)) }

// focusBy moves along the tabs, and wraps round.
func (c *Console) focusBy(step int) {
	tabs := c.tabs()
	c.focus(tabs[(slices.Index(tabs, c.current)+step+len(tabs))%len(tabs)])
}

// openDatabase shows one database, or all of them if the name is empty.
func (c *Console) openDatabase(name string) {
	if c.scene.IsChanging() {
		c.scene.Say(draw.Warn, "A change is under way: wait until it ends.")
		return
	}
	if name != c.scene.Opened {
		c.setup.LeaveDatabase()
		c.scene.OpenDatabase(name, c.latest)
	}
	c.focusOn(draw.If[scene.Pane](name == "", c.databases, c.panes[0]))
}
