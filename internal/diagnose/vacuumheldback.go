package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// VacuumHeldBack is the id of whatever keeps vacuum from a bloated catalog's dead rows.
const VacuumHeldBack = "vacuum-held-back"

func init() {
	register(rule{
		id: VacuumHeldBack, priority: rootCause, scope: watchedDatabase, check: vacuumHeldBack,
		whyUnchecked: func(s Subject) *pgstat.Reason { return cmp.Or(s.Holders.Missing, s.DB.Bloat.WhyUnknown()) },
	})
}

const manyDeadRows = 1000

// Pinning lists the holders that pin dead rows of a bloated catalog, the oldest first.
func Pinning(s Subject) []bloat.Holder {
	if s.Server.OrZero().InRecovery || deadRows(bloatedCatalogStatistics(s)) < manyDeadRows {
		return nil
	}
	return filter(s.Holders.OrZero().In(s.DB.Name), func(h bloat.Holder) bool { return !isRoutine(s, h) })
}

// isRoutine reports whether a holder is of the kind that every busy server has:
// a running statement, or a slot or standby that is a few seconds behind.
func isRoutine(s Subject, h bloat.Holder) bool {
	const moment, pause, long = 2 * time.Second, 5 * time.Second, time.Minute
	session := h.Kind == bloat.Session
	if (session || h.Kind == bloat.Prepared) && h.Held < moment {
		return true
	}
	routine := h.Active || session && h.Held < pause
	if !routine || h.Held >= long {
		return false
	}
	workload := s.Workload
	if !workload.Known() || !s.DB.Churn.Known() {
		return true // without the rates, its harm is not known yet
	}
	if workload.Value.Writes < 1 {
		return false
	}
	behind := float64(h.XminAge) / workload.Value.Writes // seconds
	pinned := behind * (s.DB.Churn.Value.Truncated + s.DB.Churn.Value.Dropped)
	class := filter(s.DB.Catalogs.OrZero(), func(c pgstat.Catalog) bool { return c.Name == "pg_class" })
	return behind < long.Seconds() && pinned <= float64(deadRows(class))/2
}

// heldFor adds the age of the reading, which is rare. That may be shown, but proves nothing.
func heldFor(s Subject, h bloat.Holder) time.Duration { return h.Held + s.TakenAt.Sub(s.Holders.At) }

// HolderName names a holder: "pid 977 (report)", "replication slot old_standby".
func HolderName(h bloat.Holder) string {
	switch h.Kind {
	case bloat.Session:
		return fmt.Sprintf("pid %d (%s)", h.PID, h.Name)
	case bloat.Standby:
		return fmt.Sprintf("standby %s (pid %d)", h.Name, h.PID)
	}
	return string(h.Kind) + " " + h.Name
}

func vacuumHeldBack(s Subject) (Finding, bool) {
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
	f.Fixable = holders[0].Kind == bloat.Session
	if f.Fixable {
		f.Summary += ", for " + units.Duration(heldFor(s, holders[0]))
	}
	var lines []string
	for _, h := range holders {
		lines = append(lines, holderLine(&f, s, h))
		if !slices.ContainsFunc(holders[:len(lines)-1], func(older bloat.Holder) bool { return older.Kind == h.Kind }) {
			adviseOnHolder(&f, s, h)
		}
	}
	f.Evidence = lines
	f.note("the bloated catalogs have about %s", units.Plural(deadRows(bloatedCatalogStatistics(s)), "dead row"))
	f.propose(fix(CatalogBloat).Run("Then ", "."))
	return f, true
}

func holderLine(f *Finding, s Subject, h bloat.Holder) string {
	name := HolderName(h)
	for _, session := range s.Sessions.OrZero() {
		if session.PID == h.PID && h.Kind == bloat.Session {
			name = sessionName(session)
			f.addStatement(session.Statement)
		}
	}
	if h.Database != "" {
		name += " in " + h.Database
	}
	line := fmt.Sprintf("%s pins the dead rows of the last %s", name, units.Plural(h.XminAge, "transaction"))
	switch {
	case h.Kind == bloat.Slot && !h.Active:
		line += ", and nothing is connected to it"
	case h.Kind == bloat.Session || h.Kind == bloat.Prepared:
		line += ", and has for " + units.Duration(heldFor(s, h))
	}
	return line
}

func adviseOnHolder(f *Finding, s Subject, h bloat.Holder) {
	switch h.Kind {
	case bloat.Session:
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
	case bloat.Prepared:
		f.advise("In database %s, run COMMIT PREPARED %s or ROLLBACK PREPARED %[2]s, as its transaction manager decided.", h.Database,
			quote.Literal(h.Name))
	case bloat.Slot:
		f.advise("Let the consumer of slot %s catch up or, if it is gone for good, run SELECT pg_drop_replication_slot(%s).", h.Name,
			quote.Literal(h.Name))
	case bloat.Standby:
		f.advise("End the long transaction on standby %s, or turn off its hot_standby_feedback.", h.Name)
	default:
		f.advise("Set %s to 0.", h.Name)
	}
}
