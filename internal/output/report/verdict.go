package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// verdict answers the reader: what was wrong and who caused it, what was done and whether it paid, and what comes next.
func (p *Period) verdict(troubles, uncured []trouble, changes []proof.Row, partly bool) []string {
	lines := []string{strings.Join(p.wrong(troubles, partly), " "), p.done(changes)}
	var findings []diagnose.Finding
	for _, t := range uncured {
		if !p.live || p.stands(&t) {
			findings = append(findings, t.Finding)
		}
	}
	lead, found := diagnose.LeadOf(findings)
	harmful := lists.Find(changes, func(r proof.Row) bool { return r.WayBack() != "" })
	if harmful != nil && (!found || lead.Impact != nil) { // only a risk comes first
		lines = append(lines, "To do next"+inDatabase(harmful.Database)+": To take the change back, run "+harmful.WayBack())
	} else if found && len(lead.Cure.Remedy) > 0 {
		lines = append(lines, "To do next"+inDatabase(lead.Database)+": "+lead.Action(advice.Remedy.String))
	}
	return lines
}

// wrong names the nearest risk and the largest cost.
func (p *Period) wrong(troubles []trouble, partly bool) (sentences []string) {
	if missing := p.last.Server.Missing; p.live && missing != nil {
		sentences = append(sentences, "The server does not answer: "+missing.Text+".")
	}
	var risk, cost *trouble
	serious := false
	for i := range troubles {
		t := &troubles[i]
		serious = serious || t.Severity > diagnose.Info
		switch {
		case t.Impact == nil && t.Severity > diagnose.Info && (risk == nil || p.stands(t) && !p.stands(risk)):
			risk = t
		case t.Impact != nil && !t.slight() && (cost == nil || *t.Impact > *cost.Impact):
			cost = t
		}
	}
	switch {
	case risk != nil && (cost == nil || p.stands(risk) || risk.Severity == diagnose.Critical):
		sentences = append(sentences, fmt.Sprintf("%s. Seen %s.", headline(risk.Severity, risk.Database, risk.Summary), p.seen(risk)))
	case serious || sentences != nil:
	case !p.live:
		sentences = []string{"No warning was recorded in this time."}
	case partly:
		sentences = []string{"Nothing serious is wrong in what could be checked."}
	default:
		sentences = []string{"Nothing serious is wrong."}
	}
	if cost == nil {
		return sentences
	}
	where := inDatabase(cost.Database)
	if cost.Platform != "" {
		where += ", which runs " + cost.Platform
	}
	return append(sentences, fmt.Sprintf("The largest cost was %s%s. %s. Seen %s.", cost.ImpactText(), where, cost.Summary, p.seen(cost)))
}

// done lists the changes, and gives the outcomes of the two kinds that matter most.
func (p *Period) done(changes []proof.Row) string {
	if len(changes) == 0 {
		for _, e := range slices.Backward(p.events) {
			if e.ours {
				return "At " + p.clock(e.At) + ": " + e.Text + " Its effect was not measured."
			}
		}
		return "No change by pgtempest is on record for this time."
	}
	var kinds []string
	for i, first := range changes {
		if slices.ContainsFunc(changes[:i], func(r proof.Row) bool { return r.Change == first.Change }) {
			continue
		}
		var databases []string
		for _, r := range changes[i:] {
			if r.Change == first.Change && !slices.Contains(databases, r.Database) {
				databases = append(databases, r.Database)
			}
		}
		kinds = append(kinds, fmt.Sprintf("%s for %s (%s)", first.Change.Words(), diagnose.NameDatabases(databases), p.clock(first.At)))
	}
	order := []proof.Verdict{proof.Worse, proof.Gain, proof.NoChange, proof.CannotTell}
	ranked := slices.SortedStableFunc(slices.Values(changes), func(a, b proof.Row) int {
		return cmp.Or(a.Undone.Compare(b.Undone), slices.Index(order, a.Verdict)-slices.Index(order, b.Verdict), cmp.Compare(a.Ratio, b.Ratio))
	})
	outcome := ranked[0].Sentence()
	if other := lists.Find(ranked, func(r proof.Row) bool { return r.Change != ranked[0].Change }); other != nil {
		outcome += " " + other.Sentence()
	}
	return "What was done: " + strings.Join(kinds, "; ") + ". " + outcome
}

// uncured leaves out what is too small to act on, and what a change has ended, so that nobody is told to make it again.
func (p *Period) uncured(troubles []trouble, changes []proof.Row) []trouble {
	return slices.DeleteFunc(slices.Clone(troubles), func(t trouble) bool {
		return t.slight() || t.Impact != nil && !p.stands(&t) && slices.ContainsFunc(changes, func(r proof.Row) bool {
			return r.Database == t.Database && r.Undone.IsZero() && r.At.Sub(t.last()).Abs() < 2*longestGap
		})
	})
}

// limits says what the verdict cannot cover.
func (p *Period) limits(unchecked map[string]diagnose.Gap) (blocks []block) {
	if whole := p.to.Sub(p.from); p.recorded < whole-longestGap {
		blocks = append(blocks, paragraph(fmt.Sprintf("Only %s of the %s were recorded.", units.Duration(p.recorded), units.Duration(whole))))
	}
	for _, group := range diagnose.GroupByReason(unchecked) {
		blocks = append(blocks, paragraph(fmt.Sprintf("Not checked: %s (%s).", strings.Join(group.IDs, ", "), group.Reason)))
	}
	return blocks
}
