package diagnose

import (
	"fmt"

	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// TempTableNeglected is the id of a temp table that needs VACUUM or ANALYZE.
const TempTableNeglected = "temp-table-neglected"

func init() {
	register(rule{
		id: TempTableNeglected, priority: slowness, scope: watchedDatabase, check: tempTableNeglected,
		whyUnchecked: func(s Subject) *pgstat.Reason { return s.DB.Neglected.WhyUnknown() },
	})
}

func tempTableNeglected(s Subject) (Finding, bool) {
	f := Finding{
		Cost: "Autovacuum never visits a temp table. " +
			"Every scan reads its dead rows again, and without statistics a join can get a plan that is a hundred times slower.",
		Risk: "VACUUM cannot run inside a transaction, and reads all of pg_class. " +
			"Each ANALYZE adds to the catalogs' churn, so keep it to large tables.",
	}
	var lines []string
	for _, table := range s.DB.Neglected.OrZero() {
		session, name := listedSession(s, table.PID), quote.Identifier(table.Name)
		if session == nil {
			continue
		}
		problem, figures, cure := describeNeglect(table)
		if lines == nil {
			f.Summary = fmt.Sprintf("Temp table %s of pid %d %s", name, table.PID, problem)
		}
		const costly = 100 * units.MiB
		if table.Bytes >= costly {
			f.Severity = Warning
		}
		if len(lines) < 2 {
			f.advise("%s", cure)
		}
		owner := sessionName(*session) + ", " + applicationName(session.Application)
		lines = append(lines, fmt.Sprintf("%s of %s, takes %s: %s", name, owner, units.Bytes(table.Bytes), figures))
	}
	f.noteEach(lines)
	f.advise("Only the session that owns a table can do that.")
	return f, len(lines) > 0
}

func describeNeglect(t pgstat.NeglectedTable) (problem, figures, cure string) {
	name := "pg_temp." + quote.Identifier(t.Name)
	if t.MostlyDead {
		return "is " + units.Percent(units.Share(t.DeadRows, t.DeadRows+t.Rows)) + " dead rows",
			fmt.Sprintf("%s live and %s dead rows", units.Count(t.Rows), units.Count(t.DeadRows)),
			fmt.Sprintf("Have the application run VACUUM %s; after about %s updates or deletes, or empty it with TRUNCATE.", name,
				units.Count(max(t.Rows, 5000)))
	}
	return "was never analyzed", fmt.Sprintf("%s, read %s and never analyzed", units.Plural(t.Rows, "row"), units.Plural(t.Scans, "time")),
		fmt.Sprintf("Have the application run ANALYZE %s; once it has filled the table.", name)
}
