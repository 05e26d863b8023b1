package views

import (
	"cmp"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

func reportBinding(s *scene.Scene) input.Binding {
	return input.Bind("o", "write a report", func() { askForReport(s) }).OnlyIf(!s.Now().IsZero()).InHelpOnly()
}

// askForReport covers what the charts are zoomed to, or else an hour.
func askForReport(s *scene.Scene) {
	span, words := s.ZoomedSpan()
	if span == 0 {
		span, words = time.Hour, "the last hour"
	}
	to, name := s.Now(), s.Now().Format("pgtempest-2006-01-02-1504.html")
	question := "The report covers " + words + ", up to " + to.Format(time.TimeOnly) + ". For another length, go back and zoom with z.\n\n" +
		"Which file should it go to? A name that ends in .html gives a page, and any other gives text. Leave this empty for " + name + "."
	ask(s, "Write a report", question, func(answer string) error {
		s.Say(draw.Faint, "Writing the report…")
		s.Do.Report(cmp.Or(strings.TrimSpace(answer), name), to.Add(-span), to, func(path string, err error) {
			if err != nil {
				s.Open(&message{s, "No report was written", err.Error()})
			} else {
				s.Open(&message{s, "The report is written", path})
			}
			s.Notice = draw.Span{}
		})
		return nil
	})
}
