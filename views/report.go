package views

import (
	"cmp"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/views/internal/draw"
)

func reportBinding(s *scene) binding {
	return bind("o", "write a report", func() { askForReport(s) }).onlyIf(!s.now().IsZero()).inHelpOnly()
}

// askForReport covers what the charts are zoomed to, or else an hour.
func askForReport(s *scene) {
	span, words := s.zoomedSpan()
	if span == 0 {
		span, words = time.Hour, "the last hour"
	}
	to, name := s.now(), s.now().Format("pgtempest-2006-01-02-1504.html")
	question := "The report covers " + words + ", up to " + to.Format(time.TimeOnly) + ". For another length, go back and zoom with z.\n\n" +
		"Which file should it go to? A name that ends in .html gives a page, and any other gives text. Leave this empty for " + name + "."
	ask(s, "Write a report", question, func(answer string) error {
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
