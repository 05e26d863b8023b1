package pgstat

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgtempest/pgtempest/internal/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// churnedCatalogs get rows for every temp table that is created, truncated or analyzed.
var churnedCatalogs = []string{
	"pg_class", "pg_attribute", "pg_depend", "pg_statistic", "pg_type", "pg_index", "pg_constraint", "pg_attrdef", "pg_shdepend",
}

const catalogsSQL = `
	select name, pg_relation_size(oid), pg_total_relation_size(oid), pg_stat_get_dead_tuples(oid),
	       greatest(pg_stat_get_last_vacuum_time(oid), pg_stat_get_last_autovacuum_time(oid))
	from (select name, name::regclass as oid from unnest($1::text[]) name) catalog`

type catalogReader struct {
	links *links
	sizes map[string]*series
}

func (r *catalogReader) read(ctx context.Context, meter *pace.Meter) ([]Catalog, error) {
	type row struct {
		Name                       string
		HeapBytes, Bytes, DeadRows int64
		Vacuumed                   pgtype.Timestamptz
	}
	var rows []row
	err := r.links.inDatabase(ctx, r.links.catalog, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		rows, err = connect.Rows[row](ctx, conn, catalogsSQL, churnedCatalogs)
		return err
	})
	if err != nil {
		return nil, err
	}
	if r.sizes == nil {
		r.sizes = map[string]*series{}
		for _, name := range churnedCatalogs {
			r.sizes[name] = &series{}
		}
	}
	catalogs := make([]Catalog, len(rows))
	for i, row := range rows {
		size := r.sizes[row.Name]
		size.add(time.Now(), float64(row.Bytes), time.Minute)
		catalogs[i] = Catalog{row.Name, row.HeapBytes, row.Bytes, size.rate(3 * time.Second), row.DeadRows, row.Vacuumed.Time}
	}
	return catalogs, nil
}
