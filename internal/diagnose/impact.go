package diagnose

import (
	"fmt"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// price makes a finding a cost: a part of the server's time, of which its remedy saves some.
// A zero gain is not known. It reports whether the cost is large. That is a warning only if it also lasts.
func (f *Finding) price(s Subject, part pgstat.ServerTime, saves pgstat.Gain) (large bool) {
	if !s.ServerTime.Known() {
		return true // what cannot be measured is judged by the rule's own marks
	}
	share := shareOfServer(s, part)
	f.Impact, f.Estimated = &share, part.Estimated()
	if saves != (pgstat.Gain{}) {
		f.Gain = new(saves.Times(share))
	}
	return isLarge(s, part)
}

// shareOfServer allows for an estimate that is more than all that was sampled.
func shareOfServer(s Subject, part pgstat.ServerTime) float64 {
	if part.Sessions() > s.ServerTime.Value.Sessions() {
		return 1
	}
	return part.ShareOf(s.ServerTime.Value)
}

// isLarge has two marks: a share of an idle server is nothing, and a small share of a large one can be a whole core.
func isLarge(s Subject, part pgstat.ServerTime) bool {
	const largeShare, leastSessions, manySessions = 0.05, 0.01, 1
	return shareOfServer(s, part) >= largeShare && part.Sessions() >= leastSessions || part.Sessions() >= manySessions
}

// estimateOf is time that no sample has shown.
func estimateOf(sessions float64) pgstat.ServerTime {
	return pgstat.ServerTime{{Wait: pgstat.Wait{Sessions: sessions}, Estimated: true}}
}

// hasLasted is for a cost that has no log of its own. It reports whether the averages cover enough time to stand for more than a moment.
func hasLasted(s Subject) bool { return s.WatchedFor == 0 || s.WatchedFor >= shortestProof }

// warnIf raises a finding to a warning.
func (f *Finding) warnIf(harmful bool) {
	if harmful {
		f.Severity = max(f.Severity, Warning)
	}
}

// ImpactText is "31% of server time", or empty for a risk.
func (f Finding) ImpactText() string {
	switch {
	case f.Impact == nil:
		return ""
	case *f.Impact < 0.01:
		return "under 1% of server time"
	case f.Estimated:
		return "roughly " + units.Percent(*f.Impact) + " of server time"
	}
	return units.Percent(*f.Impact) + " of server time"
}

// GainText is "12% to 25% of server time", or empty if that is not known.
func (f Finding) GainText() string {
	switch {
	case f.Gain == nil:
		return ""
	case f.Gain.High < 0.01:
		return "under 1% of server time"
	}
	text := fmt.Sprintf("%.0f%% to %.0f%% of server time", 100*f.Gain.Low, 100*f.Gain.High)
	if last := len(f.Remedy) - 1; last >= 0 && f.Remedy[last].Part().Vendor && !f.Fixable {
		text += ", if the SQL changes"
	}
	if f.Impact != nil && f.Gain.High > *f.Impact+0.005 {
		text += ". The impact leaves out waits inside the kernel, so the gain can be more"
	}
	return text
}
