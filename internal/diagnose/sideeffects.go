package diagnose

import (
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// noteWAL tells what the churn's catalog changes write. The server counts WAL only in total, so the
// churn's part is estimated from bytes for each relation, as measured for tables with a key and TOAST.
func noteWAL(f *Finding, s Subject, churn pgstat.Churn) {
	const perCreate, perTruncate, perDrop, noticeable = 3500, 450, 900, 10 * 1024
	work := s.Workload.OrZero()
	written := perCreate*churn.Created + perTruncate*(churn.Truncated-churn.Emptied) + perDrop*churn.Dropped
	if work.SlotName != "" {
		written *= 1.45 // wal_level = logical also logs the invalidations
	}
	written = min(written, work.WALBytes)
	if written < noticeable {
		return
	}
	f.note("the churn's catalog changes write roughly %s of WAL a second, of the cluster's %s",
		units.Bytes(int64(written)), units.Bytes(int64(work.WALBytes)))
	if work.SlotName != "" {
		f.note("logical slot %s must read all of that, and is %s behind", work.SlotName, units.Bytes(work.LagBytes))
	}
}

// noteFlood tells whether table names crowd other statements out of pg_stat_statements.
func noteFlood(f *Finding, s Subject) {
	shapes := s.DB.Shapes.OrZero()
	if len(shapes) > 0 && 4*shapes[0].Entries >= shapes[0].MostEntries {
		f.note("statements on temp tables fill %s of pg_stat_statements, and push other statements out of it",
			units.Percent(units.Share(shapes[0].Entries, shapes[0].MostEntries)))
		f.advise("To keep CREATE, DROP, TRUNCATE and ANALYZE out of pg_stat_statements, set pg_stat_statements.track_utility = off.")
		if f.platformIn(s) == nil { // the platforms do that already
			f.adviseVendor("Reuse the table names too: each new name makes new entries in pg_stat_statements.")
		}
	}
}
