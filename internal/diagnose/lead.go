package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/advice"
)

// A Lead is the few lines that come before the findings: what to look at first, and what to do about it.
type Lead struct {
	Finding
	// Cure is the finding whose remedy to begin with. It is the same one, or a symptom of it.
	Cure Finding
}

// LeadOf takes findings in their order. It reports false if none is a warning or worse.
func LeadOf(findings []Finding) (Lead, bool) {
	first := slices.IndexFunc(findings, func(f Finding) bool { return f.Severity > Info })
	if first < 0 {
		return Lead{}, false
	}
	lead := Lead{findings[first], findings[first]}
	if lead.ID != ChurnPattern {
		return lead, true
	}
	// Only the application's developers can change a habit. The operator begins with the symptom that gains the most.
	var best float64
	for _, f := range findings[first+1:] {
		if f.Cause != "" && f.Database == lead.Database && f.Fixable && f.Severity > Info && f.Gain != nil && f.Gain.High > best {
			lead.Cure, best = f, f.Gain.High
		}
	}
	return lead, true
}

// A Row is a line of a [Lead], with its label.
type Row struct {
	Label, Text string
	IsCure      bool
}

// Action is the first sentence of the cure. A line to paste is left to the finding.
func (l Lead) Action(words func(advice.Remedy) string) string {
	first, paste, _ := strings.Cut(words(l.Cure.Remedy[:min(1, len(l.Cure.Remedy))]), "\n")
	if paste != "" {
		return first + " see the remedy of " + l.Cure.ID + "."
	}
	if end := strings.Index(first, ". "); end > 0 {
		return first[:end+1]
	}
	return first
}

// Rows leaves out what is not known. It takes the function that puts a remedy into words.
func (l Lead) Rows(words func(advice.Remedy) string) []Row {
	var who string
	if culprit, ok := l.Culprit(); ok {
		who = culprit.Name()
	}
	if l.Platform != "" && who != "" {
		who = l.Platform + ", as " + who
	}
	problem := Row{Label: "Problem", Text: l.Summary}
	if l.Impact != nil {
		problem = Row{Label: "Impact", Text: l.ImpactText() + ", for " + l.ID}
	}
	return filter([]Row{
		{Label: "Database", Text: cmp.Or(l.Database, "the whole cluster")},
		{Label: "Who", Text: who},
		problem,
		{"Do first", l.Action(words), true},
		{"Gain", l.Cure.GainText(), true},
	}, func(row Row) bool { return row.Text != "" })
}
