package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Document is a report before it is written. Its text may come from the server, and is made safe as it is written.
type Document struct {
	title, subtitle string
	severity        diagnose.Severity
	sections        []section
	// Data is the same report for a script.
	Data JSON
}

type section struct {
	title  string
	folded bool // on a page, until it is opened or printed
	blocks []block
}

// A block is a part of a section, which can write itself in both forms.
type block interface {
	text(*textWriter)
	html(*htmlWriter)
}

type (
	paragraph string
	heading   string
	bullets   []string
	code      []string
	table     struct {
		titles  []string
		numbers int // so many of the first columns are numbers
		rows    [][]string
	}
)

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

// blocks puts a note after the table. It gives nothing for a table with no rows.
func (t table) blocks(note string) []block {
	switch {
	case len(t.rows) == 0:
		return nil
	case note == "":
		return []block{t}
	}
	return []block{t, paragraph(note)}
}

// Extras are what the snapshots of a period do not hold.
type Extras struct {
	// Now, if set, is a live snapshot that ends the period.
	Now    *pgstat.Snapshot
	Ledger proof.Ledger
}

const mostTroubles, mostEvents, mostRows = 20, 150, 12

// Document ends a period. It must have had a snapshot, or have one in Now.
func (p *Period) Document(extras Extras) Document {
	var unchecked map[string]diagnose.Gap
	if p.live = extras.Now != nil; p.live {
		p.Add(extras.Now, diagnose.Findings(*extras.Now))
		unchecked = diagnose.Unchecked(*extras.Now)
	}
	return p.document(p.changes(extras.Ledger.Rows()), unchecked)
}

func (p *Period) document(changes []proof.Row, unchecked map[string]diagnose.Gap) Document {
	subject := "all databases"
	if p.last.Only != "" {
		subject = "database " + p.last.Focus
	}
	d := Document{title: "Temp tables and spills on PostgreSQL server " + p.last.Address}
	d.subtitle = fmt.Sprintf("From %s to %s, %s.", p.from.Format(time.DateTime), p.to.Format(time.DateTime+" MST"), subject)
	if server := p.last.Server.Value; server.VersionNum != 0 {
		d.subtitle += " " + server.String() + "."
	}
	troubles := p.ranked()
	for _, t := range troubles {
		if !p.live || p.stands(&t) {
			d.severity = max(d.severity, t.Severity)
		}
	}
	uncured := p.uncured(troubles, changes)
	answer := p.verdict(troubles, uncured, changes, len(unchecked) > 0)
	d.Data = p.json(answer, troubles, changes, unchecked)
	d.sections = slices.DeleteFunc([]section{
		{"", false, lists.Map(answer, func(line string) block { return paragraph(line) })},
		{"", false, slices.Concat(p.causes(), p.ranking(troubles), p.limits(unchecked))},
		{"Did the changes pay?", false, p.proof(changes)},
		{"What to do", false, adviceFor(head(uncured, mostTroubles))},
		{"Spills of sorts and hashes", false, p.spillers()},
		{"Who used the server's time", true, p.users()},
		{"Timeline", true, p.timeline()},
		{"Each finding, with its statements", true, details(troubles)},
		{"More charts", true, p.moreCharts()},
		{"Words in this report", true, []block{glossary}},
	}, func(s section) bool { return len(s.blocks) == 0 })
	return d
}

// changes are those that were in force in the period, and in a report of now all. They join the timeline, where a RAM disk is already.
func (p *Period) changes(all []proof.Row) (changes []proof.Row) {
	commands := p.events // without those that are added here
	for _, r := range all {
		if !p.covers(r.Database) || r.At.After(p.to) || !p.live && !r.Undone.IsZero() && r.Undone.Before(p.from) {
			continue
		}
		changes = append(changes, r)
		switch made := commandAt(commands, r.At); {
		case r.Change == proof.RAMDisk:
		case made >= 0:
			p.events[made].mark = r.Change.Words()
		default:
			p.AddChange(r.At, r.Change.Words(), "Change of "+r.Change.Words()+inDatabase(r.Database)+".")
		}
	}
	return changes
}

// clock leaves out the date if the period has only that one.
func (p *Period) clock(t time.Time) string {
	t = t.In(p.to.Location())
	day := t.Format(time.DateOnly)
	if day == p.from.Format(time.DateOnly) && day == p.to.Format(time.DateOnly) {
		return t.Format(time.TimeOnly)
	}
	return t.Format("Jan 2 15:04")
}
