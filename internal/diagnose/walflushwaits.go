package diagnose

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// WALFlushWaits is the id of temp-table work whose commits wait for WAL.
const WALFlushWaits = "wal-flush-waits"

func init() {
	register(rule{
		id: WALFlushWaits, priority: slowness, scope: watchedDatabase, check: walFlushWaits, sampled: true,
		whyUnchecked: func(s Subject) *pgstat.Reason {
			return cmp.Or(s.Waits.Missing, s.DB.Churn.Missing, s.Workload.Missing)
		},
	})
}

const (
	walWaitSessions, walWaitShare = 0.5, 0.25
	// A slow disk keeps churn low, so the threshold is low. Churn must also be a fair share of all writing transactions.
	walChurn, walChurnPerWrite = 20, 0.2
)

// The events are spelt WALSync on some versions and WalSync on others.
func onWAL(w pgstat.Wait) bool {
	return strings.EqualFold(w.Event, "WALWrite") || strings.EqualFold(w.Event, "WALSync")
}

func walFlushWaits(s Subject) (Finding, bool) {
	sessions, part := waiting(s, onWAL)
	workload := s.Workload
	if sessions < walWaitSessions || part < walWaitShare || !workload.Known() ||
		churnRate(s) < max(walChurn, walChurnPerWrite*workload.Value.Writes) {
		return Finding{}, false
	}
	// The waits are the cluster's. Only the share of this database's users of temp tables counts.
	all := workSources(s, func(a pgstat.Activity) bool { return onWAL(a.Wait) })
	sources := filter(all, func(d workSource) bool { return d.database == s.DB.Name && mayUseTempTables(s, d) })
	if len(sources) == 0 || sessions*totalSessions(sources)/totalSessions(all) < walWaitSessions {
		return Finding{}, false
	}
	f := Finding{
		Severity: Warning,
		Summary: fmt.Sprintf("Temp-table work spends %s of its time waiting for WAL to be flushed",
			units.Percent(part)), Cost: "CREATE, TRUNCATE, ANALYZE and DROP change the catalog, " +
			"so their commits wait for the disk although the rows are not logged. A RAM disk does not help.",
		Risk: "If such a transaction also writes to a permanent table, a crash can lose that write after it was confirmed.",
	}
	f.advise("Begin the transactions that touch only temp tables with SET LOCAL synchronous_commit = off, " +
		"or put several such steps in one transaction. Do not turn it off for a role, a database or the server.")
	f.note("%s sessions wait for WAL on average, among %s writing transactions a second",
		units.Figure(sessions), perSecond(workload.Value.Writes))
	noteChurn(&f, s)
	f.noteWorkSources(s, sources)
	return f, true
}
