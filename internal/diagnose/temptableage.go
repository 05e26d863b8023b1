package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/platform"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// TempTableAge is the id of a live session's temp table that holds back the frozen xid.
const TempTableAge = "temp-table-age"

func init() {
	register(rule{
		id: TempTableAge, priority: outage, scope: watchedDatabase, check: tempTableAge,
		about:        "A session keeps a temp table for so long that transaction ids could run out",
		whyUnchecked: whyAgeIsUnchecked, needsToSee: []platform.Place{platform.Catalog},
	})
}

// lastAge is about where the server stops giving out transaction ids, or multixact ids.
const lastAge = 1<<31 - 3_000_000

func age(t pgstat.OldTable) int64 { return max(t.XIDAge, t.MultiXactAge) }

// possibleOwners leaves out sessions that have no temp file: one of them may just have taken an orphan's slot.
func possibleOwners(s Subject, t pgstat.OldTable) []*pgstat.Session {
	return sessionsWhere(s, func(session *pgstat.Session) bool {
		return slices.Contains(t.Owners, session.PID) && (session.TempFiles.Total() > 0 || !session.TempKnown)
	})
}

func whyAgeIsUnchecked(s Subject) *pgstat.Reason {
	tables := s.DB.OldTables
	if len(tables.OrZero()) == 0 {
		return tables.WhyUnknown()
	}
	if !slices.ContainsFunc(tables.Value, func(t pgstat.OldTable) bool { return len(possibleOwners(s, t)) > 0 }) {
		return cmp.Or(s.Sessions.Missing,
			&pgstat.Reason{Text: tableName(tables.Value[0]) + " is old, but it is not known whether its session has ended"})
	}
	return nil
}

func tableName(t pgstat.OldTable) string { return t.Schema + "." + quote.Identifier(t.Name) }

func tempTableAge(s Subject) (Finding, bool) {
	tables := filter(s.DB.OldTables.OrZero(), func(t pgstat.OldTable) bool { return len(possibleOwners(s, t)) > 0 })
	if len(tables) == 0 {
		return Finding{}, false
	}
	slices.SortStableFunc(tables, func(a, b pgstat.OldTable) int { return cmp.Compare(age(b), age(a)) })
	oldest := tables[0]
	owner, pid := ownerOf(s, oldest)
	f := Finding{
		Severity: Warning,
		Summary:  fmt.Sprintf("A temp table is %s old, in %s", ageText(oldest), owner),
		Cost: "Autovacuum cannot freeze a temp table, so its database keeps getting older. " +
			"Near 2.1 billion, the whole server stops taking writes.",
		Risk: "A session that is ended loses its temp tables and its open transaction.",
	}
	if age(oldest) >= dangerousXIDAge {
		f.Severity = Critical
	}
	lines := make([]string, len(tables))
	for i, t := range tables[:min(len(tables), maxListed)] {
		owner, _ := ownerOf(s, t)
		lines[i] = fmt.Sprintf("%s in %s, of %s, is %s old", tableName(t), s.DB.Name, owner, ageText(t))
		if t.Tables > 1 {
			lines[i] += fmt.Sprintf(", and the session has %s", units.Plural(t.Tables-1, "more old table"))
		}
	}
	f.noteEach(lines)
	f.note("writes stop after about %s more", units.Count(max(0, lastAge-age(oldest))))
	f.adviseVendor("Have the session run VACUUM (FREEZE) pg_temp.%s or drop the table.", quote.Identifier(oldest.Name))
	if pid != 0 {
		f.blameSession(listedSession(s, pid))
		f.propose(endSession(TempTableAge, pid).Within("Only its own session can freeze the table, so end that session with ", "."))
	} else {
		f.advise("Have the pool reconnect those sessions: which one owns the table is not certain.")
	}
	f.advise("Autovacuum then advances the database's age.")
	f.adviseReconnect(s, "To prevent it, limit the lifetime of pooled connections.")
	return f, true
}

func ageText(t pgstat.OldTable) string {
	if t.MultiXactAge > t.XIDAge {
		return units.Plural(t.MultiXactAge, "multixact")
	}
	return units.Plural(t.XIDAge, "transaction")
}

// ownerOf names a table's owner. The pid is zero unless that is certain: a session
// empties its schema before its first temp file, so all the tables there are then its own.
func ownerOf(s Subject, t pgstat.OldTable) (name string, pid int32) {
	owners := possibleOwners(s, t)
	switch {
	case t.SlotKnown && owners[0].TempFiles.Total() > 0:
		return sessionName(*owners[0]), owners[0].PID
	case len(owners) == 1:
		return "probably " + sessionName(*owners[0]), 0
	case len(owners) > maxListed:
		return fmt.Sprintf("one of %d sessions", len(owners)), 0
	}
	pids := make([]string, len(owners))
	for i, owner := range owners {
		pids[i] = strconv.Itoa(int(owner.PID))
	}
	return "pid " + strings.Join(pids, " or "), 0
}
