package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// LockTableFilling is the id of a shared lock table that is running out.
const LockTableFilling = "lock-table-filling"

func init() {
	register(rule{
		id: LockTableFilling, priority: outage, check: lockTableFilling,
		whyUnchecked: func(s pgstat.Snapshot) string { return clues(s).Locks.Problem },
	})
}

const locksWarning, locksCritical = 0.5, 0.9

func lockTableFilling(s pgstat.Snapshot) (Finding, bool) {
	locks := clues(s).Locks.Value
	used := units.Share(locks.Used, locks.Capacity)
	if used < locksWarning {
		return Finding{}, false
	}
	f := Finding{
		Severity: Warning,
		Summary:  fmt.Sprintf("The lock table is %s full", units.Percent(min(1, used))),
		Cost:     `When it is full, every session gets "out of shared memory", and one that exits then leaves its temp tables behind.`,
		Risk:     "The setting needs a restart, standbys first. A session that is ended loses its open transaction.",
	}
	if used >= locksCritical {
		f.Severity = Critical
	}
	f.note("%s objects are locked, and the server sets aside room for %s", units.Count(locks.Used), units.Count(locks.Capacity))
	holder := "prepared transactions"
	if locks.TopPID != 0 {
		holder = fmt.Sprintf("pid %d", locks.TopPID)
	}
	var session pgstat.Session
	if i := slices.IndexFunc(known(s.Sessions), func(s pgstat.Session) bool { return s.PID == locks.TopPID }); i >= 0 {
		session = s.Sessions.Value[i]
		holder = sessionName(session)
		f.addStatement(session.Statement)
	}
	f.Remedy = strings.ReplaceAll(lockRemedy(s, locks, session), "\n ", "\n")
	f.note("the most, %s, are held by %s", units.Count(locks.TopLocks), holder)
	if 2*locks.TopLocks > locks.Used {
		f.Summary += ", mostly by " + holder
	}
	return f, true
}

// lockRemedy suits the advice to what the largest holder is. Its session is zero if it has none.
func lockRemedy(s pgstat.Snapshot, locks clue.Locks, session pgstat.Session) string {
	raise := "raise max_locks_per_transaction."
	if now := clues(s).Settings.Value.LocksPerTransaction; now > 0 {
		raise = fmt.Sprintf("raise max_locks_per_transaction from %d, and restart:\nALTER SYSTEM SET max_locks_per_transaction = %d;\n", now, 4*now)
	}
	end := fmt.Sprintf(" In an emergency, end the holder with pgtempest fix lock-table-filling --pid %d.", locks.TopPID)
	switch {
	case locks.TopPID == 0:
		return "Commit or roll back the transactions in pg_prepared_xacts, as their transaction manager decided. Or " + raise
	case session.PID == 0 && known(s.Server).InRecovery:
		return "A standby takes the exclusive locks of its primary: run pgtempest doctor there. Or " + raise
	case isDump(session):
		return "A dump locks every table that it reads until it ends. Let it finish, and before the next one " + raise + end
	case 2*locks.TopReads > locks.TopLocks:
		return "The holder only reads, and keeps a lock on each table, partition and index until it commits. Read fewer in one transaction, or " + raise + end
	case session.TempFiles.Total() >= locks.TopLocks/10 && hasTempTables(&session):
		return "Commit more often: a temp table that is created or dropped holds several locks until then. Or " + raise + end
	}
	return "Commit more often: a transaction keeps its locks until then. Release advisory locks that are no longer needed. Or " + raise + end
}

func isDump(session pgstat.Session) bool { return strings.HasPrefix(session.Application, "pg_dump") }
