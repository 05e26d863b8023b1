package proof

import (
	"fmt"
	"math"
	"time"

	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Change is something that pgtempest does to a database to make it cheaper. Its values are stored, and promised in JSON.
type Change string

// The changes. Those of a setting have its name.
const (
	RAMDisk     Change = state.ChangeRAMDisk
	WorkMem     Change = pgstat.WorkMem
	TempBuffers Change = "temp_buffers"
	Vacuuming   Change = state.ChangeVacuuming
)

// Words names the change in a sentence or a table.
func (c Change) Words() string {
	if c == RAMDisk {
		return "RAM disk"
	}
	return string(c)
}

// A Verdict tells whether a change paid. Its values are promised in JSON.
type Verdict string

// The verdicts.
const (
	Gain       Verdict = "gain"
	NoChange   Verdict = "no_change"
	Worse      Verdict = "worse"
	CannotTell Verdict = "cannot_tell"
)

// Words is the verdict for a table.
func (v Verdict) Words() string {
	return map[Verdict]string{Gain: "gain", NoChange: "no change", Worse: "worse", CannotTell: "cannot tell"}[v]
}

// A Row is the proof of one change in one database.
type Row struct {
	Database string
	Change   Change
	// Undone is zero while the change stands.
	At, Undone time.Time
	Verdict    Verdict
	// Ratio is the CPU that the same work takes after the change, over what it took before: 0.8 is a fifth less.
	// The true figure is between Low and High. All three are zero if nothing could be measured.
	Ratio, Low, High float64
	// Reason is whole sentences: what was measured, or why nothing was.
	Reason string
	// Lasting tells the service's vacuuming, which can be stopped, from that of one fix.
	Lasting bool
}

// Measured reports whether the row has a ratio.
func (r Row) Measured() bool { return r.Ratio > 0 }

// Cost is the ratio with its range, as "-21% (-25% to -17%)", or "unknown".
func (r Row) Cost() string {
	if !r.Measured() {
		return "unknown"
	}
	percent := func(ratio float64) int { return int(math.Round(100 * (ratio - 1))) }
	return fmt.Sprintf("%+d%% (%+d%% to %+d%%)", percent(r.Ratio), percent(r.Low), percent(r.High))
}

// Sentence tells in one sentence whether the change paid.
func (r Row) Sentence() string {
	subject := fmt.Sprintf("The change of %s in %s", r.Change, r.Database)
	switch r.Change {
	case RAMDisk:
		subject = "The RAM disk of " + r.Database
	case Vacuuming:
		subject = "Vacuuming the catalogs of " + r.Database
	}
	if !r.Undone.IsZero() {
		subject += ", since undone,"
	}
	off := func(ratio float64) string { return fmt.Sprintf("%.0f%%", 100*math.Abs(ratio-1)) }
	switch r.Verdict {
	case Gain:
		return fmt.Sprintf("%s paid: the same work needs %s less CPU (%s to %s).", subject, off(r.Ratio), off(r.High), off(r.Low))
	case Worse:
		return fmt.Sprintf("%s made things worse: the same work needs %s more CPU (%s to %s).", subject, off(r.Ratio), off(r.Low), off(r.High))
	case NoChange:
		return fmt.Sprintf("%s made no difference: the CPU for the same work changed by %s.", subject, r.Cost())
	}
	return subject + " cannot be judged from what was measured."
}

// WayBack is the command that takes the change back. It is empty unless the change made things worse and still stands.
func (r Row) WayBack() string {
	switch {
	case r.Verdict != Worse || !r.Undone.IsZero() || r.Change == Vacuuming && !r.Lasting:
		return ""
	case r.Change == RAMDisk:
		return "pgtempest undo --only " + quote.Shell(r.Database)
	case r.Change == Vacuuming:
		return "pgtempest watch --vacuum-catalogs=false --enable"
	}
	return advice.RevertLine(string(r.Change), r.Database)
}
