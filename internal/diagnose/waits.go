package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// waiting returns the average number of sessions in some waits, and their share of all that are not idle.
func waiting(s Subject, matches func(pgstat.Wait) bool) (sessions, share float64) {
	var all float64
	for _, wait := range s.Waits.OrZero().Average {
		all += wait.Sessions
		if matches(wait) {
			sessions += wait.Sessions
		}
	}
	if sessions == 0 {
		return 0, 0
	}
	return sessions, sessions / all
}

// A workSource is one kind of statement of one application in one database, with its average number of sessions.
type workSource struct {
	database, application, kind string
	sessions                    float64
}

// workSources sums the matching samples by application and kind of statement, the busiest first.
func workSources(s Subject, matches func(pgstat.Activity) bool) []workSource {
	sums := map[[3]string]workSource{}
	for _, a := range filter(s.Activity.OrZero(), matches) {
		key := [3]string{a.Database, a.Application, a.Kind}
		sums[key] = workSource{a.Database, a.Application, a.Kind, sums[key].sessions + a.Sessions}
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b workSource) int {
		return cmp.Or(cmp.Compare(b.sessions, a.sessions),
			cmp.Compare(a.application, b.application), cmp.Compare(a.kind, b.kind), cmp.Compare(a.database, b.database))
	})
}

func applicationName(name string) string { return cmp.Or(name, "an unnamed application") }

// noteWorkSources adds the sources to the evidence, each with one of its statements.
func (f *Finding) noteWorkSources(s Subject, sources []workSource) {
	var lines []string
	for _, d := range sources {
		if d.sessions >= 0.05 {
			what := cmp.Or(d.kind, "statements") + " of " + applicationName(d.application)
			lines = append(lines, fmt.Sprintf("%s in %s: %s sessions on average", what, d.database, units.Figure(d.sessions)))
		}
		i := slices.IndexFunc(s.Sessions.OrZero(), func(s pgstat.Session) bool {
			return s.Database == d.database && s.Application == d.application && s.Kind == d.kind
		})
		if i >= 0 {
			f.addStatement(s.Sessions.Value[i].Statement)
		}
	}
	f.noteEach(lines)
}

func totalSessions(sources []workSource) (total float64) {
	for _, d := range sources {
		total += d.sessions
	}
	return total
}

// usesTempTables reports whether an application is seen to use temp tables in a database.
func usesTempTables(s Subject, database, application string) bool {
	for i := range s.Sessions.OrZero() {
		session := &s.Sessions.Value[i]
		if session.Database == database && session.Application == application && hasTempTables(session) {
			return true
		}
	}
	return slices.ContainsFunc(s.Database(database).ChurnStatements.OrZero(), func(seen pgstat.ChurnStatement) bool {
		return seen.Application == application && seen.Statement != ""
	}) || slices.ContainsFunc(s.Activity.OrZero(), func(a pgstat.Activity) bool {
		return a.Database == database && a.Application == application && a.Kind == "CREATE TEMP"
	})
}

func hasTempTables(session *pgstat.Session) bool {
	return session.TempFiles.Total() > 0 || session.Churn.PerSecond() > 0 || session.Kind == "CREATE TEMP"
}

// mayUseTempTables is usesTempTables, or else that not all of the application's files can be seen.
func mayUseTempTables(s Subject, d workSource) bool {
	unseen := sessionsWhere(s, func(session *pgstat.Session) bool {
		return session.Database == d.database && session.Application == d.application && !session.TempKnown
	})
	return usesTempTables(s, d.database, d.application) || !s.Server.OrZero().InRecovery && len(unseen) > 0
}
