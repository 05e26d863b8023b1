package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/pgstat"
)

// A Gap is why a rule could not be checked.
type Gap struct {
	Reason string // it names the databases if the gap is Partial
	// Failed is set if a reading failed, and was not just out of reach or left out. Partial is set if other databases were checked.
	Failed, Partial bool
}

// Unchecked lists the rules whose input could not be read, by id.
func Unchecked(s pgstat.Snapshot) map[string]Gap {
	gaps := map[string]Gap{}
	for _, r := range rules {
		byReason, applied := map[pgstat.Reason][]string{}, 0
		for subject := range min(r.scope, watchedDatabase).subjects(&s) {
			applied++
			why := r.whyUnchecked(subject)
			if why == nil && r.needsToSee != nil {
				why = subject.DB.Build.OrZero().Hides(r.needsToSee...)
			}
			if why != nil {
				byReason[*why] = append(byReason[*why], subject.name())
			}
		}
		if len(byReason) > 0 {
			gaps[r.id] = explainGap(byReason, applied)
		}
	}
	return gaps
}

func (s Subject) name() string {
	if s.DB == nil {
		return ""
	}
	return s.DB.Name
}

// explainGap takes the databases by reason, and the number of all that the rule is for. Failures come first.
func explainGap(databases map[pgstat.Reason][]string, all int) Gap {
	const mostReasons = 3
	reasons := slices.SortedFunc(maps.Keys(databases), func(a, b pgstat.Reason) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Text, b.Text))
	})
	failed := reasons[0].IsFailure()
	if len(databases[reasons[0]]) == all {
		return Gap{Reason: reasons[0].Text, Failed: failed}
	}
	var parts, rest []string
	for i, why := range reasons {
		if i < mostReasons && why.IsFailure() == failed {
			parts = append(parts, fmt.Sprintf("in %s: %s", NameDatabases(databases[why]), why.Text))
		} else {
			rest = append(rest, databases[why]...)
		}
	}
	if len(rest) > 0 {
		parts = append(parts, "also in "+NameDatabases(rest))
	}
	return Gap{Reason: strings.Join(parts, "; "), Failed: failed, Partial: true}
}

// NameDatabases names the first few: "database erp", "databases a, b, c, d, e and 7 more".
func NameDatabases(names []string) string {
	switch more := len(names) - maxListed; {
	case len(names) == 1:
		return "database " + names[0]
	case more > 0:
		return fmt.Sprintf("databases %s and %d more", strings.Join(names[:maxListed], ", "), more)
	}
	return "databases " + strings.Join(names, ", ")
}

// An UncheckedGroup is the rules that could not be checked for one reason.
type UncheckedGroup struct {
	Gap
	IDs []string
}

// GroupByReason sorts what [Unchecked] returned, for showing.
func GroupByReason(unchecked map[string]Gap) []UncheckedGroup {
	var groups []UncheckedGroup
	gaps := slices.SortedFunc(maps.Values(unchecked), func(a, b Gap) int { return cmp.Compare(a.Reason, b.Reason) })
	for _, gap := range slices.Compact(gaps) {
		ids := filter(slices.Sorted(maps.Keys(unchecked)), func(id string) bool { return unchecked[id] == gap })
		groups = append(groups, UncheckedGroup{gap, ids})
	}
	return groups
}
