package pgstat

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

const analyzedSQL = `
	select coalesce(avg((relpersistence = 't')::int4), 0)::float8 from pg_class
	where relkind in ('r', 'p', 'm') and pg_stat_get_last_analyze_time(oid) > now() - interval '3 s'`

// An analyzedReader finds the share of temp tables among those that are being analyzed. The
// counters do not tell. It scans pg_class, so it runs only if ANALYZE may be the main work.
type analyzedReader struct {
	conns    *monitorConns
	workload *source[workload]
	churn    *source[Churn]
}

func (r analyzedReader) read(ctx context.Context, meter *pace.Meter) (share float64, err error) {
	const heavy = 100 // columns, or relations, a second
	if r.workload.Fresh().Value.analyzed.PerSecond < heavy || r.churn.Fresh().Value.PerSecond() >= heavy {
		return 0, schedule.ErrNoNews
	}
	err = r.conns.inDatabaseSlowly(ctx, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		share, err = connect.Value[float64](ctx, conn, analyzedSQL)
		return err
	})
	return share, err
}
