package views

import (
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// A binding is a key and what it does. The hints and the help are drawn from the same values.
type binding struct {
	keys  []string
	label string // the keys as the help shows them
	does  string
	quiet bool // only in the help, not in the hints
	run   func(key string)
}

func bind(key, does string, run func()) binding {
	label := key
	if key == " " {
		label = "space"
	}
	return binding{keys: []string{key}, label: label, does: does, run: func(string) { run() }}
}

func (b binding) inHelpOnly() binding {
	b.quiet = true
	return b
}

// moves binds the keys that step through a list whose page has this many rows.
func moves(does string, page int, move func(by int)) binding {
	const far = 1 << 30
	page = max(page-1, 1)
	steps := map[string]int{
		"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -page, "pgdown": page, "home": -far, "g": -far, "end": far, "G": far,
	}
	b := binding{label: "↑↓", does: does, run: func(key string) { move(steps[key]) }}
	for key := range steps {
		b.keys = append(b.keys, key)
	}
	return b
}

// bindings lists the front pane's keys before the console's own, which they override.
func (c *Console) bindings() []binding { return slices.Concat(c.front().bindings(), c.ownBindings()) }

func (c *Console) ownBindings() []binding {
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
	if s.do.Quit != nil {
		keys = append(keys, binding{keys: []string{"q", "ctrl+c"}, label: "q", does: "quit", run: func(string) { s.do.Quit() }})
	}
	return keys
}

func (c *Console) navigation() []binding {
	s := &c.scene
	keys := []binding{
		{keys: []string{"1", "2", "3", "4", "5", "6"}, label: "1-6", does: "go to a pane", quiet: true,
			run: func(key string) { c.focus(int(key[0] - '1')) }},
		bind("tab", "next pane", func() { c.focus(c.current + 1) }).inHelpOnly(),
		bind("shift+tab", "previous pane", func() { c.focus(c.current - 1) }).inHelpOnly(),
		bind("?", "help", func() { s.open(newHelp(s, c.tabs[c.current], c.ownBindings())) }),
	}
	if len(s.do.Choices) > 1 && s.changing == nil {
		keys = append(keys, bind("d", "database", func() { s.open(&picker{scene: s}) }))
	}
	return keys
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
	keys := []binding{bind(" ", pause, func() { s.paused, s.Frame = !s.paused, c.next })}
	if s.do.SetInterval == nil {
		return keys
	}
	changeInterval := func(key string) {
		at, exact := slices.BinarySearch(intervals, s.interval)
		if key == "-" {
			at--
		} else if exact {
			at++
		}
		s.interval = intervals[max(0, min(at, len(intervals)-1))]
		s.do.SetInterval(s.interval)
	}
	return append(keys,
		binding{keys: []string{"+", "=", "-"}, label: "+ -", does: "longer or shorter interval", quiet: true, run: changeInterval},
		bind("r", "read the costly figures now", func() {
			s.do.Refresh()
			s.say(draw.Faint, "Reading everything again.")
		}).inHelpOnly())
}

func (c *Console) replayBindings() []binding {
	s, replay := &c.scene, c.scene.do.Replay
	steps := map[string]time.Duration{
		"left": -time.Second, "right": time.Second, "<": -time.Minute, ">": time.Minute, "[": -time.Hour, "]": time.Hour,
	}
	step := func(key string) { replay.Step(steps[key]) }
	play := "pause"
	if s.paused {
		play = "play"
	}
	return []binding{
		bind(" ", play, func() {
			s.paused = !s.paused
			replay.Play(!s.paused)
		}),
		{keys: []string{"left", "right"}, label: "←→", does: "step", run: step},
		{keys: []string{"<", ">"}, label: "< >", does: "a minute back or on", quiet: true, run: step},
		{keys: []string{"[", "]"}, label: "[ ]", does: "an hour back or on", quiet: true, run: step},
		{keys: []string{"n", "N"}, label: "n N", does: "finding", run: func(key string) {
			if !replay.Finding(key == "n") {
				s.say(draw.Faint, "No finding begins further that way.")
			}
		}},
		bind("t", "time", func() {
			s.open(&prompt{scene: s, heading: "Go to a time", question: "Such as 03:10, 2h ago or 2026-03-02T03:10:00Z.", submit: replay.Jump})
		}),
	}
}
