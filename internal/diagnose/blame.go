package diagnose

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pgtempest/pgtempest/pgstat"
)

func caughtIn(s Subject, act pgstat.Act) []pgstat.ChurnStatement {
	return filter(s.DB.ChurnStatements.OrZero(), func(seen pgstat.ChurnStatement) bool { return seen.Act == act })
}

// A tally is the caught statements that have something in common, such as their application.
type tally struct {
	name  string
	seen  []pgstat.ChurnStatement
	share float64 // of the weight of all
}

// tallyBy groups caught statements, the weightiest first.
func tallyBy(all []pgstat.ChurnStatement, nameOf func(pgstat.ChurnStatement) string) []tally {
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

func isExplicit(seen pgstat.ChurnStatement) bool { return seen.Explicit }

// culprits are the applications that were caught in an act, the worst first.
func culprits(s Subject, act pgstat.Act) []tally {
	// A look that comes a moment late can mistake the next statement for the one that did it, but seldom.
	const fairShare, repeatedly = 0.2, 3
	all := caughtIn(s, act)
	application := func(seen pgstat.ChurnStatement) string { return seen.Application }
	everybody := tallyBy(all, application)
	if len(everybody) == 1 && len(all) >= repeatedly {
		return everybody // even if no statement was caught
	}
	caught := tallyBy(filter(all, func(seen pgstat.ChurnStatement) bool { return seen.Statement != "" }), application)
	return filter(caught, func(t tally) bool {
		return slices.ContainsFunc(t.seen, isExplicit) || t.share >= fairShare && len(t.seen) >= repeatedly
	})
}

// statementsOf returns the statements that an application was caught in, the most frequent first.
// If some name the act, it leaves out the others.
func statementsOf(s Subject, act pgstat.Act, application string) []tally {
	const notByChance = 0.15
	all := filter(caughtIn(s, act), func(seen pgstat.ChurnStatement) bool { return seen.Application == application && seen.Statement != "" })
	tallies := tallyBy(all, func(seen pgstat.ChurnStatement) string { return seen.Statement })
	explicit := filter(tallies, func(t tally) bool { return t.seen[0].Explicit })
	if len(explicit) > 0 {
		return explicit
	}
	return filter(tallies, func(t tally) bool { return t.share >= min(notByChance, tallies[0].share) })
}
