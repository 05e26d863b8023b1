package diagnose

import (
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/platform"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A habit is a way in which an application causes churn.
type habit struct {
	name         string
	acts         []pgstat.Act // the first is the one that is blamed
	kinds        []string     // of its statements
	cost, remedy string       // the remedy is for the vendor
	risk         string
	need         platform.Need
}

var (
	createAndDrop = habit{
		"CREATE and DROP", []pgstat.Act{pgstat.Create, pgstat.Drop}, []string{"CREATE TEMP", "CREATE INDEX", "DROP", "DISCARD"},
		"Each cycle leaves dozens of dead catalog rows and takes many locks in the server's lock table. " +
			"A RAM disk saves only the work on their files.",
		"Create each table once for the connection and reuse it, emptied with DELETE if it is small. For a few rows, use an array or a CTE.",
		"If the vendor reuses a table, it must be emptied before the connection goes back to its pool.", platform.FewerCreates,
	}
	createOnly = habit{
		"CREATE with no DROP", []pgstat.Act{pgstat.Create}, []string{"CREATE TEMP", "CREATE INDEX"},
		"Each table keeps its files, its catalog rows and some of the session's memory until the session ends.",
		"Reuse the tables, or drop each one when it has been used.",
		"A session that is ended loses its temp tables.", platform.FewerCreates,
	}
	truncate = habit{
		"TRUNCATE", []pgstat.Act{pgstat.Replace}, []string{"TRUNCATE"},
		"Each one replaces the files of the table, its indexes and its TOAST table, and leaves a dead pg_class row for each.",
		"Put several cycles in one transaction, and avoid columns that need TOAST.",
		"If the vendor uses only DELETE, the tables grow: autovacuum never visits temp tables.", platform.FewerTruncates,
	}
	analyze = habit{
		"ANALYZE", nil, []string{"ANALYZE"},
		"Each one samples the table and leaves a dead pg_statistic row for every column.",
		"Analyze only tables whose size has changed a lot, and only the columns that joins and filters use.",
		"If the vendor analyzes too little, the planner guesses, and a large table can get a poor plan.", platform.FewerAnalyzes,
	}
	onCommitDelete = habit{
		"ON COMMIT DELETE ROWS", []pgstat.Act{pgstat.Empty}, []string{"INSERT", "COMMIT"},
		"Every commit that touches a temp table truncates all such tables of the session, and rebuilds their indexes.",
		"Commit less often, or empty the tables with DELETE when needed.",
		"If the vendor gives up ON COMMIT DELETE ROWS, rows stay until the application deletes them.", platform.FewerEmptyings,
	}
	emptyInPlace = habit{
		"emptying in place", []pgstat.Act{pgstat.Empty}, nil,
		"Each time, the table's files are truncated and its indexes are rebuilt.",
		"Empty only the tables that have rows, and give them fewer indexes.",
		"If the vendor takes an index away, a large table can get a poor plan.", platform.FewerEmptyings,
	}
)

// dominantHabit picks the kind of DDL by its rate. ANALYZE wins if the samples show that it takes far more time.
func dominantHabit(s Subject, st storm) (habit, bool) {
	ddl := truncate
	switch replaced := st.Truncated - st.Emptied; {
	case st.Emptied > max(st.Created, replaced):
		ddl = emptyingHabit(s)
	case onlyCreates(st.Churn) && st.lasts:
		ddl = createOnly
	case onlyCreates(st.Churn) && st.ragesNow:
		return habit{}, false // a job or a pool that begins
	case st.Created > replaced:
		ddl = createAndDrop
	}
	analyzed := s.DB.Analyzed.OrZero()
	switch heavy := st.found(); {
	case heavy && analyzed >= heavyChurn && analyze.time(s).Sessions() > max(1, 2*ddl.time(s).Sessions()),
		!heavy && analyzed*s.DB.TempAnalyzed.OrZero() >= heavyChurn:
		return analyze, true
	case heavy:
		return ddl, true
	case s.DB.TempSettings.OrZero().FastTruncate:
		return emptyInPlace, emptiedAtCommit(s)
	}
	return onCommitDelete, emptiedAtCommit(s)
}

// emptyingHabit tells by the statements what empties the files: they look the same whatever does.
func emptyingHabit(s Subject) habit {
	seen := caughtIn(s, pgstat.Empty)
	named := filter(seen, func(seen pgstat.ChurnStatement) bool { return seen.Explicit })
	commits := slices.ContainsFunc(seen, func(seen pgstat.ChurnStatement) bool { return sqltext.Kind(seen.Statement) == "COMMIT" })
	h := emptyInPlace
	switch {
	case len(named) == 0 && (commits || s.DB.TempSettings.Known() && !s.DB.TempSettings.OrZero().FastTruncate):
		return onCommitDelete
	case slices.ContainsFunc(named, func(seen pgstat.ChurnStatement) bool {
		return strings.Contains(strings.ToLower(seen.Statement), "fasttruncate")
	}):
		h.name = "fasttruncate()"
	}
	return h
}

// emptiedAtCommit detects emptying in place from the files' times, on a host whose kernel gives no file events.
func emptiedAtCommit(s Subject) bool {
	const frequentCommits = 50
	return !hasFileEvents(s) && s.DB.Ownership.OrZero().EmptiedInPlace > 0 && s.Workload.OrZero().Writes >= frequentCommits
}

func noteEmptying(f *Finding, s Subject) {
	f.note("%s emptied in place between two readings, at %s writing transactions a second",
		units.Plural(s.DB.Ownership.Value.EmptiedInPlace, "file"), perSecond(s.Workload.OrZero().Writes))
}

// time is that of the habit's kinds of statement.
func (h habit) time(s Subject) pgstat.ServerTime {
	users := h.users(s)
	return s.ServerTime.OrZero().Where(func(w *pgstat.Work) bool {
		return w.Database == s.DB.Name && slices.Contains(h.kinds, w.Kind) && users[poolOf(w)]
	})
}

// users are the pools that are seen with temp tables. For ANALYZE, which is known to be of temp tables, one that may have some will do.
func (h habit) users(s Subject) map[pool]bool {
	users := tempUsers(s)
	for its, seen := range users {
		users[its] = seen || h.name == analyze.name
	}
	return users
}

// advise puts first what the operator can change.
func (h habit) advise(f *Finding, s Subject) {
	if h.name == truncate.name { // DELETE gains more than a RAM disk
		f.proposeLevers(s, h.need)
	}
	_, inRAM := ramDiskOf(s, s.DB.Name)
	switch gain, known := s.RAMDiskGain(s.DB.Name); {
	case inRAM || h.acts == nil || known && !gain.Worthwhile():
	case slices.Contains(h.acts, pgstat.Empty):
		f.propose(command(advice.Setup).Within("This kind of work gains the most from a RAM disk: set one up with ", "."))
	default:
		f.propose(command(advice.Setup).Within("Save the work on the files with a RAM disk: set one up with ", "."))
	}
	f.proposeLevers(s, h.need)
	if h.name == createOnly.name {
		f.adviseReconnect(s, "Limit the lifetime of the connections.")
	} else if h.name != onCommitDelete.name {
		f.propose(command(advice.KeepCatalogsSmall).Run("To keep the catalogs small, ", "."))
	}
	// Below this size, reading all of pg_class takes a VACUUM about a millisecond.
	const smallClass = 4 * units.MiB
	class := filter(s.DB.Catalogs.OrZero(), func(c pgstat.Catalog) bool { return c.Name == "pg_class" })
	switch d := f.platformIn(s); {
	case d != nil:
		f.adviseVendor("%s", d.Platform.LessChurn)
		f.Risk = "The advice on " + d.Platform.Name + " comes from what is published about it, and was not run. Try it on a test server first."
		return
	case h.name == truncate.name && len(class) > 0 && class[0].HeapBytes < smallClass:
		f.adviseVendor("Empty small tables with DELETE, and VACUUM them every 50 cycles or so.")
	case h.name == truncate.name:
		f.adviseVendor("Empty small tables with DELETE, and TRUNCATE them only once in about 50 cycles. " +
			"Do not vacuum them instead while pg_class is large: each time would read all of it.")
	}
	f.adviseVendor("%s", h.remedy)
}
