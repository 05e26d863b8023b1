package diagnose

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/platform"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// IdlePoolCost is the id of idle sessions that spend CPU on the churn of others.
const IdlePoolCost = "idle-pool-cost"

func init() {
	register(rule{
		id: IdlePoolCost, priority: slowness, check: idlePoolCost, sampled: true, causes: []string{ChurnPattern},
		about:        "Idle sessions use CPU to follow the catalog changes of others",
		whyUnchecked: func(s Subject) *pgstat.Reason { return cmp.Or(s.SessionCosts.Missing, s.ServerTime.Missing) },
		inDoubt: func(s Subject) bool {
			_, found := idlePoolCost(s)
			return found && !hasLasted(s)
		},
	})
}

func idlePoolCost(s Subject) (Finding, bool) {
	const leastCores, leastShare, leastSessions = 0.1, 0.1, 20
	all := s.ServerTime.OrZero()
	idle := all.Where(func(w *pgstat.Work) bool { return w.Idle })
	var cores float64
	for _, d := range s.Databases.OrZero() {
		cores += d.CPU.OrZero()
	}
	if idle.Sessions() < max(leastCores, leastShare*cores) || !s.SessionCosts.Known() {
		return Finding{}, false
	}
	count := int64(len(sessionsWhere(s, func(session *pgstat.Session) bool {
		return session.State == "idle" && s.TakenAt.Sub(session.StateSince) > time.Second
	})))
	var churn, analyzed float64
	for _, d := range s.Databases.OrZero() {
		churn, analyzed = churn+stormOf(s.in(d.Name)).PerSecond(), analyzed+d.Analyzed.OrZero()
	}
	// A reload wakes idle sessions too, but only once.
	if count < leastSessions || churn < heavyChurn/5 && analyzed < heavyChurn {
		return Finding{}, false
	}
	f := Finding{
		Summary: fmt.Sprintf("%s take %s of the sessions' CPU, to follow the catalog changes of others",
			units.Plural(count, "idle session"), units.Percent(idle.Sessions()/max(cores, idle.Sessions()))),
		Cost: "Each change to a catalog is announced to every session, in every database, and idle ones wake up to read it. " +
			"No wait event shows that, and a RAM disk does not help.",
		Risk: "A session that is closed loses its temp tables. A pool that is too small makes clients wait.",
	}
	f.warnIf(f.price(s, idle, pgstat.Gain{Low: 0.5, High: 0.95}) && hasLasted(s))
	f.blameTime(s, idle)
	f.nameCulprit(", above all ")
	f.note("the idle sessions ran no statement and used %.2f cores, of %.2f for all sessions", idle.Sessions(), cores)
	f.note("each second %s temp relations are created or truncated in the cluster", perSecond(churn))
	busy := all.Sessions() - idle.Sessions()
	const headroom, smallestPool = 3, 10
	enough := max(smallestPool, int(math.Ceil(headroom*busy)))
	if !f.proposeLevers(s, platform.FewerIdleSessions) {
		f.adviseReconnect(s, "Have the pool close its idle connections: in PgBouncer, set min_pool_size = 0 and server_idle_timeout = 60.")
	}
	f.advise("On average %s sessions are busy, so about %d connections in all would do. Less churn helps as much.", units.Figure(busy), enough)
	return f, true
}
