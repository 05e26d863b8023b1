package report

import (
	"fmt"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Document is a report before it is written. Its text may come from the server, and is made safe as it is written.
type Document struct {
	title, subtitle string
	from, to        time.Time
	severity        diagnose.Severity
	sections        []section
}

type section struct {
	title  string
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
		numbers int // so many of the last columns are numbers
		rows    [][]string
	}
	plot struct {
		chart
		peaks   []float64
		highest float64
	}
)

// Extras are what the snapshots of a period do not hold.
type Extras struct {
	// Now, if set, is a live snapshot and NowFindings its findings. The verdict is then about that moment.
	Now         *pgstat.Snapshot
	NowFindings []diagnose.Finding
	Ledger      proof.Ledger
	// WhyNoProfile is shown if the ledger has no profile from the period.
	WhyNoProfile string
}

const (
	mostTroubles, mostEvents, mostRows = 20, 150, 12
	valuesTakenOut                     = "N stands for any number, also in a name, and '?' for any text"
	stamp                              = "2006-01-02 15:04:05"
)

// Document ends a period. It must have had a snapshot, or have one in Now.
func (p *Period) Document(extras Extras) Document {
	if extras.Now != nil {
		p.Add(extras.Now, extras.NowFindings)
		extras.NowFindings = withStalls(extras.Now, extras.NowFindings)
	}
	subject := "all databases"
	if p.last.Only != "" {
		subject = "database " + p.last.Focus
	}
	d := Document{title: "Temporary tables on PostgreSQL server " + p.last.Address, from: p.from, to: p.to}
	d.subtitle = fmt.Sprintf("From %s to %s, %s.", p.from.Format(stamp), p.to.Format(stamp+" MST"), subject)
	if server := p.last.Server.Value; server.VersionNum != 0 {
		d.subtitle += " " + server.String() + "."
	}
	troubles := p.worstFirst()
	verdict := p.verdict(&d, troubles, extras)
	for _, s := range []section{
		{"Verdict", verdict},
		{"What the application should change", applicationAdvice(troubles)},
		{"Timeline", p.timeline()},
		{"Charts", p.plots()},
		{"Who is responsible", p.responsible(troubles)},
		{"Who blocked whom", blockers(troubles)},
		{"Where the server's CPU went", p.cpu(extras)},
		{"Before and after the move to RAM", p.beforeAndAfter(extras.Ledger)},
		{"Each finding", details(troubles)},
		{"Words in this report", []block{glossary}},
	} {
		if len(s.blocks) > 0 {
			d.sections = append(d.sections, s)
		}
	}
	return d
}

// clock leaves out the date if the period has only one.
func (p *Period) clock(t time.Time) string {
	t = t.In(p.to.Location())
	if p.from.Format(time.DateOnly) == p.to.Format(time.DateOnly) {
		return t.Format(time.TimeOnly)
	}
	return t.Format(stamp)
}
