package visit

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

var _ = register(schedule.Rare, (*pastReader).read).
	publish(func(_ *collect.Assembly, to *pgstat.Database, r pgstat.Reading[pgstat.PastChurn]) { to.PastChurn = r })

// A new table updates its own row of pg_class, so only the updates beyond the inserts are truncations.
const pastChurnSQL = `
	select greatest(pg_stat_get_tuples_deleted(class), pg_stat_get_tuples_updated(class) - pg_stat_get_tuples_inserted(class))::float8,
	       extract(epoch from now() - greatest(pg_stat_get_db_stat_reset_time($1), pg_postmaster_start_time()))::float8
	from cast('pg_class' as regclass) class`

// A pastReader reads once, and only for a short look. A monitor that goes on soon knows better itself.
type pastReader struct{ done bool }

func (p *pastReader) read(ctx context.Context, v Visit) (pgstat.PastChurn, error) {
	if p.done || v.Effort < pgstat.Complete {
		return pgstat.PastChurn{}, schedule.ErrNoNews
	}
	row, err := connect.Row[struct{ Relations, Seconds float64 }](ctx, v, pastChurnSQL, v.OID)
	p.done = err == nil
	return pgstat.PastChurn{
		Relations: row.Relations, Over: time.Duration(row.Seconds * float64(time.Second)),
		FilesChanged: collect.Layout.Latest(v.set).Value.FilesChanged(v.OID),
	}, err
}
