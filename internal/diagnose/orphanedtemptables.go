package diagnose

import (
	"fmt"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// OrphanedTempTables is the id of tables and files that ended sessions left behind.
const OrphanedTempTables = "orphaned-temp-tables"

func init() {
	register(rule{
		id: OrphanedTempTables, priority: outage, scope: watchedDatabase, check: orphanedTempTables,
		about:        "Sessions that have ended left temp tables or files behind",
		whyUnchecked: func(s Subject) *pgstat.Reason { return s.DB.Orphans.WhyUnknown() },
	})
}

const (
	// dangerousXIDAge is half the age at which the server stops taking writes.
	dangerousXIDAge = 1_000_000_000
	// Autovacuum drops a few new orphans at its next visit. It has overlooked older ones.
	overlookedXIDAge, manyOrphans = 1_000_000, 100
	leftoverWarning               = 64 * units.MiB
)

func orphanedTempTables(s Subject) (Finding, bool) {
	orphans, leftover := s.DB.Orphans.OrZero(), s.DB.Ownership.OrZero().Leftover
	if s.Only != "" { // no other database is looked at, so it stands for them all
		leftover = s.Ownership.OrZero().Leftover
	}
	if orphans.Tables == 0 && leftover.Files == 0 {
		return Finding{}, false
	}
	f := Finding{
		Summary: fmt.Sprintf("Sessions that have ended left %s behind (%s)",
			units.Plural(leftover.Files, "temp file"), units.Bytes(leftover.Bytes)),
		Cost: "They take space that nobody uses.",
		Risk: "A restart ends every session.",
	}
	leftToAutovacuum := s.Settings.OrZero().Autovacuum && orphans.XIDAge < overlookedXIDAge && orphans.Tables < manyOrphans
	f.warnIf(orphans.Tables > 0 && !leftToAutovacuum || leftover.Bytes >= leftoverWarning)
	if orphans.XIDAge >= dangerousXIDAge {
		f.Severity = Critical
	}
	if orphans.Tables > 0 {
		f.Summary = fmt.Sprintf("Sessions that have ended left %s in %s", units.Plural(orphans.Tables, "temp table"), s.DB.Name)
		f.Cost = "No vacuum can freeze them, so they hold the database's oldest transaction id and lead towards wraparound."
		f.Risk = "Each table is locked and judged again before it is dropped, and one that a live session might own is left alone."
		f.Fixable = true
		schemas := strings.Join(orphans.Schemas[:min(len(orphans.Schemas), maxListed)], ", ")
		if more := len(orphans.Schemas) - maxListed; more > 0 {
			schemas += fmt.Sprintf(" and %d more", more)
		}
		f.note("the tables are in %s", schemas)
		f.note("the oldest has a transaction-id age of %s", units.Count(orphans.XIDAge))
		f.propose(fix(OrphanedTempTables).Within("Drop them with ", "."))
	}
	if leftover.Files > 0 {
		f.note("no session owns %s (%s) in the cluster", units.Plural(leftover.Files, "file"), units.Bytes(leftover.Bytes))
		spills := s.Spills.OrZero().Leftover
		if spills.Files > 0 && s.Only != "" {
			f.note("of those, spills are %s (%s)", units.Plural(spills.Files, "file"), units.Bytes(spills.Bytes))
		}
		f.advise("Files go with their tables, so run doctor with -d for other databases too. " +
			"The next restart removes the files that have no table.")
	}
	return f, true
}
