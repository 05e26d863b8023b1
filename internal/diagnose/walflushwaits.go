package diagnose

import (
	"cmp"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// WALFlushWaits is the id of temp-table work whose commits wait for WAL.
const WALFlushWaits = "wal-flush-waits"

func init() {
	register(rule{
		id: WALFlushWaits, priority: slowness, scope: watchedDatabase, check: walFlushWaits, sampled: true,
		about: "Work on temp tables waits for the WAL, because its catalog changes are logged",
		whyUnchecked: func(s Subject) *pgstat.Reason {
			return cmp.Or(s.ServerTime.Missing, s.DB.Churn.Missing, s.Workload.Missing)
		},
		inDoubt: func(s Subject) bool {
			f, found := walFlushWaits(s)
			return found && f.Severity == Info && s.WatchedFor < 2*lasting
		},
		causes: []string{ChurnPattern},
	})
}

const (
	walWaitSessions, walWaitShare = 0.5, 0.25
	// A slow disk keeps churn low, so the threshold is low. Churn must also be a fair share of all writing transactions.
	walChurn, walChurnPerWrite = 20, 0.2
)

// The events are spelt WALSync on some versions and WalSync on others.
func onWAL(w *pgstat.Work) bool {
	return strings.EqualFold(w.Event, "WALWrite") || strings.EqualFold(w.Event, "WALSync")
}

func walFlushWaits(s Subject) (Finding, bool) {
	all, workload := s.ServerTime.OrZero(), s.Workload
	waits := all.Where(onWAL)
	if waits.Sessions() < walWaitSessions || waits.ShareOf(all) < walWaitShare || !workload.Known() {
		return Finding{}, false
	}
	// The waits are the cluster's. Only the share of this database's users of temp tables counts.
	st, part := stormIn(s, max(walChurn, walChurnPerWrite*workload.Value.Writes)), ofTempUsers(s, waits.In(s.DB.Name))
	if !st.found() || part.Sessions() < walWaitSessions {
		return Finding{}, false
	}
	f := Finding{
		Summary: "Temp-table work waits for WAL to be flushed",
		Cost: "CREATE, TRUNCATE, ANALYZE and DROP change the catalog, " +
			"so their commits wait for the disk although the rows are not logged. A RAM disk does not help.",
		Risk: "With synchronous_commit off, a crash can lose a confirmed write of that transaction to a permanent table.",
	}
	f.warnIf(f.price(s, part, pgstat.Gain{Low: 0.5, High: 1}) && st.lasts)
	f.blameTime(s, part)
	f.nameCulprit(", from ")
	if h, isHabit := dominantHabit(s, st); isHabit {
		f.proposeLevers(s, h.need)
	}
	f.advise("Put pg_wal on a disk that flushes faster. " +
		"Do not turn synchronous_commit off for a role, a database or the server: a crash would then lose confirmed writes.")
	f.adviseVendor("Begin the transactions that touch only temp tables with SET LOCAL synchronous_commit = off, " +
		"or put several such steps in one transaction.")
	f.note("%s sessions wait for WAL on average, among %s writing transactions a second",
		units.Figure(waits.Sessions()), perSecond(workload.Value.Writes))
	st.note(&f, s)
	f.quoteStatements(part)
	return f, true
}
