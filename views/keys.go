package views

import (
	"slices"
	"strconv"
	"time"

	"github.com/charmbracelet/bubbles/key"

	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// A binding is some keys and what they do. The hints in the footer and the help are both drawn from the bindings.
type binding struct {
	key.Binding
	noHint    bool // it is shown only in the help
	notInHelp bool
	run       func(pressed string)
}

// A keyName is a key as Bubble Tea names it, in the form that [key.Matches] takes.
type keyName string

func (k keyName) String() string { return string(k) }

func bindKeys(label, does string, run func(pressed string), keys ...string) binding {
	return binding{Binding: key.NewBinding(key.WithKeys(keys...), key.WithHelp(label, does)), run: run}
}

func bind(name, does string, run func()) binding {
	label := name
	if name == " " {
		label = "space"
	}
	return bindKeys(label, does, func(string) { run() }, name)
}

// onlyIf disables a binding unless ok. A disabled binding does nothing, and is shown nowhere.
func (b binding) onlyIf(ok bool) binding {
	b.SetEnabled(ok && b.Enabled())
	return b
}

// hintIf keeps a binding out of the footer unless ok.
func (b binding) hintIf(ok bool) binding {
	b.noHint = b.noHint || !ok
	return b
}

func (b binding) inHelpOnly() binding { return b.hintIf(false) }

// moves binds the keys that step through a list whose page has this many rows.
func moves(does string, page int, move func(by int)) binding {
	return bindKeys("↑↓", does, func(pressed string) {
		const far = 1 << 30
		page := max(page-1, 1)
		move(map[string]int{
			"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -page, "pgdown": page, "home": -far, "g": -far, "end": far, "G": far,
		}[pressed])
	}, "up", "k", "down", "j", "pgup", "pgdown", "home", "g", "end", "G")
}

// bindings lists the front pane's keys before the global ones, which they override.
func (c *Console) bindings() []binding {
	return slices.Concat(c.front().bindings(), c.globalBindings())
}

func (c *Console) globalBindings() []binding {
	s := &c.scene
	keys := c.navigation()
	if s.changing != nil && s.changing.show != nil {
		keys = append(keys, bind("x", "back to the change", s.changing.show))
	}
	if s.do.Replay != nil {
		keys = append(keys, c.replayBindings()...)
	} else {
		keys = append(keys, c.liveBindings()...)
	}
	return append(keys, s.zoomBinding().hintIf(c.overlay == nil), bindKeys("q", "quit", func(string) { s.do.Quit() }, "q", "ctrl+c").onlyIf(s.do.Quit != nil))
}

func (c *Console) navigation() []binding {
	s := &c.scene
	var digits []string
	for _, tab := range c.tabs() {
		digits = append(digits, strconv.Itoa(tab+1))
	}
	return []binding{
		bindKeys("1-"+digits[len(digits)-1], "go to a pane", func(digit string) { c.focus(int(digit[0] - '1')) }, digits...).inHelpOnly(),
		bind("tab", "next pane", func() { c.focusBy(1) }).inHelpOnly(),
		bind("shift+tab", "previous pane", func() { c.focusBy(-1) }).inHelpOnly(),
		bind("?", "help", func() { s.open(newHelp(s, c.front(), c.overlay, c.globalBindings())) }),
		bind("esc", "all databases", func() { c.openDatabase("") }).onlyIf(s.opened != ""),
		c.switchBinding(), s.reportBinding(), s.mouseBinding(),
	}
}

// switchBinding offers the other choices. With none, it leads to the Databases pane.
func (c *Console) switchBinding() binding {
	s := &c.scene
	if s.do.Switch == nil || len(s.do.Choices) < 2 {
		return bind("d", "databases", func() { c.focus(databasesTab) }).onlyIf(s.coversCluster).inHelpOnly()
	}
	p := &picker{scene: s}
	return bind("d", p.offers(), func() { s.open(p) }).onlyIf(s.changing == nil)
}

var intervals = []time.Duration{
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second,
	2 * time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute,
}

func (c *Console) liveBindings() []binding {
	s := &c.scene
	pause := "pause"
	if s.paused {
		pause = "resume"
	}
	changeInterval := func(pressed string) {
		at, exact := slices.BinarySearch(intervals, s.interval)
		if pressed == "-" {
			at--
		} else if exact {
			at++
		}
		s.interval = intervals[max(0, min(at, len(intervals)-1))]
		s.do.SetInterval(s.interval)
	}
	return []binding{
		bind(" ", pause, func() {
			s.paused = !s.paused
			s.show(c.latest)
		}),
		bindKeys("+ -", "longer or shorter interval", changeInterval, "+", "=", "-").inHelpOnly().onlyIf(s.do.SetInterval != nil),
		bind("r", "read the costly figures now", func() {
			s.do.Refresh()
			s.say(draw.Faint, "Reading everything again.")
		}).inHelpOnly().onlyIf(s.do.Refresh != nil),
	}
}

func (c *Console) replayBindings() []binding {
	s, replay := &c.scene, c.scene.do.Replay
	step := func(label, does, back, forward string, by time.Duration) binding {
		return bindKeys(label, does, func(pressed string) {
			replay.Step(map[string]time.Duration{back: -by, forward: by}[pressed])
		}, back, forward).onlyIf(replay.Step != nil)
	}
	play := "pause"
	if s.paused {
		play = "play"
	}
	return []binding{
		bind(" ", play, func() {
			s.paused = !s.paused
			replay.Play(!s.paused)
		}).onlyIf(replay.Play != nil),
		step("←→", "step", "left", "right", time.Second),
		step("< >", "a minute back or on", "<", ">", time.Minute).inHelpOnly(),
		step("[ ]", "an hour back or on", "[", "]", time.Hour).inHelpOnly(),
		bindKeys("n N", "finding", func(pressed string) {
			if !replay.Finding(pressed == "n") {
				s.say(draw.Faint, "No finding begins further that way.")
			}
		}, "n", "N").onlyIf(replay.Finding != nil),
		bind("e", "events", s.openEvents).onlyIf(replay.Timeline != nil && replay.Jump != nil),
		bind("t", "time", func() {
			s.ask("Go to a time", "Such as 03:10, 2h ago or 2026-03-02T03:10:00Z.", replay.Jump)
		}).onlyIf(replay.Jump != nil),
	}
}
