// Package diagnose turns a snapshot into findings. A rule is one small value in
// a file of its own, and looks at nothing but the snapshot.
package diagnose

import (
	"cmp"
	"slices"

	"github.com/pgtempest/pgtempest/pgstat"
)

// A Severity is how much a finding matters. Its values are stored in history.
type Severity int

// The severities, least first.
const (
	Info Severity = iota
	Warning
	Critical
)

func (s Severity) String() string { return [...]string{"info", "warning", "critical"}[s] }

// A Finding is one thing that is wrong, or worth knowing. Its text may hold
// names from the server, and must be made safe before it is shown.
type Finding struct {
	ID       string
	Severity Severity
	Summary  string   // one line, at best under 76 characters
	Evidence []string // figures, one statement to a line
	// Statements are the only place for statement text, which history and metrics never hold.
	Statements []string
	Cost       string // what it does to the server
	Remedy     string
	Risk       string // of the remedy
	// Fixable is set when pgtempest fix can carry out the remedy.
	Fixable bool
}

type rule struct {
	id    string
	check func(pgstat.Snapshot) (Finding, bool)
}

var rules []rule

// Findings applies every rule, and returns what they find, worst first.
func Findings(s pgstat.Snapshot) []Finding {
	var findings []Finding
	for _, r := range rules {
		if finding, found := r.check(s); found {
			finding.ID = r.id
			findings = append(findings, finding)
		}
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(b.Severity, a.Severity) })
	return findings
}
