package diagnose

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/pgstat"
)

func sightingsIn(s pgstat.Snapshot, act clue.Act) []clue.Sighting {
	return filter(clues(s).Sightings.Value, func(seen clue.Sighting) bool { return seen.Database == s.Database && seen.Act == act })
}

// A tally is the sightings that have something in common, such as their application.
type tally struct {
	name  string
	seen  []clue.Sighting
	share float64 // of the weight of all
}

// tallyBy groups sightings, the weightiest first.
func tallyBy(all []clue.Sighting, nameOf func(clue.Sighting) string) []tally {
	var total float64
	for _, seen := range all {
		total += seen.Weight
	}
	tallies := map[string]tally{}
	for _, seen := range all {
		t := tallies[nameOf(seen)]
		tallies[nameOf(seen)] = tally{nameOf(seen), append(t.seen, seen), t.share + seen.Weight/total}
	}
	return slices.SortedFunc(maps.Values(tallies),
		func(a, b tally) int { return cmp.Or(cmp.Compare(b.share, a.share), cmp.Compare(a.name, b.name)) })
}

func isExplicit(seen clue.Sighting) bool { return seen.Explicit }

// culprits are the applications that were caught in an act, the worst first.
func culprits(s pgstat.Snapshot, act clue.Act) []tally {
	// A look that comes a moment late can mistake the next statement for the one that did it, but seldom.
	const fairShare, repeatedly = 0.2, 3
	all := sightingsIn(s, act)
	application := func(seen clue.Sighting) string { return seen.Application }
	everybody := tallyBy(all, application)
	if len(everybody) == 1 && len(all) >= repeatedly {
		return everybody // even if no statement was caught
	}
	caught := tallyBy(filter(all, func(seen clue.Sighting) bool { return seen.Statement != "" }), application)
	return filter(caught, func(t tally) bool {
		return slices.ContainsFunc(t.seen, isExplicit) || t.share >= fairShare && len(t.seen) >= repeatedly
	})
}

// statementsOf returns the statements that an application was caught in, the most frequent first.
// If some name the act, it leaves out the others.
func statementsOf(s pgstat.Snapshot, act clue.Act, application string) []tally {
	const notByChance = 0.15
	all := filter(sightingsIn(s, act), func(seen clue.Sighting) bool { return seen.Application == application && seen.Statement != "" })
	tallies := tallyBy(all, func(seen clue.Sighting) string { return seen.Statement })
	explicit := filter(tallies, func(t tally) bool { return t.seen[0].Explicit })
	if len(explicit) > 0 {
		return explicit
	}
	return filter(tallies, func(t tally) bool { return t.share >= min(notByChance, tallies[0].share) })
}
