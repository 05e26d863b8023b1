package report

import (
	"math"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/doctor"
	"github.com/pgtempest/pgtempest/internal/output/proof"
)

// JSON is the output of report --json. Its keys are only ever added to.
type JSON struct {
	Format   int           `json:"format"`
	From     time.Time     `json:"from"`
	To       time.Time     `json:"to"`
	Verdict  string        `json:"verdict"`
	Findings []findingJSON `json:"findings"`
	Proof    []proofJSON   `json:"proof"`
	// Unknown gives, by id, why a finding could not be looked for now.
	Unknown map[string]string `json:"unknown"`
}

type findingJSON struct {
	doctor.Finding
	FirstSeen time.Time `json:"first_seen"`
	LastSeen  time.Time `json:"last_seen"`
}

type proofJSON struct {
	Database string        `json:"database"`
	Change   proof.Change  `json:"change"`
	At       time.Time     `json:"at"`
	Undone   *time.Time    `json:"undone"`
	Verdict  proof.Verdict `json:"verdict"`
	Ratio    *float64      `json:"ratio"`
	Low      *float64      `json:"low"`
	High     *float64      `json:"high"`
	Reason   string        `json:"reason"`
}

func (p *Period) json(answer []string, troubles []trouble, changes []proof.Row, unchecked map[string]diagnose.Gap) JSON {
	utc := func(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }
	rounded := func(x float64) *float64 { return new(math.Round(1000*x) / 1000) }
	out := JSON{1, utc(p.from), utc(p.to), strings.Join(answer, " "), []findingJSON{}, []proofJSON{}, map[string]string{}}
	for _, t := range troubles {
		out.Findings = append(out.Findings, findingJSON{doctor.FindingOf(t.Finding), utc(t.first()), utc(t.last())})
	}
	for _, r := range changes {
		row := proofJSON{Database: r.Database, Change: r.Change, At: utc(r.At), Verdict: r.Verdict, Reason: r.Reason}
		if !r.Undone.IsZero() {
			row.Undone = new(utc(r.Undone))
		}
		if r.Measured() {
			row.Ratio, row.Low, row.High = rounded(r.Ratio), rounded(r.Low), rounded(r.High)
		}
		out.Proof = append(out.Proof, row)
	}
	for id, gap := range unchecked {
		out.Unknown[id] = gap.Reason
	}
	return out
}
