package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// IdlePoolCost is the id of idle sessions that spend CPU on the churn of others.
const IdlePoolCost = "idle-pool-cost"

func init() {
	register(rule{id: IdlePoolCost, priority: slowness, check: idlePoolCost, sampled: true, whyUnchecked: func(s Subject) *pgstat.Reason {
		return cmp.Or(s.SessionCosts.Missing, s.Waits.Missing)
	}})
}

func idlePoolCost(s Subject) (Finding, bool) {
	const leastCores, leastShare, leastSessions = 0.1, 0.1, 20
	costs := s.SessionCosts.OrZero()
	if costs.IdleCores < leastCores || costs.IdleCores < leastShare*costs.AllCores || costs.IdleSessions < leastSessions {
		return Finding{}, false
	}
	var churn, analyzed float64
	for _, d := range s.Databases.OrZero() {
		churn, analyzed = churn+d.Churn.OrZero().PerSecond(), analyzed+d.Analyzed.OrZero()
	}
	// A reload wakes idle sessions too, but only once.
	if churn < heavyChurn/5 && analyzed < heavyChurn {
		return Finding{}, false
	}
	f := Finding{
		Severity: Warning,
		Summary: fmt.Sprintf("%s take %s of the sessions' CPU, to follow others' churn",
			units.Plural(costs.IdleSessions, "idle session"), units.Percent(costs.IdleCores/costs.AllCores)),
		Cost: "Each change to a catalog is announced to every session, in every database, and idle ones wake up to read it. " +
			"No wait event shows that, and a RAM disk does not help.",
		Risk: "A session that is closed loses its temp tables. A pool that is too small makes clients wait.",
	}
	f.note("they ran no statement and used %.2f cores, of %.2f for all sessions", costs.IdleCores, costs.AllCores)
	f.note("each second %s temp relations are created or truncated in the cluster", perSecond(churn))
	idle := map[string]int64{}
	for _, session := range sessionsWhere(s, func(s *pgstat.Session) bool { return s.State == "idle" }) {
		idle[applicationName(session.Application)+" in "+session.Database]++
	}
	var lines []string
	largestFirst := func(a, b string) int { return cmp.Or(cmp.Compare(idle[b], idle[a]), cmp.Compare(a, b)) }
	for _, pool := range slices.SortedFunc(maps.Keys(idle), largestFirst) {
		lines = append(lines, fmt.Sprintf("%s has %s", pool, units.Plural(idle[pool], "idle session")))
	}
	f.noteEach(lines)
	busy, _ := waiting(s, func(pgstat.Wait) bool { return true })
	const headroom, smallestPool = 3, 10
	enough := max(smallestPool, int(math.Ceil(headroom*busy)))
	f.advise("On average %s sessions are busy, so about %d connections in all would do.", units.Figure(busy), enough)
	f.advise("Have the pool close the others: in PgBouncer, set min_pool_size = 0 and server_idle_timeout = 60. Less churn helps as much.")
	return f, true
}
