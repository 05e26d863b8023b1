package views

import (
	"slices"
	"strconv"
	"time"

	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// bindings lists the front pane's keys before the global ones, which they override.
func (c *Console) bindings() []binding {
	return slices.Concat(c.front().bindings(), c.globalBindings())
}

func (c *Console) globalBindings() []binding {
	s := c.scene
	keys := append(c.navigation(), s.backToChangeBinding())
	if s.do.Replay != nil {
		keys = append(keys, c.replayBindings()...)
	} else {
		keys = append(keys, c.liveBindings()...)
	}
	return append(keys, s.zoomBinding().hintIf(c.overlay == nil), bindKeys("q", "quit", func(string) { s.do.Quit() }, "q", "ctrl+c"))
}

func (c *Console) navigation() []binding {
	s := c.scene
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
		c.switchBinding(), reportBinding(s), c.mouseBinding(),
	}
}

// switchBinding offers the other choices. With none, it leads to the Databases pane.
func (c *Console) switchBinding() binding {
	s := c.scene
	if len(s.do.Choices) < 2 {
		return bind("d", "databases", func() { c.focusOn(c.databases) }).onlyIf(s.coversCluster).inHelpOnly()
	}
	p := &picker{s, indexes(func() int { return len(s.do.Choices) })}
	return bind("d", p.offers(), func() { s.open(p) }).onlyIf(!s.isChanging())
}

var intervals = []time.Duration{
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second,
	2 * time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute,
}

func (c *Console) liveBindings() []binding {
	s := c.scene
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
		bind(" ", either(s.paused, "resume", "pause"), func() {
			s.paused = !s.paused
			s.show(c.latest)
		}),
		bindKeys("+ -", "longer or shorter interval", changeInterval, "+", "=", "-").inHelpOnly(),
		bind("r", "read the costly figures now", func() {
			s.do.Refresh()
			s.say(draw.Faint, "Reading everything again.")
		}).inHelpOnly(),
	}
}

func (c *Console) replayBindings() []binding {
	s, replay := c.scene, c.scene.do.Replay
	step := func(label, does, back, forward string, by time.Duration) binding {
		return bindKeys(label, does, func(pressed string) { replay.Step(either(pressed == back, -by, by)) }, back, forward)
	}
	return []binding{
		bind(" ", either(s.paused, "play", "pause"), func() {
			s.paused = !s.paused
			replay.Play(!s.paused)
		}),
		step("←→", "step", "left", "right", time.Second),
		step("< >", "a minute back or on", "<", ">", time.Minute).inHelpOnly(),
		step("[ ]", "an hour back or on", "[", "]", time.Hour).inHelpOnly(),
		bindKeys("n N", "finding", func(pressed string) {
			if !replay.Finding(pressed == "n") {
				s.say(draw.Faint, "No finding begins further that way.")
			}
		}, "n", "N"),
		bind("e", "events", func() { openEvents(s) }),
		bind("t", "time", func() {
			ask(s, "Go to a time", "Such as 03:10, 2h ago or 2026-03-02T03:10:00Z.", replay.Jump)
		}),
	}
}
