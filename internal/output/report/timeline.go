package report

import (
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
	// mark is its label on the charts, if it is a change that they show.
	mark string
	ours bool // it is a command of the operator's
}

// AddChange adds something that a command did to the server or the host. What the service does is too frequent to mark.
func (p *Period) AddChange(at time.Time, command, text string) {
	if command == "watch" {
		command = ""
	}
	if !at.Before(p.from) && !at.After(p.to) {
		p.events = append(p.events, Event{At: at, Text: text, mark: command, ours: command != ""})
	}
}

// commandAt is the index of the operator's last command that began shortly before a time, or -1.
func commandAt(events []Event, at time.Time) int {
	for i, e := range slices.Backward(events) {
		if e.ours && !e.At.After(at) && at.Sub(e.At) < longestGap {
			return i
		}
	}
	return -1
}

func (p *Period) noteChanges(s *pgstat.Snapshot) {
	say := func(mark, text string) { p.events = append(p.events, Event{At: s.TakenAt, Text: text, mark: mark}) }
	before, now := p.last.Server.Value, s.Server.Value
	switch {
	case s.Server.Missing != nil && p.last.Server.Missing == nil:
		say("no answer", "The server did not answer.")
	case !s.Server.Known() || before.Started.IsZero():
	case !now.Started.Truncate(time.Second).Equal(before.Started.Truncate(time.Second)):
		say("restart", "The server has restarted.")
	case before.InRecovery && !now.InRecovery:
		say("promotion", "The server was promoted to primary.")
	case p.last.Server.Missing != nil:
		say("", "The server answers again.")
	}
	if !s.RAMDisks.Known() || !p.last.RAMDisks.Known() {
		return
	}
	for _, d := range missingFrom(p.last.RAMDisks.Value, s.RAMDisks.Value) {
		say("setup", "Database "+d.Database+" has a RAM disk now, of "+units.Bytes(d.SizeBytes)+".")
	}
	for _, d := range missingFrom(s.RAMDisks.Value, p.last.RAMDisks.Value) {
		say("no RAM disk", "The RAM disk of database "+d.Database+" is gone.")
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

// Timeline lists the findings and the changes, in order of time.
func (p *Period) Timeline() []Event {
	events := slices.Clone(p.events)
	for _, t := range p.ranked() {
		for _, s := range t.spells {
			text := headline(s.severity, t.Database, s.summary)
			switch length := s.to.Sub(s.from); {
			case length < time.Second:
			case s.to.Before(p.last.TakenAt):
				text += ". That lasted for " + units.Duration(length)
			default:
				text += ". That was still so at the end, " + units.Duration(length) + " later"
			}
			events = append(events, Event{At: s.from, Text: text + ".", minor: s.severity == diagnose.Info})
		}
	}
	slices.SortStableFunc(events, func(a, b Event) int { return a.At.Compare(b.At) })
	return events
}

func headline(severity diagnose.Severity, database, summary string) string {
	return severityWord(severity) + inDatabase(database) + ": " + summary
}

func severityWord(s diagnose.Severity) string { return [...]string{"Info", "Warning", "Critical"}[s] }

func inDatabase(name string) string {
	if name == "" {
		return ""
	}
	return " in database " + name
}
