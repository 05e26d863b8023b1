package diagnose

import (
	"fmt"

	"github.com/pgtempest/pgtempest/internal/text/platform"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// LockManagerWaits is the id of sessions queueing for the shared lock table.
const LockManagerWaits = "lock-manager-waits"

func init() {
	register(rule{
		id: LockManagerWaits, priority: slowness, check: lockManagerWaits, sampled: true,
		about:        "Sessions wait on LWLock LockManager, because statements lock many relations",
		whyUnchecked: func(s Subject) *pgstat.Reason { return s.ServerTime.Missing },
		inDoubt: func(s Subject) bool {
			_, found := lockManagerWaits(s)
			return found && !hasLasted(s)
		},
	})
}

const (
	lockWaitSessions, lockWaitShare       = 1, 0.05
	lockStallSessions, lockStallShare     = 20, 0.5
	fastPathGroup, firstWithWiderFastPath = 16, 180000
)

func onLockManager(w *pgstat.Work) bool { return w.Type == "LWLock" && w.Event == "LockManager" }

func lockManagerWaits(s Subject) (Finding, bool) {
	waits := s.ServerTime.OrZero().Where(onLockManager)
	sessions, part := waits.Sessions(), waits.ShareOf(s.ServerTime.OrZero())
	if sessions < lockWaitSessions || part < lockWaitShare {
		return Finding{}, false
	}
	f := Finding{
		Summary: fmt.Sprintf("%s of active sessions queue for the lock manager", units.Percent(part)),
		Cost:    "The whole server shares 16 partitions of one lock table, so these waits slow every database. A RAM disk does not help.",
		Risk:    "A pool that is too small makes clients wait.",
	}
	large := f.price(s, waits, pgstat.Gain{Low: 0.3, High: 0.9})
	f.blameTime(s, waits)
	f.nameCulprit(", above all ")
	if ofTempUsers(s, waits) == nil || s.Server.OrZero().InRecovery ||
		s.TempFiles.Known() && s.TempFiles.Value.Total() == 0 && s.Focused().Churn.OrZero().PerSecond() < 1 {
		f.advise("The sessions that wait use no temp tables.")
		f.advise("Look for statements that touch many partitions or indexes, or use a smaller connection pool.")
	} else {
		f.warnIf(large && hasLasted(s))
		f.proposeLevers(s, platform.FewerTruncates)
		f.advise("Run fewer sessions at once, with a smaller connection pool or fewer background jobs: that shortens the queue.")
		f.adviseVendor("Take fewer locks: give temp tables fewer indexes and no TOAST, read fewer of them in one statement, " +
			"and reuse them with DELETE in place of CREATE, DROP and TRUNCATE.")
	}
	if sessions >= lockStallSessions && part >= lockStallShare {
		f.Severity = Critical
	}
	f.note("%s sessions wait on LWLock LockManager on average", units.Figure(sessions))
	noteFastPath(&f, s)
	f.quoteStatements(waits)
	return f, true
}

func noteFastPath(f *Finding, s Subject) {
	version, slots := s.Server.OrZero().VersionNum, int64(fastPathGroup)
	switch {
	case version >= firstWithWiderFastPath && s.Settings.Known():
		const most = 1024 * fastPathGroup
		for slots < min(s.Settings.OrZero().LocksPerTransaction, most) {
			slots *= 2
		}
		f.advise("Raise max_locks_per_transaction, and restart: a transaction then takes more locks without the shared table.")
	case version > 0 && version < firstWithWiderFastPath:
		f.advise("PostgreSQL 18 lets a transaction take more locks without the shared table.")
	default:
		return
	}
	f.note("here a transaction gets %d fast-path locks; each further table or index, and all DDL, goes to the shared table", slots)
}
