package doctor

import (
	"fmt"
	"strings"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// Text returns the findings, the changes that did harm and still stand, and then what could not be checked, safe to print.
func Text(s pgstat.Snapshot, findings []diagnose.Finding, changes []proof.Row) string {
	var out strings.Builder
	unchecked := diagnose.Unchecked(s)
	harmful := lists.Filter(changes, func(r proof.Row) bool { return r.WayBack() != "" && s.Watches(r.Database) })
	verdict := "nothing is wrong"
	switch locks := diagnose.CatalogLocks(&s); {
	case len(locks) > 0:
		verdict = strings.Join(locks, ", and ") + ". Nobody can work in that database. " + diagnose.LockAdvice(&s, diagnose.Stalled(&s)[0])
	case s.Server.Missing != nil:
		verdict = s.Server.Missing.Text
	case len(findings) > 0:
		verdict = units.Plural(int64(len(findings)), "finding")
	case len(harmful) > 0:
		verdict = "no finding, but a change did harm"
	case len(unchecked) > 0:
		verdict = "nothing is wrong in what could be checked"
	}
	fmt.Fprintf(&out, "%s: %s.\n", plain.Line(subject(s)), plain.Line(verdict))
	if lead, ok := diagnose.LeadOf(findings); ok {
		out.WriteString("\n")
		for _, row := range lead.Rows(advice.Remedy.String) {
			writeLabelled(&out, row.Label, row.Text)
		}
	}
	for _, f := range findings {
		fmt.Fprintf(&out, "\n%s %s\n", strings.ToUpper(f.Severity.String()), plain.Line(f.Title()+f.CauseText()))
		fmt.Fprintf(&out, "  %s\n", plain.Line(f.Summary))
		writeLabelled(&out, "Impact", f.ImpactText())
		writeLabelled(&out, "Who", f.WhoLines()...)
		writeLabelled(&out, "Evidence", f.Evidence...)
		writeLabelled(&out, "SQL", f.Statements...)
		writeLabelled(&out, "Cost", f.Cost)
		writeRemedy(&out, f.Remedy)
		writeLabelled(&out, "Gain", f.GainText())
		writeLabelled(&out, "Risk", f.Risk)
	}
	for _, change := range harmful {
		out.WriteString("\nWORSE AFTER A CHANGE\n")
		writeLabelled(&out, "Proof", change.Sentence())
		writeRemedy(&out, advice.Remedy{advice.Part{Words: "To take the change back, run:", Paste: change.WayBack()}})
	}
	for _, group := range diagnose.GroupByReason(unchecked) {
		out.WriteString("\nNOT CHECKED\n")
		writeLabelled(&out, "Findings", strings.Join(group.IDs, ", "))
		writeLabelled(&out, "Because", group.Reason)
	}
	return out.String()
}

func subject(s pgstat.Snapshot) string {
	switch {
	case s.Only != "":
		return s.Focus + "@" + s.Address
	case len(s.Databases.Value) == 0:
		return s.Address
	}
	return units.Plural(int64(len(s.Databases.Value)), "database") + " at " + s.Address
}

// writeRemedy does not wrap the lines that are to be pasted.
func writeRemedy(out *strings.Builder, remedy advice.Remedy) {
	label := "Remedy"
	for _, paragraph := range remedy.Paragraphs() {
		writeLabelled(out, label, paragraph.Words)
		if paragraph.Paste != "" {
			fmt.Fprintf(out, "%14s%s\n", "", plain.Line(paragraph.Paste))
		}
		label = ""
	}
}

// writeLabelled wraps paragraphs beside a label.
func writeLabelled(out *strings.Builder, label string, paragraphs ...string) {
	const width = 67
	indent := ""
	if len(paragraphs) > 1 {
		indent = "  "
	}
	for _, paragraph := range paragraphs {
		if paragraph == "" {
			continue
		}
		for _, line := range plain.Wrap(plain.Line(paragraph), width, indent) {
			fmt.Fprintf(out, "  %-10s%s\n", label, line)
			label = ""
		}
	}
}
