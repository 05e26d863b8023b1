package views

import (
	"time"

	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// An eventList shows the findings and the changes of a recording, to go to one of them.
type eventList struct {
	*scene
	events []Event
	read   bool
	chosen int
	list   scroller
}

func (s *scene) openEvents() {
	l := &eventList{scene: s}
	s.open(l)
	s.do.Replay.Timeline(func(events []Event) {
		l.events, l.read = events, true
		for l.chosen+1 < len(events) && !events[l.chosen+1].At.After(s.now()) {
			l.chosen++
		}
	})
}

func (*eventList) title() string { return "Findings and changes" }

func (l *eventList) bindings() []binding {
	return []binding{
		moves("choose", l.list.page, func(by int) { l.chosen = within(l.chosen+by, len(l.events)) }),
		bind("enter", "go there", func() {
			if err := l.do.Replay.Jump(l.events[l.chosen].At.Format(time.RFC3339Nano)); err != nil {
				l.say(draw.Warn, err.Error())
			}
			l.close()
		}).onlyIf(len(l.events) > 0),
		back(l.scene),
	}
}

func (l *eventList) render(width, height int) draw.Block {
	innerWidth, innerHeight := draw.Inside(width, height)
	if len(l.events) == 0 {
		return draw.Box(l.title(), nil, draw.Faint.Wrap(either(l.read, "This recording has no finding and no change.", "Reading the recording…"), innerWidth), width, height)
	}
	const wholeText = 3 // lines beneath the list, for the chosen event
	var rows draw.Block
	for i, end := l.list.around(l.chosen, len(l.events), innerHeight-wholeText-1); i < end; i++ {
		when := draw.Faint.Text(l.events[i].At.In(l.now().Location()).Format(" Jan _2 15:04:05  "))
		rows = append(rows, listRow(draw.Line{when, draw.Plain.Text(l.events[i].Text)}, i == l.chosen, innerWidth))
	}
	rows = append(rows.Fit(innerWidth, max(innerHeight-wholeText, 0)), draw.Strong.Wrap(l.events[l.chosen].Text, innerWidth)...)
	return draw.Box(l.title(), l.list.note(), rows, width, height)
}
