package collect

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/churn"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

var _ = register(schedule.Slow, (*workloadReader).read).
	publish(func(to *Assembly, r pgstat.Reading[pgstat.Workload]) { to.Workload = r })

const workloadSQL = `
	select txid_snapshot_xmax(txid_current_snapshot())::float8, coalesce(wal.position - '0/0', 0)::float8,
	       coalesce(slot_name::text, ''), coalesce(wal.position - confirmed_flush_lsn, 0)::int8
	from (select case when not pg_is_in_recovery() then pg_current_wal_insert_lsn() end as position) wal
	left join (select * from pg_get_replication_slots() where confirmed_flush_lsn is not null
	           order by confirmed_flush_lsn limit 1) slot on true`

type workloadReader struct{ writes, wal window.Series }

func (w *workloadReader) read(ctx context.Context, r Run) (pgstat.Workload, error) {
	totals, err := connect.Row[pgstat.Workload](ctx, r, workloadSQL)
	if err != nil {
		*w = workloadReader{}
		return pgstat.Workload{}, err
	}
	w.writes.Count(time.Now(), totals.Writes, churn.Span)
	w.wal.Count(time.Now(), totals.WALBytes, churn.Span)
	writes, wal := w.writes.Rate(churn.LeastSpan), w.wal.Rate(churn.LeastSpan)
	if !writes.Known {
		r.Again()
		return pgstat.Workload{}, schedule.ErrNoNews
	}
	return pgstat.Workload{Writes: writes.PerSecond, WALBytes: wal.PerSecond, LogicalSlot: totals.LogicalSlot}, nil
}
