package views

import (
	"slices"
	"strconv"
	"time"

	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
)

// bindings lists the front pane's keys before the global ones, which they override.
func (c *Console) bindings() []input.Binding {
	return slices.Concat(c.front().Bindings(), c.globalBindings())
}

func (c *Console) globalBindings() []input.Binding {
	s := c.scene
	keys := append(c.navigation(), s.BackToChangeBinding())
	if s.Do.Replay != nil {
		keys = append(keys, c.replayBindings()...)
	} else {
		keys = append(keys, c.liveBindings()...)
	}
	return append(keys, s.ZoomBinding().HintIf(c.overlay == nil), input.BindKeys("q", "quit", func(string) { s.Do.Quit() }, "q", "ctrl+c"))
}

func (c *Console) navigation() []input.Binding {
	s := c.scene
	var digits []string
	for _, tab := range c.tabs() {
		digits = append(digits, strconv.Itoa(tab+1))
	}
	return []input.Binding{
		input.BindKeys("1-"+digits[len(digits)-1], "go to a pane", func(digit string) { c.focus(int(digit[0] - '1')) }, digits...).InHelpOnly(),
		input.Bind("tab", "next pane", func() { c.focusBy(1) }).InHelpOnly(),
		input.Bind("shift+tab", "previous pane", func() { c.focusBy(-1) }).InHelpOnly(),
		input.Bind("?", "help", func() { s.Open(newHelp(s, c.front(), c.overlay, c.globalBindings())) }),
		input.Bind("esc", "all databases", func() { c.openDatabase("") }).OnlyIf(s.Opened != ""),
		c.switchBinding(), reportBinding(s), c.mouseBinding(),
	}
}

// switchBinding offers the other choices. With none, it leads to the Databases pane.
func (c *Console) switchBinding() input.Binding {
	s := c.scene
	if len(s.Do.Choices) < 2 {
		return input.Bind("d", "databases", func() { c.focusOn(c.databases) }).OnlyIf(s.CoversCluster).InHelpOnly()
	}
	p := &picker{s, list.Indexes(func() int { return len(s.Do.Choices) })}
	return input.Bind("d", p.offers(), func() { s.Open(p) }).OnlyIf(!s.IsChanging())
}

var intervals = []time.Duration{
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second,
	2 * time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute,
}

func (c *Console) liveBindings() []input.Binding {
	s := c.scene
	changeInterval := func(pressed string) {
		at, exact := slices.BinarySearch(intervals, s.Interval)
		if pressed == "-" {
			at--
		} else if exact {
			at++
		}
		s.Interval = intervals[max(0, min(at, len(intervals)-1))]
		s.Do.SetInterval(s.Interval)
	}
	return []input.Binding{
		input.Bind(" ", draw.If(s.Paused, "resume", "pause"), func() {
			s.Paused = !s.Paused
			s.Show(c.latest)
		}),
		input.BindKeys("+ -", "longer or shorter interval", changeInterval, "+", "=", "-").InHelpOnly(),
		input.Bind("r", "read all figures now", func() {
			s.Do.Refresh()
			s.Say(draw.Faint, "Reading everything again.")
		}).InHelpOnly(),
	}
}

func (c *Console) replayBindings() []input.Binding {
	s, replay := c.scene, c.scene.Do.Replay
	step := func(label, does, back, forward string, by time.Duration) input.Binding {
		return input.BindKeys(label, does, func(pressed string) { replay.Step(draw.If(pressed == back, -by, by)) }, back, forward)
	}
	return []input.Binding{
		input.Bind(" ", draw.If(s.Paused, "play", "pause"), func() {
			s.Paused = !s.Paused
			replay.Play(!s.Paused)
		}),
		step("←→", "step", "left", "right", time.Second),
		step("< >", "a minute back or on", "<", ">", time.Minute).InHelpOnly(),
		step("[ ]", "an hour back or on", "[", "]", time.Hour).InHelpOnly(),
		input.BindKeys("n N", "finding", func(pressed string) {
			if !replay.Finding(pressed == "n") {
				s.Say(draw.Faint, "There is no further finding in that direction.")
			}
		}, "n", "N"),
		input.Bind("e", "events", func() { openEvents(s) }),
		input.Bind("t", "time", func() {
			ask(s, "Go to a time", "Such as 03:10, 2h ago or 2026-03-02T03:10:00Z.", replay.Jump)
		}),
	}
}
