package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A trouble is a finding with all the times that it stood. It keeps the last wording of the worst severity, and the last remedy.
type trouble struct {
	diagnose.Finding
	spells []spell
	cost   float64 // in server time
	// Rates fade for a minute before a finding ends, so the wordings of the last two minutes are kept, the older first.
	earlier   [2]diagnose.Finding
	earlierAt time.Time
}

type spell struct {
	from, to time.Time
	severity diagnose.Severity
	summary  string
}

func (t *trouble) first() time.Time { return t.spells[0].from }
func (t *trouble) last() time.Time  { return t.spells[len(t.spells)-1].to }

func (t *trouble) length() (total time.Duration) {
	for _, s := range t.spells {
		total += s.to.Sub(s.from)
	}
	return total
}

// slight reports whether it is a note about a cost that nobody would feel.
func (t *trouble) slight() bool {
	return t.Severity == diagnose.Info && t.Impact != nil && *t.Impact < 0.01
}

// stands reports whether a finding was still there at the end.
func (p *Period) stands(t *trouble) bool { return !t.last().Before(p.last.TakenAt) }

func (p *Period) trouble(f diagnose.Finding) *trouble {
	for _, t := range p.troubles {
		if t.ID == f.ID && t.Database == f.Database {
			return t
		}
	}
	p.troubles = append(p.troubles, &trouble{Finding: f})
	return p.troubles[len(p.troubles)-1]
}

func (p *Period) noteFinding(at time.Time, f diagnose.Finding, serverTime float64) {
	t := p.trouble(f)
	if f.Impact != nil {
		t.cost += *f.Impact * serverTime
	}
	if len(f.Statements) == 0 {
		f.Statements = t.Statements
	}
	if f.Severity >= t.Severity {
		t.Finding = f
	}
	t.Remedy, t.Risk = f.Remedy, f.Risk
	if at.Sub(t.earlierAt) >= time.Minute {
		t.earlier, t.earlierAt = [2]diagnose.Finding{t.earlier[1], f}, at
	}
	if n := len(t.spells); n > 0 && at.Sub(t.last()) <= longestGap {
		t.spells[n-1].to = at
		// The live look is too short to tell that a warning has become less.
		if before := t.spells[n-1].severity; f.Severity == before || p.live && f.Severity < before {
			return
		}
	}
	t.spells = append(t.spells, spell{at, at, f.Severity, f.Summary})
}

// ranked orders the findings as doctor does. An impact and a gain become shares of all the period's server time.
func (p *Period) ranked() (ranked []trouble) {
	var findings []diagnose.Finding
	slices.SortStableFunc(p.troubles, func(a, b *trouble) int { return cmp.Compare(b.length(), a.length()) })
	for _, t := range p.troubles {
		during := func(e Event) bool { return e.ours && t.first().Sub(e.At).Abs() < longestGap }
		if t.ID == diagnose.SetupDrift && !p.stands(t) && (t.length() < 15*time.Second || slices.ContainsFunc(p.events, during)) {
			continue // a setup that is under way looks unfinished until it is next read
		}
		f := t.Finding
		if old := t.earlier[0]; !p.stands(t) && old.Impact != nil && old.Severity == f.Severity {
			f.Summary, f.Evidence = old.Summary, old.Evidence
		}
		if f.Impact != nil && p.serverTime > 0 {
			f.Impact = new(t.cost / p.serverTime)
		}
		if f.Gain != nil && t.Impact != nil && *t.Impact > 0 {
			f.Gain = new(f.Gain.Times(*f.Impact / *t.Impact))
		}
		findings = append(findings, f)
	}
	for _, f := range diagnose.Ordered(findings) {
		ranked = append(ranked, trouble{Finding: f, spells: p.trouble(f).spells})
	}
	return ranked
}

// seen says when a finding stood: "since 03:10:00", "for 29s, until 03:10:29".
func (p *Period) seen(t *trouble) string {
	switch {
	case p.live && t.first().Equal(p.last.TakenAt):
		return "now"
	case p.stands(t) && t.last().Sub(t.first()) == t.length():
		return "since " + p.clock(t.first())
	case p.stands(t):
		return "on and off since " + p.clock(t.first())
	}
	return "for " + units.Duration(max(t.length(), time.Second)) + ", until " + p.clock(t.last())
}

// withStalls adds a critical finding for each locked catalog. No rule gives one, but a reader must not miss it.
func withStalls(s *pgstat.Snapshot, findings []diagnose.Finding) []diagnose.Finding {
	for _, d := range diagnose.Stalled(s) {
		findings = append(slices.Clip(findings), diagnose.Finding{
			ID: "locked-catalog", Database: d.Name, Severity: diagnose.Critical,
			Summary: "The database is stalled: " + diagnose.ExplainLock(s, d),
			Cost:    "Nobody can work in that database, or connect to it.",
			Remedy:  advice.Remedy{advice.Text(diagnose.LockAdvice(s, d))},
			Risk:    "A session that is ended loses its open transaction and its temp tables.",
		})
	}
	return findings
}
