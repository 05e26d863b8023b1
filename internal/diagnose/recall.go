package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// InDoubt reports whether a longer look could change the verdict of one of some rules, or of any if none is named.
func InDoubt(s *pgstat.Snapshot, ids ...string) bool {
	for _, r := range rules {
		if r.inDoubt == nil || len(ids) > 0 && !slices.Contains(ids, r.id) {
			continue
		}
		for subject := range r.scope.subjects(s) {
			if r.inDoubt(subject) {
				return true
			}
		}
	}
	return false
}

// A Memory holds the costs that came and went before a snapshot, as history has them.
type Memory struct{ costs []*remembered }

type remembered struct {
	Finding     // the latest of its worst severity
	first, last time.Time
	spells      int
	longestLull time.Duration
}

// Add takes the findings of one moment. The moments must come in order.
func (m *Memory) Add(at time.Time, findings []Finding) {
	const sameSpell = 20 * time.Second
	for _, f := range findings {
		if f.Impact == nil || !ruleOf(f.ID).sampled {
			continue
		}
		i := slices.IndexFunc(m.costs, func(r *remembered) bool { return r.Title() == f.Title() })
		if i < 0 {
			i, m.costs = len(m.costs), append(m.costs, &remembered{first: at, last: at, spells: 1})
		}
		r := m.costs[i]
		if lull := at.Sub(r.last); lull > sameSpell {
			r.spells, r.longestLull = r.spells+1, max(r.longestLull, lull)
		}
		if f.Severity >= r.Severity {
			r.Finding = f
		}
		r.last = at
	}
}

// Findings is the package's [Findings], with the costs that were seen during the look, or that keep coming back.
func (m *Memory) Findings(s pgstat.Snapshot) []Finding {
	findings := Findings(s)
	for _, r := range m.costs {
		gone := s.TakenAt.Sub(r.last)
		if gone > max(s.WatchedFor+holdTime, 2*r.longestLull) || r.Database != "" && !s.Watches(r.Database) {
			continue
		}
		i := slices.IndexFunc(findings, func(f Finding) bool { return f.Title() == r.Title() })
		if i >= 0 && findings[i].Severity >= r.Severity {
			continue
		}
		f := r.Finding
		f.Evidence = slices.Clone(f.Evidence)
		when := "it was first seen " + units.Duration(s.TakenAt.Sub(r.first)) + " ago"
		if r.spells > 1 {
			when = fmt.Sprintf("it happened %d times in the last %s", r.spells, units.Duration(s.TakenAt.Sub(r.first)))
		}
		f.note("these figures are from %s ago; %s", units.Duration(gone), when)
		if i >= 0 {
			findings[i] = f
		} else {
			findings = append(findings, f)
		}
	}
	return Ordered(findings)
}
