package visit

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/churn"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

// analyzed is the columns that are analyzed in a second.
var analyzed = register(schedule.Tick, (*analyzedReader).read).
	publish(func(_ *collect.Assembly, to *pgstat.Database, r pgstat.Reading[float64]) { to.Analyzed = r })

// The counters do not tell the share of temp tables among those that are being analyzed.
var _ = register(schedule.Slow, stateless(readTempAnalyzed)).
	publish(func(_ *collect.Assembly, to *pgstat.Database, r pgstat.Reading[float64]) { to.TempAnalyzed = r })

type analyzedReader struct{ total window.Series }

func (a *analyzedReader) read(ctx context.Context, v Visit) (float64, error) {
	if v.quiet {
		return 0, schedule.ErrNoNews
	}
	columns, err := connect.Value[float64](ctx, v, `
		select (pg_stat_get_tuples_inserted('pg_statistic'::regclass) + pg_stat_get_tuples_updated('pg_statistic'::regclass))::float8`)
	if err != nil {
		return 0, err
	}
	a.total.Count(time.Now(), columns, churn.Span)
	if rate := a.total.Rate(churn.LeastSpan); rate.Known {
		return rate.PerSecond, nil
	}
	return 0, schedule.ErrNoNews
}

// readTempAnalyzed scans pg_class, so it runs only if ANALYZE may be the main work.
func readTempAnalyzed(ctx context.Context, v Visit) (float64, error) {
	const heavy = 100 // columns, or relations, a second
	if analyzed.latest(v.database).OrZero() < heavy || v.churn().PerSecond() >= heavy {
		return 0, schedule.ErrNoNews
	}
	return connect.Value[float64](ctx, v, `
		select coalesce(avg((relpersistence = 't')::int4), 0)::float8 from pg_class
		where relkind in ('r', 'p', 'm') and pg_stat_get_last_analyze_time(oid) > now() - interval '3 s'`)
}
