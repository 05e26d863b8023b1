package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// VacuumHeldBack is the id of whatever keeps vacuum from a bloated catalog's dead rows.
const VacuumHeldBack = "vacuum-held-back"

func init() {
	register(rule{
		id: VacuumHeldBack, priority: rootCause, scope: watchedDatabase, check: vacuumHeldBack,
		whyUnchecked: func(s pgstat.Snapshot) string { return cmp.Or(clues(s).Holders.Problem, clues(s).Bloat.WhyUnknown()) },
	})
}

const manyDeadRows = 1000

// Pinning lists the holders that pin dead rows of a bloated catalog, the oldest first.
func Pinning(s pgstat.Snapshot) []clue.Holder {
	if known(s.Server).InRecovery || deadRows(bloatedCatalogStatistics(s)) < manyDeadRows {
		return nil
	}
	return filter(clues(s).Holders.Value, func(h clue.Holder) bool { return !isRoutine(s, h) })
}

// isRoutine reports whether a holder is of the kind that every busy server has:
// a running statement, or a slot or standby that is a few seconds behind.
func isRoutine(s pgstat.Snapshot, h clue.Holder) bool {
	const moment, pause, long = 2 * time.Second, 5 * time.Second, time.Minute
	session := h.Kind == clue.Session
	if (session || h.Kind == clue.Prepared) && h.Held < moment {
		return true
	}
	routine := h.Active || session && h.Held < pause
	if !routine || h.Held >= long {
		return false
	}
	workload := clues(s).Workload
	if !workload.Known || !s.Churn.Known() {
		return true // without the rates, its harm is not known yet
	}
	if workload.Value.Writes < 1 {
		return false
	}
	behind := float64(h.XminAge) / workload.Value.Writes // seconds
	pinned := behind * (s.Churn.Value.Truncated + s.Churn.Value.Dropped)
	class := filter(known(s.Catalogs), func(c pgstat.Catalog) bool { return c.Name == "pg_class" })
	return behind < long.Seconds() && pinned <= float64(deadRows(class))/2
}

// HolderName names a holder: "pid 977 (report)", "replication slot old_standby".
func HolderName(h clue.Holder) string {
	switch h.Kind {
	case clue.Session:
		return fmt.Sprintf("pid %d (%s)", h.PID, h.Name)
	case clue.Standby:
		return fmt.Sprintf("standby %s (pid %d)", h.Name, h.PID)
	}
	return string(h.Kind) + " " + h.Name
}

func vacuumHeldBack(s pgstat.Snapshot) (Finding, bool) {
	holders := Pinning(s)
	if len(holders) == 0 {
		return Finding{}, false
	}
	f := Finding{
		Severity: Warning,
		Summary:  "Vacuum of the catalogs is held back by " + HolderName(holders[0]),
		Cost: "No vacuum, FULL or not, can remove rows that died since then, " +
			"so the catalogs grow and temp-table work gets slower and slower.",
		Risk: "A session or prepared transaction that is ended loses its work. A slot that is dropped cuts off its standby or subscriber.",
	}
	// Ending a session frees nothing while something older holds on.
	f.Fixable = holders[0].Kind == clue.Session
	if f.Fixable {
		f.Summary += ", for " + units.Duration(holders[0].Held+holders[0].SinceRead)
	}
	var lines []string
	for _, h := range holders {
		lines = append(lines, holderLine(&f, s, h))
		if !slices.ContainsFunc(holders[:len(lines)-1], func(older clue.Holder) bool { return older.Kind == h.Kind }) {
			adviseOnHolder(&f, s, h)
		}
	}
	f.Evidence = lines
	f.note("the bloated catalogs have about %s", units.Plural(deadRows(bloatedCatalogStatistics(s)), "dead row"))
	f.propose(fix(CatalogBloat).Run("Then ", "."))
	return f, true
}

func holderLine(f *Finding, s pgstat.Snapshot, h clue.Holder) string {
	name := HolderName(h)
	session := listedSession(s, h.PID)
	if session != nil && h.Kind == clue.Session {
		name = sessionName(*session)
		f.addStatement(session.Statement)
	}
	if h.Database != "" {
		name += " in " + h.Database
	}
	line := fmt.Sprintf("%s pins the dead rows of the last %s", name, units.Plural(h.XminAge, "transaction"))
	switch {
	case h.Kind == clue.Slot && !h.Active:
		line += ", and nothing is connected to it"
	case h.Kind == clue.Session || h.Kind == clue.Prepared:
		line += ", and has for " + units.Duration(h.Held+h.SinceRead)
	}
	return line
}

func adviseOnHolder(f *Finding, s pgstat.Snapshot, h clue.Holder) {
	switch h.Kind {
	case clue.Session:
		end := fix(VacuumHeldBack)
		if !f.Fixable {
			end = endSession(VacuumHeldBack, h.PID)
		}
		switch pid := fmt.Sprint("pid ", h.PID); {
		case isDump(sessionByPID(s, h.PID)):
			f.propose(end.Within("Let the dump in "+pid+" finish, and run the next one at a quiet hour. Ending it with ", " loses the dump."))
		case h.Active:
			f.propose(end.Within("Let the statement of "+pid+" finish, or end it with ", "; statement_timeout prevents the next."))
		default:
			f.propose(end.Within("Have "+pid+" finish its transaction, or end it with ", "; idle_in_transaction_session_timeout prevents the next."))
		}
	case clue.Prepared:
		f.advise("In database %s, run COMMIT PREPARED %s or ROLLBACK PREPARED %[2]s, as its transaction manager decided.",
			h.Database, quote.Literal(h.Name))
	case clue.Slot:
		f.advise("Let the consumer of slot %s catch up or, if it is gone for good, run SELECT pg_drop_replication_slot(%s).",
			h.Name, quote.Literal(h.Name))
	case clue.Standby:
		f.advise("End the long transaction on standby %s, or turn off its hot_standby_feedback.", h.Name)
	default:
		f.advise("Set %s to 0.", h.Name)
	}
}
