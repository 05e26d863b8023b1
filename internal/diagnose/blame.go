package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
)

// hasFileEvents is false from another host, and on a kernel that gives none.
func hasFileEvents(s Subject) bool { return s.DB.ChurnStatements.Missing == nil }

func caught(s Subject) []pgstat.ChurnStatement {
	if hasFileEvents(s) {
		return s.DB.ChurnStatements.OrZero()
	}
	return s.DB.SampledChurn.OrZero()
}

func caughtIn(s Subject, act pgstat.Act) []pgstat.ChurnStatement {
	return filter(caught(s), func(seen pgstat.ChurnStatement) bool { return seen.Act == act })
}

// A tally is the caught statements that have something in common, such as their client.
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

// caughtClients are those that were caught in an act, the worst first.
func caughtClients(s Subject, act pgstat.Act) []tally {
	// A look that comes a moment late can mistake the next statement for the one that did it, but seldom. A lock is no such guess.
	const repeatedly = 3
	all := caughtIn(s, act)
	client := func(seen pgstat.ChurnStatement) string { return seen.String() }
	everybody := tallyBy(all, client)
	if len(everybody) == 1 && len(all) >= repeatedly || !hasFileEvents(s) {
		return everybody // even if no statement was caught
	}
	inTime := tallyBy(filter(all, func(seen pgstat.ChurnStatement) bool { return seen.Statement != "" }), client)
	return filter(inTime, func(t tally) bool {
		return slices.ContainsFunc(t.seen, isExplicit) || t.share >= blamedShare && len(t.seen) >= repeatedly
	})
}

// blameHabit sets Who from the statements that were caught. Without file events, the samples of the sessions may have to do.
func (f *Finding) blameHabit(s Subject, h habit) {
	var stakes []stake
	if len(h.acts) > 0 {
		for _, client := range caughtClients(s, h.acts[0]) {
			stakes = append(stakes, stake{client: client.seen[0].Client, amount: client.share})
		}
	}
	if stakes == nil && (len(h.acts) == 0 || !hasFileEvents(s)) {
		stakes = h.sampledStakes(s)
	}
	for _, session := range sessionsWhere(s, func(session *pgstat.Session) bool { return session.Database == s.DB.Name }) {
		stakes = append(stakes, stakeOf(session, 0.0))
	}
	f.blame(stakes, 0, nil)
}

// sampledStakes go by the kind of statement. That says little, so the client must be seen to have temp tables.
func (h habit) sampledStakes(s Subject) (stakes []stake) {
	users := h.users(s)
	for _, part := range h.time(s).Clients() {
		stakes = append(stakes, stake{client: part.Key, amount: part.Sessions})
	}
	for _, session := range sessionsWhere(s, func(session *pgstat.Session) bool {
		recent := session.State == "active" || s.TakenAt.Sub(session.StateSince) < 2*time.Second
		return recent && session.Database == s.DB.Name && slices.Contains(h.kinds, session.Kind) && users[pool{session.Who(), s.DB.Name}]
	}) {
		const glimpse = 0.01 // sessions
		stakes = append(stakes, stakeOf(session, glimpse))
	}
	return stakes
}

// statementsOf returns the statements that a client was caught in, the most frequent first.
// If some name the act, it leaves out the others.
func statementsOf(s Subject, act pgstat.Act, client pgstat.Client) []tally {
	const notByChance = 0.15
	all := filter(caughtIn(s, act), func(seen pgstat.ChurnStatement) bool { return seen.Client == client && seen.Statement != "" })
	tallies := tallyBy(all, func(seen pgstat.ChurnStatement) string { return seen.Statement })
	explicit := filter(tallies, func(t tally) bool { return t.seen[0].Explicit })
	if len(explicit) > 0 {
		return explicit
	}
	return filter(tallies, func(t tally) bool { return t.share >= min(notByChance, tallies[0].share) })
}
