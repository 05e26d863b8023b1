package views

import (
	"time"

	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// An eventList shows the findings and the changes of a recording, to go to one of them.
type eventList struct {
	*scene.Scene
	events []Event
	read   bool
	*list.List[int, int]
}

func openEvents(s *scene.Scene) {
	l := &eventList{Scene: s}
	l.List = list.Indexes(func() int { return len(l.events) })
	s.Open(l)
	s.Do.Replay.Timeline(func(events []Event) {
		l.events, l.read = events, true
		for i := 0; i < len(events) && !events[i].At.After(s.Now()); i++ {
			l.Choose(i)
		}
	})
}

func (*eventList) Title() string { return "Findings and changes" }

func (l *eventList) Bindings() []input.Binding {
	return []input.Binding{
		l.MoveKeys("choose"),
		input.Bind("enter", "go there", l.WithChosen(func(i int) {
			if err := l.Do.Replay.Jump(l.events[i].At.Format(time.RFC3339Nano)); err != nil {
				l.Say(draw.Warn, err.Error())
			}
			l.Close()
		})).OnlyIf(len(l.events) > 0),
		l.BackBinding(),
	}
}

func (l *eventList) Render(width, height int) draw.Block {
	innerWidth, innerHeight := draw.InnerWidth(width), draw.InnerHeight(height)
	if len(l.events) == 0 {
		none := draw.If(l.read, "This recording has no finding and no change.", "Reading the recording…")
		return draw.Box(l.Title(), nil, draw.Faint.Wrap(none, innerWidth), width, height)
	}
	const wholeText = 3 // lines beneath the list, for the chosen event
	view := l.Draw(nil, innerWidth, innerHeight-wholeText-1, func(i int) draw.Line {
		when := l.events[i].At.In(l.Now().Location()).Format(" Jan _2 15:04:05  ")
		return draw.Line{draw.Faint.Text(when), draw.Plain.Text(l.events[i].Text)}
	})
	rows := append(view.Lines.Fit(innerWidth, max(innerHeight-wholeText, 0)), draw.Strong.Wrap(l.events[view.Chosen].Text, innerWidth)...)
	return draw.Box(l.Title(), l.Note(), rows, width, height)
}
