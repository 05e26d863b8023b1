package visit

import (
	"cmp"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
)

// A candidate is a database's figures in a snapshot, with what else decides when it is visited.
type candidate struct {
	*pgstat.Database
	listed  collect.ListedDatabase
	last    lastVisit
	trouble float64

	isFocus, inUse, closed, old bool
	worked                      time.Time // when it was last seen at work
	lacksPlatform               bool      // which its temp tables may show
	// What the host tells needs no visit.
	hostKnowsChurn, hostKnowsSizes bool
	hostBytes                      int64
}

// A lastVisit is when a database was last entered, and how large its catalogs were on the host then.
type lastVisit struct {
	at           time.Time
	count        int
	early        bool // too early for the costly readings
	failed, gone bool
	hostBytes    int64
}

// recentWork is how long after its last write a database counts as working.
const recentWork = 10 * time.Second

func (c *candidate) working(now time.Time) bool { return now.Sub(c.worked) < recentWork }

// owesReading reports whether a snapshot is incomplete without another visit. A rate takes two.
func (c *candidate) owesReading(now time.Time, effort pgstat.Effort, needsRates bool) bool {
	lacksChurn := !c.hostKnowsChurn && (c.working(now) || c.isFocus)
	switch c.last.count {
	case 0:
		return c.isFocus || lacksChurn || c.lacksPlatform || !c.hostKnowsSizes || effort >= pgstat.Complete
	case 1:
		return needsRates && !c.closed && (lacksChurn || c.last.failed || c.working(now) && effort >= pgstat.Complete)
	}
	return false
}

// A pace is the periods of the slow and the rare cadence.
type pace struct{ slow, rare time.Duration }

// rest returns the time between visits, and whether anything but routine calls for them.
func (c *candidate) rest(now time.Time, p pace) (rest time.Duration, hasReason bool) {
	const someChurn, muchGrowth = 20, 4 * units.MiB
	working, visited := c.working(now), c.last.count > 0
	// The rarest readings rest for two minutes, so the first visit after a change may not make them.
	changed := c.worked.After(c.last.at.Add(-2 * time.Minute))
	wrong := c.last.failed || c.old || c.Ownership.Value.Leftover.Files > 0 || c.Orphans.Value.Tables > 0 || wasted(c.Database) >= muchGrowth
	growth := c.hostBytes - cmp.Or(c.last.hostBytes, freshCatalogs)
	unmeasured := len(worthMeasuring(c.Catalogs.Value)) > 0 && !c.Bloat.Known()
	switch {
	case c.last.count == 1 && !c.hostKnowsChurn && (working || c.isFocus):
		return time.Second, true // for its first rate
	case c.isFocus && (c.last.early || c.last.failed || working && (!c.hostKnowsChurn || !c.hostKnowsSizes)):
		return p.slow, true
	case working && (c.isFocus || !c.hostKnowsChurn), c.Churn.OrZero().PerSecond() >= someChurn,
		c.hostKnowsSizes && (growth > muchGrowth || visited && growth < -muchGrowth):
		return p.rare, true
	case c.isFocus, wrong && changed:
		return 30 * time.Second, true
	case wrong, unmeasured, !c.hostKnowsSizes && (changed || !visited):
		return 2 * time.Minute, true
	case changed || c.inUse:
		return 5 * time.Minute, false
	}
	return time.Hour, false
}

// mostOverdue picks, among the others, the one with the best reason for a visit, and the one whose routine visit is next.
func mostOverdue(candidates []*candidate, now time.Time, p pace) (withReason, routine *candidate) {
	var best, bestRoutine float64
	for _, c := range candidates {
		unseen := min(now.Sub(c.last.at), 24*time.Hour)
		rest, hasReason := c.rest(now, p)
		if c.isFocus || unseen < rest {
			continue
		}
		overdue := unseen.Seconds() / rest.Seconds() * (1 + c.trouble)
		if hasReason && overdue > best {
			withReason, best = c, overdue
		} else if !hasReason && overdue > bestRoutine {
			routine, bestRoutine = c, overdue
		}
	}
	return withReason, routine
}
