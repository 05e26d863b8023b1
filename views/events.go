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
	*List[int, int]
}

func openEvents(s *scene) {
	l := &eventList{scene: s}
	l.List = indexes(func() int { return len(l.events) })
	s.open(l)
	s.do.Replay.Timeline(func(events []Event) {
		l.events, l.read = events, true
		for i := 0; i < len(events) && !events[i].At.After(s.now()); i++ {
			l.Choose(i)
		}
	})
}

func (*eventList) title() string { return "Findings and changes" }

func (l *eventList) bindings() []binding {
	return []binding{
		l.MoveKeys("choose"),
		bind("enter", "go there", l.WithChosen(func(i int) {
			if err := l.do.Replay.Jump(l.events[i].At.Format(time.RFC3339Nano)); err != nil {
				l.say(draw.Warn, err.Error())
			}
			l.close()
		})).onlyIf(len(l.events) > 0),
		l.backBinding(),
	}
}

func (l *eventList) render(width, height int) draw.Block {
	innerWidth, innerHeight := draw.InnerWidth(width), draw.InnerHeight(height)
	if len(l.events) == 0 {
		none := either(l.read, "This recording has no finding and no change.", "Reading the recording…")
		return draw.Box(l.title(), nil, draw.Faint.Wrap(none, innerWidth), width, height)
	}
	const wholeText = 3 // lines beneath the list, for the chosen event
	view := l.Draw(nil, innerWidth, innerHeight-wholeText-1, func(i int) draw.Line {
		when := l.events[i].At.In(l.now().Location()).Format(" Jan _2 15:04:05  ")
		return draw.Line{draw.Faint.Text(when), draw.Plain.Text(l.events[i].Text)}
	})
	rows := append(view.Lines.Fit(innerWidth, max(innerHeight-wholeText, 0)), draw.Strong.Wrap(l.events[view.Chosen].Text, innerWidth)...)
	return draw.Box(l.title(), l.note(), rows, width, height)
}
