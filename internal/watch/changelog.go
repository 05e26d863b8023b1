package watch

import (
	"fmt"
	"maps"
	"strings"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/watch/history"
	"github.com/pgtempest/pgtempest/internal/watch/job"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A changeLog logs what a reading shows for the first time. It is for one goroutine.
type changeLog struct {
	*job.Reporter
	lost, stalled, recording, notRecording bool
	findings                               map[string]diagnose.Severity // those that are or have been a warning or worse, by title
}

func (c *changeLog) logServer(s pgstat.Snapshot) {
	switch {
	case s.Server.Known() && s.Only == "":
		c.LogChange("server", fmt.Sprintf("Watching all databases at %s, %s", s.Address, s.Server.Value))
	case s.Server.Known():
		c.LogChange("server", fmt.Sprintf("Watching %s@%s, %s", s.Focus, s.Address, s.Server.Value))
	case !c.lost: // once only, since the reason changes every second
		c.LogChange("server", "No contact with the server: "+s.Server.Missing.Error())
	}
	c.lost = !s.Server.Known()
}

func (c *changeLog) logRecording(place history.Place, recording bool, whyNot error) {
	if recording && !c.recording {
		c.LogChange("history", "History goes to "+place.Dir())
	} else if whyNot != nil && !c.notRecording {
		c.LogChange("history", "For now, history is not being recorded: "+whyNot.Error())
	}
	c.recording, c.notRecording = recording, whyNot != nil
}

func (c *changeLog) logLocks(s pgstat.Snapshot) {
	if locks := diagnose.CatalogLocks(&s); len(locks) > 0 {
		c.stalled = true
		c.LogChange("locks", "A database is stalled: "+strings.Join(locks, ", and "))
	} else if s.Server.Known() && c.stalled {
		c.stalled = false
		c.LogChange("locks", "No database is stalled any more")
	}
}

// logFindings calls none gone while the server cannot be read.
func (c *changeLog) logFindings(findings []diagnose.Finding) {
	now := map[string]diagnose.Severity{}
	if c.lost {
		maps.Copy(now, c.findings)
	}
	for _, f := range findings {
		before, logged := c.findings[f.Title()]
		if f.Severity < diagnose.Warning && !logged {
			continue
		}
		now[f.Title()] = f.Severity
		if before != f.Severity {
			c.Logf("Finding %s (%s): %s", f.Title(), f.Severity, f.Summary)
		}
	}
	for title := range c.findings {
		if _, still := now[title]; !still {
			c.Logf("Finding %s is gone", title)
		}
	}
	c.findings = now
}
