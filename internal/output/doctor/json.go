// Package doctor writes the findings of one snapshot, for people and for scripts.
package doctor

import (
	"math"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/pgstat"
)

// JSON is the output of doctor --json. Its keys are only ever added to.
type JSON struct {
	Format   int       `json:"format"`
	TakenAt  time.Time `json:"taken_at"`
	Database string    `json:"database"`
	Findings []Finding `json:"findings"`
	// Unknown gives, by id, why a finding could not be looked for.
	Unknown map[string]string `json:"unknown"`
}

// A Finding is one finding in JSON.
type Finding struct {
	ID         string    `json:"id"`
	Database   *string   `json:"database"` // null for the whole cluster
	Severity   string    `json:"severity"`
	Summary    string    `json:"summary"`
	Evidence   []string  `json:"evidence"`
	Statements []string  `json:"statements"`
	Cost       string    `json:"cost"`
	Remedy     string    `json:"remedy"`
	Risk       string    `json:"risk"`
	Fixable    bool      `json:"fixable"`
	Impact     *float64  `json:"impact"` // null for a risk
	Gain       *gain     `json:"gain"`
	Who        []culprit `json:"who"`
	Cause      *string   `json:"cause"` // the id of the finding that this is a symptom of
}

type gain struct {
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

type culprit struct {
	Role        string  `json:"role"`
	Application string  `json:"application"`
	Client      string  `json:"client"`
	Sessions    int     `json:"sessions"`
	Share       float64 `json:"share"`
	PIDs        []int32 `json:"pids"`
}

// Document returns the findings for encoding as JSON.
func Document(s pgstat.Snapshot, findings []diagnose.Finding) JSON {
	document := JSON{1, s.TakenAt.UTC().Truncate(time.Second), s.Focus, []Finding{}, map[string]string{}}
	for id, gap := range diagnose.Unchecked(s) {
		document.Unknown[id] = gap.Reason
	}
	for _, f := range findings {
		document.Findings = append(document.Findings, FindingOf(f))
	}
	return document
}

// FindingOf returns a finding for encoding as JSON.
func FindingOf(f diagnose.Finding) Finding {
	out := Finding{
		ID: f.ID, Database: orNull(f.Database), Severity: f.Severity.String(), Summary: f.Summary,
		Evidence: append([]string{}, f.Evidence...), Statements: append([]string{}, f.Statements...),
		Cost: f.Cost, Remedy: f.Remedy.String(), Risk: f.Risk, Fixable: f.Fixable, Who: []culprit{}, Cause: orNull(f.Cause),
	}
	if f.Impact != nil {
		out.Impact = new(rounded(*f.Impact))
	}
	if f.Gain != nil {
		out.Gain = &gain{rounded(f.Gain.Low), rounded(f.Gain.High)}
	}
	for _, c := range f.Who {
		out.Who = append(out.Who, culprit{c.Role, c.Application, c.Address, c.Sessions, rounded(c.Share), append([]int32{}, c.PIDs...)})
	}
	return out
}

func rounded(share float64) float64 { return math.Round(share*1000) / 1000 }

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
