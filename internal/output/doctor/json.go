// Package doctor writes the findings of one snapshot, for people and for scripts.
package doctor

import (
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/pgstat"
)

// JSON is the output of doctor --json. Its keys are only ever added to.
type JSON struct {
	Format   int       `json:"format"`
	TakenAt  time.Time `json:"taken_at"`
	Database string    `json:"database"`
	Findings []finding `json:"findings"`
	// Unknown gives, by id, why a finding could not be looked for.
	Unknown map[string]string `json:"unknown"`
}

type finding struct {
	ID         string   `json:"id"`
	Database   *string  `json:"database"` // null for the whole cluster
	Severity   string   `json:"severity"`
	Summary    string   `json:"summary"`
	Evidence   []string `json:"evidence"`
	Statements []string `json:"statements"`
	Cost       string   `json:"cost"`
	Remedy     string   `json:"remedy"`
	Risk       string   `json:"risk"`
	Fixable    bool     `json:"fixable"`
}

// Document returns the findings for encoding as JSON.
func Document(s pgstat.Snapshot, findings []diagnose.Finding) JSON {
	document := JSON{1, s.TakenAt.UTC().Truncate(time.Second), s.Focus, []finding{}, map[string]string{}}
	for id, gap := range diagnose.Unchecked(s) {
		document.Unknown[id] = gap.Reason
	}
	for _, f := range findings {
		var database *string
		if f.Database != "" {
			database = &f.Database
		}
		document.Findings = append(document.Findings, finding{
			f.ID, database, f.Severity.String(), f.Summary, append([]string{}, f.Evidence...), append([]string{}, f.Statements...),
			f.Cost, f.Remedy.String(), f.Risk, f.Fixable,
		})
	}
	return document
}
