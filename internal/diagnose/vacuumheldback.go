package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// VacuumHeldBack is the id of whatever keeps vacuum from a bloated catalog's dead rows.
const VacuumHeldBack = "vacuum-held-back"

func init() {
	register(rule{
		id: VacuumHeldBack, priority: rootCause, scope: watchedDatabase, check: vacuumHeldBack,
		about:        "An old transaction, a slot or a standby keeps vacuum from cleaning the catalogs",
		whyUnchecked: func(s Subject) *pgstat.Reason { return cmp.Or(s.Holders.Missing, s.DB.Bloat.WhyUnknown()) },
		inDoubt:      holderIsInDoubt,
	})
}

const manyDeadRows = 1000

// Pinning lists the holders that pin dead rows of a bloated catalog, the oldest first.
func Pinning(s Subject) []bloat.Holder {
	return filter(holdersOfBloat(s), func(h bloat.Holder) bool { return !isRoutine(s, h) })
}

func holdersOfBloat(s Subject) []bloat.Holder {
	if s.Server.OrZero().InRecovery || !hasDeadRows(bloatedCatalogStatistics(s)) {
		return nil
	}
	return s.Holders.OrZero().In(s.DB.Name)
}

// longStatement is how long a running statement may hold vacuum back without being blamed.
const longStatement = 2 * lasting

func isTransaction(h bloat.Holder) bool { return h.Kind == bloat.Session || h.Kind == bloat.Prepared }

// holdsForLong reports whether a holder is worth a warning. The server does not say for how long a slot has held on.
func holdsForLong(s Subject) bool {
	return slices.ContainsFunc(Pinning(s), func(h bloat.Holder) bool { return !isTransaction(h) || h.Held >= lasting })
}

// holderIsInDoubt reports whether a holder has been there for all of the look, and is too young to judge.
func holderIsInDoubt(s Subject) bool {
	return !holdsForLong(s) && slices.ContainsFunc(holdersOfBloat(s), func(h bloat.Holder) bool {
		return isTransaction(h) && h.Held < longStatement && heldFor(s, h) >= s.WatchedFor
	})
}

// isRoutine reports whether a holder is of the kind that every busy server has:
// a running statement, or a slot or standby that is a few seconds behind.
func isRoutine(s Subject, h bloat.Holder) bool {
	const moment, pause, long = 2 * time.Second, 5 * time.Second, time.Minute
	session := h.Kind == bloat.Session
	if isTransaction(h) && h.Held < moment || session && h.Active && h.Held < longStatement {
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
	st := stormOf(s)
	pinned := behind * (st.Truncated + st.Dropped)
	class := filter(s.DB.Catalogs.OrZero(), func(c pgstat.Catalog) bool { return c.Name == "pg_class" })
	return behind < long.Seconds() && pinned <= float64(deadRows(class))/2
}

// heldFor adds the age of the reading, which is rare. That may be shown, but proves nothing.
func heldFor(s Subject, h bloat.Holder) time.Duration { return h.Held + s.TakenAt.Sub(s.Holders.At) }

func clientOf(h bloat.Holder) pgstat.Client {
	return pgstat.Client{Role: h.Role, Application: h.Application, Address: h.Address}
}

// HolderName names a holder: "pid 977 of role report at 10.0.0.7", "replication slot old_standby".
func HolderName(h bloat.Holder) string {
	switch {
	case h.Kind == bloat.Session:
		return sessionName(pgstat.Session{PID: h.PID, User: h.Role, Application: h.Application, Client: h.Address})
	case h.Kind == bloat.Standby:
		return "standby " + clientOf(h).String()
	case h.Kind == bloat.Slot && h.Active:
		return fmt.Sprintf("%s %s of %s", h.Kind, h.Name, clientOf(h))
	}
	return string(h.Kind) + " " + h.Name
}

func vacuumHeldBack(s Subject) (Finding, bool) {
	holders := Pinning(s)
	if len(holders) == 0 {
		return Finding{}, false
	}
	f := Finding{
		Summary: "Vacuum of the catalogs is held back by " + HolderName(holders[0]),
		Cost: "No vacuum, FULL or not, can remove rows that died since then, " +
			"so the catalogs grow and temp-table work gets slower and slower.",
		Risk: "A session or prepared transaction that is ended loses its work. A slot that is dropped cuts off its standby or subscriber.",
	}
	f.warnIf(holdsForLong(s))
	f.price(s, s.ServerTime.OrZero().In(s.DB.Name).DueTo(cpuprofile.Catalog), pgstat.Gain{Low: 0, High: 0.85})
	f.Estimated = true // a profile cannot tell the dead rows' part of the work on catalogs
	var stakes []stake
	for _, h := range holders {
		// The pins of a pool overlap, so its oldest counts for all.
		stake := stake{clientOf(h), h.PID, float64(h.XminAge)}
		if slices.ContainsFunc(holders[:len(stakes)], func(older bloat.Holder) bool { return clientOf(older) == stake.client }) {
			stake.amount = 0
		}
		stakes = append(stakes, stake)
	}
	f.blame(stakes, 0, nil)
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
	if dead := deadRows(bloatedCatalogStatistics(s)); dead >= manyDeadRows {
		f.note("the bloated catalogs have about %s", units.Plural(dead, "dead row"))
	}
	f.propose(fix(CatalogBloat).Run("Then ", "."))
	return f, true
}

func holderLine(f *Finding, s Subject, h bloat.Holder) string {
	name := HolderName(h)
	if session := listedSession(s, h.PID); session != nil && h.Kind == bloat.Session {
		name += ", " + session.State
		f.addStatement(session.Statement)
	}
	if h.Database != "" {
		name += ", in database " + h.Database + ","
	}
	line := fmt.Sprintf("%s pins the dead rows of the last %s", name, units.Plural(h.XminAge, "transaction"))
	switch {
	case h.Kind == bloat.Slot && !h.Active:
		line += ", and nothing is connected to it"
	case isTransaction(h):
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
		adviseOnSlot(f, h)
	case bloat.Standby:
		f.advise(endOnStandby, clientOf(h))
	default:
		f.advise("Set %s to 0.", h.Name)
	}
}

const endOnStandby = "End the long transaction on standby %s: pg_stat_activity there shows its backend_xmin. " +
	"Or turn off its hot_standby_feedback."

// adviseOnSlot tells a standby's slot by its having no database. Its xmin comes from the standby's own transactions.
func adviseOnSlot(f *Finding, h bloat.Holder) {
	const farBehind = 64 * units.MiB
	switch {
	case !h.Active:
		f.advise("Start the consumer of slot %s again or, if it is gone for good, run SELECT pg_drop_replication_slot(%s).",
			h.Name, quote.Literal(h.Name))
	case h.LagBytes >= farBehind:
		f.advise("Let %s catch up: it is %s behind on slot %s.", clientOf(h), units.Bytes(h.LagBytes), h.Name)
	case h.Database == "":
		f.advise(endOnStandby, clientOf(h))
	default:
		f.advise("Slot %s is not far behind. Have %s confirm what it has read, and end any old transaction on this server.", h.Name, clientOf(h))
	}
}
