package pgstat

import (
	"context"
	"errors"
	"time"

	"github.com/pgtempest/pgtempest/internal/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

const churnSQL = `
	select pg_stat_get_tuples_inserted('pg_class'::regclass), pg_stat_get_tuples_updated('pg_class'::regclass),
	       pg_stat_get_tuples_deleted('pg_class'::regclass), pg_stat_get_tuples_inserted('pg_index'::regclass),
	       pg_stat_get_tuples_inserted('pg_type'::regclass), current_setting('track_counts')::bool`

type churnCounters struct {
	ClassInserts, ClassUpdates, ClassDeletes, IndexInserts, TypeInserts int64
	Tracked                                                             bool
}

// truncations takes out of pg_class's updates the one that links each new table
// to its TOAST table. What is left gave a relation a new file; ANALYZE writes in
// place and is not counted. Every table has two types, and on 13 a TOAST table has one.
func (c churnCounters) truncations(versionNum int) int64 {
	heaps := c.ClassInserts - c.IndexInserts
	toasts := heaps - c.TypeInserts/2
	if versionNum < 140000 {
		toasts = 2*heaps - c.TypeInserts
	}
	return c.ClassUpdates - toasts
}

type churnReader struct {
	links                       *links
	last                        churnCounters
	created, truncated, dropped series
}

func (r *churnReader) read(ctx context.Context, meter *pace.Meter) (Churn, error) {
	// Sessions report their counts about once a second, so a shorter window would flicker.
	const window, least = 5 * time.Second, 950 * time.Millisecond
	var counters churnCounters
	var versionNum int
	err := r.links.inDatabase(ctx, r.links.catalog, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		versionNum = conn.VersionNum
		counters, err = connect.Row[churnCounters](ctx, conn, churnSQL)
		return err
	})
	if err == nil && !counters.Tracked {
		err = errors.New("needs track_counts = on")
	}
	if err != nil || counters.ClassInserts < r.last.ClassInserts || counters.ClassUpdates < r.last.ClassUpdates {
		*r = churnReader{links: r.links} // the counters were reset, or may have been
	}
	if err != nil {
		return Churn{}, err
	}

	now := time.Now()
	r.last = counters
	r.created.add(now, float64(counters.ClassInserts), window)
	r.truncated.add(now, float64(counters.truncations(versionNum)), window)
	r.dropped.add(now, float64(counters.ClassDeletes), window)
	created := r.created.rate(least)
	if !created.Known {
		return Churn{}, errNoNews
	}
	return Churn{created.PerSecond, max(0, r.truncated.rate(least).PerSecond), max(0, r.dropped.rate(least).PerSecond)}, nil
}
