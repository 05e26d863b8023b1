package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/pgstat"
)

// Unchecked lists the rules whose input could not be read: the reason, by id.
// A reason that holds for only some of the databases names them.
func Unchecked(s pgstat.Snapshot) map[string]string {
	gaps, applied := map[string]map[string][]string{}, map[string]int{} // the databases, by id and reason
	for v := range views(s) {
		for _, r := range rules {
			if !v.suits(r) || v.ofDatabase && !v.watched {
				continue
			}
			applied[r.id]++
			if why := r.whyUnchecked(v.Snapshot); why != "" {
				if gaps[r.id] == nil {
					gaps[r.id] = map[string][]string{}
				}
				gaps[r.id][why] = append(gaps[r.id][why], v.Database)
			}
		}
	}
	reasons := map[string]string{}
	for id, databases := range gaps {
		reasons[id] = explainGaps(databases, applied[id])
	}
	return reasons
}

// explainGaps takes the databases by reason, and the number of all that the rule is for.
func explainGaps(databases map[string][]string, all int) string {
	const mostReasons = 3
	reasons := slices.Sorted(maps.Keys(databases))
	if len(databases[reasons[0]]) == all {
		return reasons[0]
	}
	explained := reasons
	if failures := filter(reasons, clue.IsFailure); len(failures) > 0 {
		explained = failures // with the words of an expected gap, the whole text would pass for one
	}
	explained = explained[:min(len(explained), mostReasons)]
	var parts, rest []string
	for _, why := range reasons {
		if slices.Contains(explained, why) {
			parts = append(parts, fmt.Sprintf("in %s: %s", NameDatabases(databases[why]), why))
		} else {
			rest = append(rest, databases[why]...)
		}
	}
	if len(rest) > 0 {
		parts = append(parts, "also in "+NameDatabases(rest))
	}
	return strings.Join(parts, "; ")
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

// CatalogLocks describes the locks that keep everybody out of a watched database: only the first few,
// since a lock on a shared catalog is one in each.
func CatalogLocks(s pgstat.Snapshot) []string {
	const most = 3
	var locks []string
	for v := range views(s) {
		if v.watched && v.CatalogLock != "" && len(locks) < most && !slices.Contains(locks, ExplainLock(v.Snapshot)) {
			locks = append(locks, ExplainLock(v.Snapshot))
		}
	}
	return locks
}

// An UncheckedGroup is the rules that could not be checked for one reason.
type UncheckedGroup struct {
	Reason string
	IDs    []string
}

// NamesDatabases reports whether a reason from [Unchecked] holds for only some databases.
func NamesDatabases(reason string) bool { return strings.HasPrefix(reason, "in database") }

// GroupByReason sorts what [Unchecked] returned, for showing.
func GroupByReason(unchecked map[string]string) []UncheckedGroup {
	var groups []UncheckedGroup
	for _, reason := range slices.Compact(slices.Sorted(maps.Values(unchecked))) {
		ids := filter(slices.Sorted(maps.Keys(unchecked)), func(id string) bool { return unchecked[id] == reason })
		groups = append(groups, UncheckedGroup{reason, ids})
	}
	return groups
}
