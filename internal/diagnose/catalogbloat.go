package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// CatalogBloat is the id of system catalogs that are far larger than their rows need.
const CatalogBloat = "catalog-bloat"

func init() {
	register(rule{
		id: CatalogBloat, priority: slowness, scope: watchedDatabase, check: catalogBloat,
		about:        "System catalogs are at least twice the size that their rows need",
		whyUnchecked: func(s Subject) *pgstat.Reason { return s.DB.Bloat.WhyUnknown() },
		causes:       []string{VacuumHeldBack, ChurnPattern},
	})
}

const (
	// A table or index is bloated when it is this many times its true size, and wastes this much.
	bloatFactor, leastWaste = 2, units.MiB
	// Waste is a warning from the first mark if it gets worse, and from the second in any case.
	wasteThatMayGrow, wasteWarning, wasteCritical = 16 * units.MiB, 256 * units.MiB, units.GiB
)

const reload = "SELECT pg_reload_conf();"

func waste(b pgstat.Bloat) int64 { return b.Bytes - b.Compact }

// bloated lists the bloated tables and indexes, the most wasteful first.
func bloated(s Subject) []pgstat.Bloat {
	relations := filter(s.DB.Bloat.OrZero(), func(b pgstat.Bloat) bool {
		// Sizes are read more often than bloat. If the catalog has shrunk since, the estimate is out of date.
		shrunk := slices.ContainsFunc(s.DB.Catalogs.OrZero(), func(c pgstat.Catalog) bool {
			return c.Name == b.Catalog && (c.Bytes < b.Bytes || b.Name == c.Name && c.HeapBytes < b.Bytes/2)
		})
		return b.Bytes >= bloatFactor*b.Compact && waste(b) >= leastWaste && !shrunk
	})
	slices.SortStableFunc(relations, func(a, b pgstat.Bloat) int { return cmp.Compare(waste(b), waste(a)) })
	return relations
}

// BloatedCatalogs names the catalogs that are bloated or have a bloated index, the worst first.
func BloatedCatalogs(s Subject) []string {
	var names []string
	for _, b := range bloated(s) {
		if !slices.Contains(names, b.Catalog) {
			names = append(names, b.Catalog)
		}
	}
	return names
}

// bloatedCatalogStatistics prefers the snapshot's figures, which are fresher, but cover only some catalogs.
func bloatedCatalogStatistics(s Subject) []pgstat.Catalog {
	names := BloatedCatalogs(s)
	catalogs := filter(s.DB.Catalogs.OrZero(), func(c pgstat.Catalog) bool { return slices.Contains(names, c.Name) })
	for _, b := range bloated(s) {
		if !slices.ContainsFunc(catalogs, func(c pgstat.Catalog) bool { return c.Name == b.Catalog }) {
			catalogs = append(catalogs, pgstat.Catalog{Name: b.Catalog, DeadRows: b.DeadRows, Vacuumed: b.Vacuumed})
		}
	}
	return catalogs
}

func deadRows(catalogs []pgstat.Catalog) (total int64) {
	for _, c := range catalogs {
		total += c.DeadRows
	}
	return total
}

// hasDeadRows does not believe counters that know of neither dead rows nor a vacuum in bloated catalogs: those were reset.
func hasDeadRows(bloated []pgstat.Catalog) bool {
	vacuumed := slices.ContainsFunc(bloated, func(c pgstat.Catalog) bool { return !c.Vacuumed.IsZero() })
	return deadRows(bloated) >= manyDeadRows || len(bloated) > 0 && !vacuumed
}

