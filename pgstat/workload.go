package pgstat

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

type workload struct {
	clue.Settings
	slot                  clue.LogicalSlot
	writes, analyzed, wal window.Rate
}

// A bare number in temp_buffers is a count of blocks.
const workloadSQL = `
	select (select max(case when value ~ '^\d{1,10}$' then value::int8 * current_setting('block_size')::int8
	                        when value ~ '^[\d.]{1,15} *[kMGT]B$' then pg_size_bytes(value) end)
	        from (select current_setting('temp_buffers') as value
	              union all
	              select substr(setting, length('temp_buffers=') + 1) from pg_db_role_setting, unnest(setconfig) setting
	              where starts_with(setting, 'temp_buffers=')
	                and setdatabase in (0, (select oid from pg_database where datname = current_database()))) settings),
	       current_setting('max_locks_per_transaction')::int8, current_setting('autovacuum')::bool,
	       extract(epoch from current_setting('autovacuum_naptime')::interval)::int8,
	       coalesce(nullif(current_setting('autovacuum_vacuum_cost_limit'), '-1'), current_setting('vacuum_cost_limit'))::int8,
	       exists (select from pg_proc where proname = 'fasttruncate'),
	       txid_snapshot_xmax(txid_current_snapshot())::float8,
	       (pg_stat_get_tuples_inserted('pg_statistic'::regclass) + pg_stat_get_tuples_updated('pg_statistic'::regclass))::float8,
	       coalesce(wal.position - '0/0', 0)::float8, coalesce(slot_name::text, ''), coalesce(wal.position - confirmed_flush_lsn, 0)::int8
	from (select case when not pg_is_in_recovery() then pg_current_wal_insert_lsn() end as position) wal
	left join (select * from pg_get_replication_slots() where confirmed_flush_lsn is not null order by confirmed_flush_lsn limit 1) slot on true`

type workloadReader struct {
	conns                 *monitorConns
	writes, analyzed, wal window.Series
}

func (r *workloadReader) read(ctx context.Context, meter *pace.Meter) (workload, error) {
	const span, least = 5 * time.Second, 950 * time.Millisecond
	type counters struct {
		clue.Settings
		Writes, Analyzed, WAL float64
		clue.LogicalSlot
	}
	var row counters
	err := r.conns.inDatabase(ctx, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		row, err = connect.Row[counters](ctx, conn, workloadSQL)
		return err
	})
	if err != nil {
		*r = workloadReader{conns: r.conns}
		return workload{}, err
	}
	r.writes.Count(time.Now(), row.Writes, span)
	r.analyzed.Count(time.Now(), row.Analyzed, span)
	r.wal.Count(time.Now(), row.WAL, span)
	return workload{row.Settings, row.LogicalSlot, r.writes.Rate(least), r.analyzed.Rate(least), r.wal.Rate(least)}, nil
}
