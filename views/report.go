package views

import (
	"cmp"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/views/internal/draw"
)

func (s *scene) reportBinding() binding {
	return bind("o", "write a report", s.askForReport).onlyIf(s.do.Report != nil && !s.now().IsZero()).inHelpOnly()
}

// askForReport covers what the charts are zoomed to, or else an hour.
func (s *scene) askForReport() {
	span, words := zoomSpans[s.zoom.level], s.zoomedSpan()
	if span == 0 {
		span, words = time.Hour, "the last hour"
	}
	to, name := s.now(), s.now().Format("pgtempest-2006-01-02-1504.html")
	question := "The report covers " + words + ", up to " + to.Format(time.TimeOnly) + ". For another length, go back and zoom with z.\n\n" +
		"Which file should it go to? A name that ends in .html gives a page, and any other gives text. Leave this empty for " + name + "."
	s.ask("Write a report", question, func(answer string) error {
		s.say(draw.Faint, "Writing the report…")
		s.do.Report(cmp.Or(strings.TrimSpace(answer), name), to.Add(-span), to, func(path string, err error) {
			if err != nil {
				s.open(&message{s, "No report was written", err.Error()})
			} else {
				s.open(&message{s, "The report is written", path})
			}
			s.notice = draw.Span{}
		})
		return nil
	})
}

// A message stays until the operator has read it.
type message struct {
	*scene
	heading, text string
}

func (m *message) title() string { return m.heading }

func (m *message) bindings() []binding {
	return []binding{back(m.scene), bind("enter", "back", m.close).inHelpOnly(), m.copyBinding("y", "copy", func() string { return m.text })}
}

func (m *message) render(width, height int) draw.Block {
	innerWidth, _ := draw.Inside(width, height)
	return draw.Box(m.heading, nil, draw.Plain.Wrap(m.text, innerWidth), width, height)
}
