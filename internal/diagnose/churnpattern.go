package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// ChurnPattern is the id of the habit that causes most of the churn.
const ChurnPattern = "churn-pattern"

func init() {
	register(rule{
		id: ChurnPattern, priority: goodPractice, scope: watchedDatabase, check: churnPattern, sampled: true,
		whyUnchecked: whyHabitIsUnknown,
	})
}

// whyHabitIsUnknown allows for the churn that only file events show: emptying in place, and that of a block that still runs.
func whyHabitIsUnknown(s Subject) *pgstat.Reason {
	noEvents := s.DB.ChurnStatements.Missing
	if s.DB.Churn.Missing != nil || noEvents == nil {
		return s.DB.Churn.Missing
	}
	if _, found := dominantHabit(s); found {
		return nil
	}
	return noEvents
}

func churnPattern(s Subject) (Finding, bool) {
	h, ok := dominantHabit(s)
	if !ok {
		return Finding{}, false
	}
	f := Finding{Summary: "Most temp-table churn is " + h.name, Cost: h.cost, Remedy: advice.Remedy{advice.Text(h.adviceFor(s))}, Risk: h.risk}
	noteChurn(&f, s)
	if analyzed := s.DB.Analyzed.OrZero(); analyzed >= 1 {
		f.note("each second %s columns are analyzed", perSecond(analyzed))
	}
	if emptiedAtCommit(s) {
		noteEmptying(&f, s)
	}
	if len(h.acts) > 0 && s.DB.ChurnStatements.Missing == nil {
		blameFromCatches(&f, s, h)
	} else {
		blameFromSamples(&f, s, h)
	}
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
	noteWAL(&f, s)
	noteFlood(&f, s)
	f.propose(command(advice.BenchLevers).Run("To measure what each change would gain, ", "."))
	return f, true
}

func blameFromCatches(f *Finding, s Subject, h habit) {
	blamed := culprits(s, h.acts[0])
	if len(blamed) == 0 {
		f.note("no application has been caught doing it yet")
		return
	}
	f.Summary += ", from " + applicationName(blamed[0].name)
	var lines []string
	for _, culprit := range blamed {
		lines = append(lines, applicationName(culprit.name)+" was caught doing it "+units.Plural(int64(len(culprit.seen)), "time"))
		for _, act := range h.acts {
			statements := statementsOf(s, act, culprit.name)
			for _, statement := range statements[:min(len(statements), 2)] {
				f.addShape(statement.name)
			}
		}
	}
	f.noteEach(lines)
	if slices.Contains(h.acts, pgstat.Drop) {
		noteDiscard(f, s)
	}
}

// noteDiscard looks at every application: a pooler sends DISCARD ALL under a name of its own.
func noteDiscard(f *Finding, s Subject) {
	caught := filter(caughtIn(s, pgstat.Drop), func(seen pgstat.ChurnStatement) bool { return seen.Statement != "" })
	drops := tallyBy(caught, func(seen pgstat.ChurnStatement) string { return sqltext.Kind(seen.Statement) })
	if len(drops) == 0 || drops[0].name != "DISCARD" || drops[0].share <= 0.5 || len(drops[0].seen) < 2 {
		return
	}
	discard := drops[0].seen[0].Statement
	f.addShape(discard)
	f.note("%s is what drops the tables", discard)
	f.adviseFirst("No table can be reused while %s drops it. A pooler or a driver sends that when a connection is given back: "+
		"see server_reset_query in PgBouncer. Have it reset the session without DISCARD ALL or DISCARD TEMP.", discard)
}

// blameFromSamples does without file events. A kind of statement says little, so its application must be seen to have temp tables.
func blameFromSamples(f *Finding, s Subject, h habit) {
	sources := h.workSources(s)
	for _, session := range sessionsWhere(s, func(session *pgstat.Session) bool {
		recent := session.State == "active" || s.TakenAt.Sub(session.StateSince) < 2*time.Second
		return recent && session.Database == s.DB.Name && slices.Contains(h.kinds, session.Kind) && hasTempTables(session)
	}) {
		sources = append(sources, workSource{s.DB.Name, session.Application, session.Kind, 0})
	}
	if len(sources) > 0 {
		f.Summary += ", probably from " + applicationName(sources[0].application)
	}
	f.noteWorkSources(s, sources)
}
