package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/platform"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// ChurnPattern is the id of the habit that causes most of the churn.
const ChurnPattern = "churn-pattern"

func init() {
	register(rule{
		id: ChurnPattern, priority: goodPractice, scope: watchedDatabase, check: churnPattern, sampled: true,
		about:        "The habit that causes most of the churn, such as CREATE and DROP, TRUNCATE or ANALYZE",
		whyUnchecked: whyHabitIsUnknown, inDoubt: habitIsInDoubt, needsToSee: []platform.Place{platform.Files, platform.Catalog},
	})
}

// whyHabitIsUnknown allows for the churn that only file events show: emptying in place, and that of a block that still runs.
func whyHabitIsUnknown(s Subject) *pgstat.Reason {
	noEvents := cmp.Or(s.DB.ChurnStatements.Missing, s.DB.EmptyingMissed)
	if s.DB.Churn.Missing != nil || noEvents == nil {
		return s.DB.Churn.Missing
	}
	if _, found := dominantHabit(s, stormOf(s)); found {
		return nil
	}
	return noEvents
}

func habitIsInDoubt(s Subject) bool {
	st := stormOf(s)
	_, found := dominantHabit(s, st)
	return stormIsInDoubt(s) || found && !st.found() && !hasLasted(s)
}

// overheads are the causes on which churn spends time.
var overheads = []cpuprofile.Cause{
	cpuprofile.FileSystem, cpuprofile.Tmpfs, cpuprofile.Catalog, cpuprofile.Invalidation, cpuprofile.Locks, cpuprofile.TempBuffers,
	cpuprofile.WAL,
}

// costTo is the time that the blamed clients spend on the habit, and not on their own rows.
func (h habit) costTo(s Subject, f *Finding) pgstat.ServerTime {
	if h.name == analyze.name {
		return h.time(s)
	}
	return s.ServerTime.OrZero().In(s.DB.Name).Where(func(w *pgstat.Work) bool {
		// An estimate from another host spreads the churn over all that run. Waits for rows and tables are no part of it.
		return (f.isBlamed(w.Client) || w.Type == pgstat.OnCPU && (w.Estimated || f.Who == nil)) && w.Type != "Lock" && !w.Idle
	}).DueTo(overheads...)
}

func churnPattern(s Subject) (Finding, bool) {
	st := stormOf(s)
	h, ok := dominantHabit(s, st)
	if !ok {
		return Finding{}, false
	}
	f := Finding{Summary: "Most temp-table churn is " + h.name, Cost: h.cost, Risk: h.risk}
	f.blameHabit(s, h)
	h.advise(&f, s)
	part := h.costTo(s, &f)
	const leastPerRelation = 100e-6 // seconds
	least := st.PerSecond() * leastPerRelation
	if !hasFileEvents(s) && st.ragesNow && part.Sessions() < least {
		part = estimateOf(least) // the samples have missed it
	}
	large := f.price(s, part, pgstat.Gain{Low: 0.4, High: 0.9})
	if !hasFileEvents(s) { // an estimate is far too low for a slow server, so all the culprit's time counts
		large = large || isLarge(s, s.ServerTime.OrZero().In(s.DB.Name).Where(func(w *pgstat.Work) bool { return f.isBlamed(w.Client) }))
	}
	// With a RAM disk, the operator has done what can be done without the application.
	const manySessions = 2
	if _, inRAM := ramDiskOf(s, s.DB.Name); inRAM && large && part.Sessions() < manySessions {
		large = false
		f.note("it is no warning, because %s has a RAM disk and the rest takes less than %d whole sessions", s.DB.Name, manySessions)
	}
	f.warnIf(large && (st.lasts || !st.found() && hasLasted(s)))
	st.note(&f, s)
	if analyzed := s.DB.Analyzed.OrZero(); analyzed >= 1 {
		f.note("ANALYZE handles %s columns a second", perSecond(analyzed))
	}
	if emptiedAtCommit(s) {
		noteEmptying(&f, s)
	}
	noteCatches(&f, s, h)
	if s.DB.Shapes.Missing != nil {
		f.note("statement counts are unknown: %s", s.DB.Shapes.Missing)
	}
	for _, shape := range s.DB.Shapes.OrZero() {
		// The extension also counts statements about permanent tables, and of other applications.
		i := slices.Index(f.Statements, strings.TrimSuffix(shape.Shape, ";"))
		if i >= 0 {
			f.Statements[i] += fmt.Sprintf(" -- %s in pg_stat_statements", units.Plural(shape.Calls, "call"))
		} else if shape.Kind == "CREATE TEMP" && slices.Contains(h.kinds, shape.Kind) {
			f.addShape(fmt.Sprintf("%s -- %s in pg_stat_statements", shape.Shape, units.Plural(shape.Calls, "call")))
		}
	}
	noteWAL(&f, s, st.Churn)
	noteFlood(&f, s)
	f.propose(command(advice.BenchLevers).Run("To measure what each change would gain, ", "."))
	return f, true
}

// noteCatches names the culprit and its statements, and says how sure that is.
func noteCatches(f *Finding, s Subject, h habit) {
	wasCaught := len(h.acts) > 0 && len(caughtClients(s, h.acts[0])) > 0
	switch {
	case f.Who == nil:
		f.note("no session has been seen doing it yet")
	case wasCaught:
		f.nameCulprit(", from ")
		f.note("%s of the churn showed who made it", units.Plural(int64(len(caughtIn(s, h.acts[0]))), "sample"))
	default:
		f.nameCulprit(", probably from ")
		f.note("the client is a guess, from the kinds of statement that were sampled")
		f.quoteStatements(h.time(s))
	}
	if !hasFileEvents(s) {
		f.Summary += " (an estimate)"
		f.note("the rates are estimated from the catalog's counters and from samples of pg_locks: %s", s.DB.ChurnStatements.Missing)
	}
	for _, culprit := range f.Who {
		for _, act := range h.acts {
			statements := statementsOf(s, act, culprit.Client)
			for _, statement := range statements[:min(len(statements), 2)] {
				f.addShape(statement.name)
			}
		}
	}
	if slices.Contains(h.acts, pgstat.Drop) {
		noteDiscard(f, s)
	}
}

// noteDiscard looks at every application: a pooler sends DISCARD ALL under a name of its own.
func noteDiscard(f *Finding, s Subject) {
	inTime := filter(caughtIn(s, pgstat.Drop), func(seen pgstat.ChurnStatement) bool { return seen.Statement != "" })
	drops := tallyBy(inTime, func(seen pgstat.ChurnStatement) string { return sqltext.Kind(seen.Statement) })
	if len(drops) == 0 || drops[0].name != "DISCARD" || drops[0].share <= 0.5 || len(drops[0].seen) < 2 {
		return
	}
	discard := drops[0].seen[0].Statement
	f.addShape(discard)
	f.note("%s is what drops the tables", discard)
	f.adviseFirst("No table can be reused while %s drops it. A pooler or a driver sends that when a connection is given back: "+
		"see server_reset_query in PgBouncer. Have it reset the session without DISCARD ALL or DISCARD TEMP.", discard)
}
