package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// An Event is a line of the timeline.
type Event struct {
	At   time.Time
	Text string
	// minor events are left out first when there are too many.
	minor bool
}

// A trouble is a finding with all the times that it stood. It keeps the last wording of the worst severity.
type trouble struct {
	diagnose.Finding
	spells []spell
}

type spell struct {
	from, to time.Time
	severity diagnose.Severity
	summary  string
}

func (t *trouble) length() (total time.Duration) {
	for _, s := range t.spells {
		total += s.to.Sub(s.from)
	}
	return total
}

// AddChange adds something that was done to the server or the host.
func (p *Period) AddChange(at time.Time, text string) {
	if !at.Before(p.from) && !at.After(p.to) {
		p.events = append(p.events, Event{At: at, Text: text})
	}
}

func (p *Period) noteChanges(s *pgstat.Snapshot) {
	say := func(format string, args ...any) {
		p.events = append(p.events, Event{At: s.TakenAt, Text: fmt.Sprintf(format, args...)})
	}
	before, now := p.last.Server.Value, s.Server.Value
	switch {
	case s.Server.Missing != nil && p.last.Server.Missing == nil:
		say("The server did not answer.")
	case !s.Server.Known() || before.Started.IsZero():
	case !now.Started.Truncate(time.Second).Equal(before.Started.Truncate(time.Second)):
		say("The server has restarted.")
	case before.InRecovery && !now.InRecovery:
		say("The server was promoted to primary.")
	case p.last.Server.Missing != nil:
		say("The server answers again.")
	}
	if !s.RAMDisks.Known() || !p.last.RAMDisks.Known() {
		return
	}
	for _, d := range missingFrom(p.last.RAMDisks.Value, s.RAMDisks.Value) {
		say("Database %s has a RAM disk now, of %s.", d.Database, units.Bytes(d.SizeBytes))
	}
	for _, d := range missingFrom(s.RAMDisks.Value, p.last.RAMDisks.Value) {
		say("The RAM disk of database %s is gone.", d.Database)
	}
}

func missingFrom(list, disks []pgstat.RAMDisk) (missing []pgstat.RAMDisk) {
	for _, d := range disks {
		if !slices.ContainsFunc(list, func(other pgstat.RAMDisk) bool { return other.Path == d.Path }) {
			missing = append(missing, d)
		}
	}
	return missing
}

func (p *Period) noteFinding(at time.Time, f *diagnose.Finding) {
	t := p.bySubject[[2]string{f.ID, f.Database}]
	if t == nil {
		t = &trouble{Finding: *f}
		p.bySubject[[2]string{f.ID, f.Database}], p.troubles = t, append(p.troubles, t)
	}
	if f.Severity >= t.Severity {
		statements := t.Statements
		t.Finding = *f
		if len(f.Statements) == 0 {
			t.Statements = statements
		}
	}
	switch last := len(t.spells) - 1; {
	case last < 0 || at.Sub(t.spells[last].to) > longestGap:
	case f.Severity > t.spells[last].severity:
		t.spells[last].to = at
	default:
		t.spells[last].to = at
		return
	}
	t.spells = append(t.spells, spell{at, at, f.Severity, f.Summary})
}

// Timeline lists the findings and the changes, in order of time.
func (p *Period) Timeline() []Event {
	events := slices.Clone(p.events)
	for _, t := range p.worstFirst() {
		for _, s := range t.spells {
			text := headline(s.severity, t.Database, s.summary)
			if length := s.to.Sub(s.from); length >= time.Second {
				text += ". The finding stood for " + units.Duration(length)
			}
			events = append(events, Event{s.from, text + ".", s.severity == diagnose.Info})
		}
	}
	slices.SortStableFunc(events, func(a, b Event) int { return a.At.Compare(b.At) })
	return events
}

// worstFirst has the most severe first, and among equals those that lasted longest.
func (p *Period) worstFirst() []*trouble {
	// A setup that is under way looks unfinished for a moment.
	troubles := slices.DeleteFunc(slices.Clone(p.troubles), func(t *trouble) bool {
		return t.ID == diagnose.SetupDrift && t.length() < 15*time.Second && t.spells[len(t.spells)-1].to.Before(p.last.TakenAt)
	})
	return slices.SortedStableFunc(slices.Values(troubles), func(a, b *trouble) int {
		return cmp.Or(cmp.Compare(b.Severity, a.Severity), cmp.Compare(b.length(), a.length()))
	})
}

func headline(severity diagnose.Severity, database, summary string) string {
	return severityWord(severity) + inDatabase(database) + ": " + summary
}

func severityWord(s diagnose.Severity) string { return [...]string{"Note", "Warning", "Critical"}[s] }

func inDatabase(name string) string {
	if name == "" {
		return ""
	}
	return " in database " + name
}
