package diagnose

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// LockTableFilling is the id of a shared lock table that is running out.
const LockTableFilling = "lock-table-filling"

func init() {
	register(rule{
		id: LockTableFilling, priority: outage, check: lockTableFilling,
		about:        "The shared lock table is half full or more",
		whyUnchecked: func(s Subject) *pgstat.Reason { return s.Locks.Missing },
	})
}

// At half, one more such transaction would fill the table.
const locksWarning, locksCritical = 0.5, 0.9

func lockTableFilling(s Subject) (Finding, bool) {
	locks := s.Locks.OrZero()
	used := units.Share(locks.Used, locks.Capacity)
	refused := cmp.Or(s.Locks.Missing, s.Server.Missing)
	isFull := refused != nil && refused.Kind == pgstat.LockTableFull
	if used < locksWarning && !isFull {
		return Finding{}, false
	}
	f := Finding{
		Severity: Warning,
		Summary:  fmt.Sprintf("The lock table is %s full", units.Percent(min(1, used))),
		Cost:     `When it is full, every session gets "out of shared memory", and one that exits then leaves its temp tables behind.`,
		Risk:     "The setting needs a restart, standbys first. A session that is ended loses its open transaction.",
	}
	if used >= locksCritical || isFull {
		f.Severity = Critical
	}
	if isFull {
		f.Summary = "The lock table is full"
		f.note("even pgtempest got no lock: %s", refused)
		f.advise("End the session that holds the most locks. It is usually in a long transaction, and kill -TERM on the host ends it safely.")
		f.advise("Then raise max_locks_per_transaction.")
		return f, true
	}
	f.note("%s locks are held, and the server has room for about %s", units.Count(locks.Used), units.Count(locks.Capacity))
	holder := "prepared transactions"
	if locks.TopPID != 0 {
		holder = fmt.Sprintf("pid %d", locks.TopPID)
	}
	var session pgstat.Session
	if listed := listedSession(s, locks.TopPID); listed != nil {
		session = *listed
		holder = sessionName(session)
		f.addStatement(session.Statement)
		f.blame([]stake{stakeOf(listed, locks.TopLocks)}, float64(locks.Used), units.Count)
	}
	adviseOnLocks(&f, s, locks, session)
	f.note("the largest holder is %s, with %s", holder, units.Plural(locks.TopLocks, "lock"))
	if 2*locks.TopLocks > locks.Used {
		f.Summary += ", mostly by " + holder
	}
	return f, true
}

// adviseOnLocks suits the advice to what the largest holder is. Its session is zero if it has none.
func adviseOnLocks(f *Finding, s Subject, locks pgstat.Locks, session pgstat.Session) {
	raise := func(before string) advice.Action {
		now := s.Settings.OrZero().LocksPerTransaction
		if now == 0 {
			return advice.Text(before + " raise max_locks_per_transaction.")
		}
		return advice.SQL{
			Before: fmt.Sprintf("%s raise max_locks_per_transaction from %d, and restart:",
				before, now), Statements: fmt.Sprintf("ALTER SYSTEM SET max_locks_per_transaction = %d;", 4*now),
		}
	}
	end := endSession(LockTableFilling, locks.TopPID).Within("In an emergency, end the holder with ", ".")
	switch {
	case locks.TopPID == 0:
		f.propose(raise("Commit or roll back the transactions in pg_prepared_xacts, as their transaction manager decided. Or"))
	case session.PID == 0 && s.Server.OrZero().InRecovery:
		f.propose(command(advice.Doctor).Run("A standby takes the exclusive locks of its primary: ", " there."), raise("Or"))
	case isDump(session):
		f.propose(raise("A dump locks every table that it reads until it ends. Let it finish, and before the next one"), end)
	case 2*locks.TopReads > locks.TopLocks:
		f.propose(raise("The holder only reads, and keeps a lock on each table, partition and index until it commits. To make room,"), end)
		f.adviseVendor("Read fewer tables in one transaction.")
	case session.TempFiles.Total() >= locks.TopLocks/10 && hasTempTables(&session):
		f.propose(raise("To make room,"), end)
		f.adviseVendor("Commit more often: a temp table that is created or dropped holds several locks until then.")
	default:
		f.propose(raise("To make room,"), end)
		f.adviseVendor("Commit more often: a transaction keeps its locks until then. Release advisory locks that are no longer needed.")
	}
}

func isDump(session pgstat.Session) bool { return strings.HasPrefix(session.Application, "pg_dump") }
