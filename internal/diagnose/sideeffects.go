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
	f.note("its catalog changes write roughly %s of WAL a second, of the cluster's %s",
		units.Bytes(int64(written)), units.Bytes(int64(work.WALBytes)))
	if work.SlotName != "" {
		f.note("logical slot %s must read all of that, and is %s behind", work.SlotName, units.Bytes(work.LagBytes))
	}
}

// noteFlood tells whether table names crowd other statements out of pg_stat_statements.
func noteFlood(f *Finding, s Subject) {
	shapes := s.DB.Shapes.OrZero()
	if len(shapes) > 0 && 4*shapes[0].Entries >= shapes[0].MostEntries {
		f.note("such statements take %s of the %s entries of pg_stat_statements, since each table name makes new ones",
			units.Count(shapes[0].Entries), units.Count(shapes[0].MostEntries))
		f.advise("Reuse the table names too, so that pg_stat_statements keeps your other statements.")
	}
}
