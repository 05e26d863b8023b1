package watch

import (
	"fmt"
	"strings"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A changeLog logs the state of a topic only when that changes. It is for one goroutine.
type changeLog struct {
	log      func(string)
	states   map[string]string            // by topic
	findings map[string]diagnose.Severity // warnings and worse, by title
}

func (c *changeLog) changed(topic, state string) bool {
	if c.states == nil {
		c.states = map[string]string{}
	}
	before := c.states[topic]
	c.states[topic] = state
	return state != before
}

func (c *changeLog) logIfChanged(topic, line string) {
	if c.changed(topic, line) {
		c.log(line)
	}
}

func (c *changeLog) logServer(s pgstat.Snapshot) {
	switch {
	case s.Server.Known() && s.AllDatabases:
		c.logIfChanged("server", fmt.Sprintf("Watching all databases at %s, %s", s.Address, s.Server.Value))
	case s.Server.Known():
		c.logIfChanged("server", fmt.Sprintf("Watching %s@%s, %s", s.Database, s.Address, s.Server.Value))
	case c.changed("server", "lost"): // once only, since the reason changes every second
		c.log("No contact with the server: " + s.Server.Problem)
	}
}

func (c *changeLog) logRecording(dir string, err error) {
	if err == nil {
		c.logIfChanged("history", "History goes to "+dir)
	} else if c.changed("history", "failing") {
		c.log("For now, " + err.Error())
	}
}

func (c *changeLog) logLocks(s pgstat.Snapshot) {
	if locks := diagnose.CatalogLocks(s); len(locks) > 0 {
		c.logIfChanged("locks", "A database is stalled: "+strings.Join(locks, ", and "))
	} else if s.Server.Known() && c.states["locks"] != "" {
		c.changed("locks", "")
		c.log("No database is stalled any more")
	}
}

func (c *changeLog) logFindings(findings []diagnose.Finding) {
	now := map[string]diagnose.Severity{}
	for _, f := range findings {
		if f.Severity >= diagnose.Warning {
			if now[f.Title()] = f.Severity; c.findings[f.Title()] != f.Severity {
				c.log(fmt.Sprintf("Finding %s (%s): %s", f.Title(), f.Severity, f.Summary))
			}
		}
	}
	for title := range c.findings {
		if _, still := now[title]; !still {
			c.log("Finding " + title + " is gone")
		}
	}
	c.findings = now
}
