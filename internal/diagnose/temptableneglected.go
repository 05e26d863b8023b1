package diagnose

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/platform"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// TempTableNeglected is the id of a temp table that needs VACUUM or ANALYZE.
const TempTableNeglected = "temp-table-neglected"

func init() {
	register(rule{
		id: TempTableNeglected, priority: slowness, scope: watchedDatabase, check: tempTableNeglected,
		about:        "A large temp table is mostly dead rows, or was never analyzed",
		whyUnchecked: func(s Subject) *pgstat.Reason { return s.DB.Neglected.WhyUnknown() },
		needsToSee:   []platform.Place{platform.Catalog},
		inDoubt:      func(s Subject) bool { return !hasLasted(s) && slowedByNeglect(s) != nil },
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
	var stakes []stake
	for _, table := range s.DB.Neglected.OrZero() {
		session, name := listedSession(s, table.PID), quote.Identifier(table.Name)
		if session == nil {
			continue
		}
		problem, figures, cure := describeNeglect(table)
		if lines == nil {
			f.Summary = fmt.Sprintf("Temp table %s %s, in %s", name, problem, sessionName(*session))
		}
		stakes = append(stakes, stakeOf(session, table.Bytes))
		if len(lines) < 2 {
			f.adviseVendor("%s", cure)
		}
		lines = append(lines, fmt.Sprintf("%s of pid %d takes %s: %s", name, table.PID, units.Bytes(table.Bytes), figures))
	}
	if lines == nil {
		return Finding{}, false
	}
	part := slowedByNeglect(s)
	f.warnIf(f.price(s, part, pgstat.Gain{Low: 0, High: 0.9}) && part != nil && hasLasted(s))
	f.blame(stakes, 0, units.Bytes)
	f.quoteStatements(part)
	f.noteEach(lines)
	f.advise("Only the session that owns a temp table can vacuum or analyze it.")
	if s.DB.Neglected.Value[0].MostlyDead {
		f.adviseReconnect(s, "A new connection begins with new tables, so limit the lifetime of pooled connections.")
	} else {
		f.proposeLevers(s, platform.Statistics)
	}
	return f, true
}

// choosesPlan matches a statement that reads more than one table. For any other, statistics change little.
var choosesPlan = regexp.MustCompile(
	`(?i)\bjoin\b|\b(?:in|exists)\s*\(\s*select\b|\bfrom\s+[\w."]+(?:\s+(?:as\s+)?\w+)?\s*,|\busing\b`)

// slowedByNeglect is the time of the statements that the neglected tables can slow down.
func slowedByNeglect(s Subject) pgstat.ServerTime {
	tables := s.DB.Neglected.OrZero()
	if len(tables) == 0 {
		return nil
	}
	return s.ServerTime.OrZero().In(s.DB.Name).Where(func(w *pgstat.Work) bool {
		return slices.ContainsFunc(tables, func(t pgstat.NeglectedTable) bool {
			owner := listedSession(s, t.PID)
			if owner == nil || owner.Who() != w.Client || w.Idle {
				return false
			}
			// A shape keeps the name's digits unless the statement shows that the table is temporary.
			statement, asTemp := strings.ToLower(w.Statement), strings.TrimPrefix(sqltext.Shape("pg_temp."+t.Name), "pg_temp.")
			named := strings.Contains(statement, strings.ToLower(t.Name)) || strings.Contains(statement, strings.ToLower(asTemp))
			return t.MostlyDead && (named || w.Statement == "" || w.Kind == "CALL") || named && choosesPlan.MatchString(w.Statement)
		})
	})
}

func describeNeglect(t pgstat.NeglectedTable) (problem, figures, cure string) {
	name := "pg_temp." + quote.Identifier(t.Name)
	if t.MostlyDead {
		return "is " + units.Percent(units.Share(t.DeadRows, t.DeadRows+t.Rows)) + " dead rows",
			fmt.Sprintf("%s live and %s dead rows", units.Count(t.Rows), units.Count(t.DeadRows)),
			fmt.Sprintf("Run VACUUM %s; after about %s updates or deletes, or empty it with TRUNCATE.", name,
				units.Count(max(t.Rows, 5000)))
	}
	return "was never analyzed", fmt.Sprintf("%s, read %s and never analyzed", units.Plural(t.Rows, "row"), units.Plural(t.Scans, "time")),
		fmt.Sprintf("Run ANALYZE %s; once the table is filled.", name)
}