func catalogBloat(s Subject) (Finding, bool) {
	relations := bloated(s)
	if len(relations) == 0 {
		return Finding{}, false
	}
	f := Finding{
		Cost: "Planning, DDL and new connections read the catalogs, so all of them slow down, and dead rows crowd shared_buffers. " +
			"A RAM disk does not help.",
		Remedy: advice.Remedy{
			fix(CatalogBloat).Run("", " to vacuum the catalogs, which makes the space reusable."),
			advice.Command{Job: advice.Rewrite, Finding: CatalogBloat}.Run("To give the space back with VACUUM FULL, ", "."),
		},
		Risk:    "Vacuuming blocks nobody. A rewrite blocks new connections and most statements in the database while it runs.",
		Fixable: true,
	}
	if s.Server.OrZero().InRecovery {
		f.Remedy, f.Fixable = nil, false
		f.propose(command(advice.Doctor).Run("A standby only copies the catalogs of its primary: ", " there."))
		f.Risk = "While the primary rewrites a catalog, statements wait on this standby too."
	}
	var wasted int64
	for _, b := range relations {
		wasted += waste(b)
		about := "about"
		if b.Sampled {
			about = "roughly"
		}
		f.note("%s is %s, and would be %s %s", b.Name, units.Bytes(b.Bytes), about, units.Bytes(b.Compact))
	}
	f.Summary = fmt.Sprintf("The catalogs waste %s, most of all in %s", units.Bytes(wasted), relations[0].Name)
	f.price(s, s.ServerTime.OrZero().In(s.DB.Name).DueTo(cpuprofile.Catalog), pgstat.Gain{Low: 0, High: 0.5})
	f.Estimated = true // a profile cannot tell the dead rows' part of the work on catalogs
	st := stormOf(s)
	if h, isHabit := dominantHabit(s, st); isHabit {
		f.blameHabit(s, h)
		f.nameCulprit(", from ")
		f.proposeLevers(s, h.need)
	}
	getsWorse := noteAutovacuum(&f, s, st)
	f.warnIf(wasted >= wasteWarning || wasted >= wasteThatMayGrow && getsWorse)
	if wasted >= wasteCritical && getsWorse {
		f.Severity = Critical
	}
	return f, true
}

// noteAutovacuum reports whether the bloat grows, or has dead rows that nothing is going to remove.
func noteAutovacuum(f *Finding, s Subject, st storm) (getsWorse bool) {
	catalogs := bloatedCatalogStatistics(s)
	if len(catalogs) == 0 || s.Server.OrZero().InRecovery {
		return false // a standby has no statistics of its primary's vacuuming
	}
	var growth float64
	for _, c := range catalogs {
		growth += c.Growth.PerSecond
	}
	worst := slices.MaxFunc(catalogs, func(a, b pgstat.Catalog) int { return cmp.Compare(a.DeadRows, b.DeadRows) })
	last := "has not been vacuumed"
	if !worst.Vacuumed.IsZero() {
		last = "was vacuumed " + units.Duration(s.TakenAt.Sub(worst.Vacuumed)) + " ago"
	}
	f.note("%s has about %s, and %s", worst.Name, units.Plural(worst.DeadRows, "dead row"), last)
	sinceVacuum := min(s.TakenAt.Sub(worst.Vacuumed), s.TakenAt.Sub(s.Server.OrZero().Started))
	switch {
	case len(Pinning(s)) > 0:
		getsWorse = holdsForLong(s)
		f.note("autovacuum cannot keep up: see vacuum-held-back")
		f.adviseFirst("First clear vacuum-held-back: until then no vacuum helps.")
	case s.Settings.Known() && !s.Settings.OrZero().Autovacuum:
		getsWorse = hasDeadRows(catalogs) || st.lasts
		f.note("autovacuum is off")
		f.propose(advice.SQL{Before: "Turn autovacuum on:", Statements: "ALTER SYSTEM SET autovacuum = on; " + reload})
	case growth > 0:
		getsWorse = st.lasts || st.bursts == 0 // a job that runs once makes them grow too
		f.note("autovacuum does not keep up: the catalogs grow by %s a minute", units.Bytes(int64(60*growth)))
	case worst.DeadRows >= manyDeadRows && sinceVacuum > 5*time.Minute:
		getsWorse = true
		f.note("autovacuum is behind")
	case worst.Growth.Known:
		f.note("the catalogs are not growing now")
	}
	f.propose(command(advice.KeepCatalogsSmall).Run("To keep them small, ", "."))
	adviseOnAutovacuum(f, s)
	return getsWorse
}

// adviseOnAutovacuum is for an operator who would rather tune the server than run a service.
func adviseOnAutovacuum(f *Finding, s Subject) {
	if !s.Settings.Known() {
		return
	}
	// Autovacuum starts a worker for each database in each nap, so many databases need a longer one.
	const shortestNap, costLimit = 10, 2000
	now, nap := s.Settings.OrZero(), max(shortestNap, int64(len(s.Databases.Value))/2)
	f.note("autovacuum_naptime is %ds, and autovacuum's cost limit is %d", now.NapSeconds, now.CostLimit)
	var sql string
	if now.NapSeconds > nap {
		sql += fmt.Sprintf("ALTER SYSTEM SET autovacuum_naptime = '%ds'; ", nap)
	}
	if now.CostLimit < costLimit {
		sql += fmt.Sprintf("ALTER SYSTEM SET autovacuum_vacuum_cost_limit = %d; ", costLimit)
	}
	if sql != "" {
		f.propose(advice.SQL{Before: "Or have autovacuum work sooner and faster, on all tables:", Statements: sql + reload})
	}
}
