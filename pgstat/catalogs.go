package pgstat

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

const (
	catalogColumns = `
		select name, pg_relation_size(oid), pg_total_relation_size(oid), pg_stat_get_dead_tuples(oid),
		       greatest(pg_stat_get_last_vacuum_time(oid), pg_stat_get_last_autovacuum_time(oid))`

	catalogsSQL = catalogColumns + ` from (select name, name::regclass as oid from unnest($1::text[]) name) catalog`

	// The range of oids lets an index find them, however bloated pg_class is.
	otherCatalogsSQL = catalogColumns + `
		from (select relname::text as name, oid from pg_class
		      where oid < 10000 and relkind = 'r' and relname::text <> all($1::text[]) order by oid) catalog`
)

func queryCatalogs(ctx context.Context, conn *connect.Conn, sql string) ([]Catalog, error) {
	return connect.Collect(ctx, conn, func(row pgx.CollectableRow) (c Catalog, err error) {
		var vacuumed pgtype.Timestamptz
		err = row.Scan(&c.Name, &c.HeapBytes, &c.Bytes, &c.DeadRows, &vacuumed)
		c.Vacuumed = vacuumed.Time
		return c, err
	}, sql, bloat.Churned)
}

type catalogReader struct {
	conns *monitorConns
	sizes map[string]*window.Series
}

func (r *catalogReader) read(ctx context.Context, meter *pace.Meter) ([]Catalog, error) {
	var catalogs []Catalog
	err := r.conns.inDatabase(ctx, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		catalogs, err = queryCatalogs(ctx, conn, catalogsSQL)
		return err
	})
	if err != nil {
		return nil, err
	}
	if r.sizes == nil {
		r.sizes = map[string]*window.Series{}
		for _, name := range bloat.Churned {
			r.sizes[name] = &window.Series{}
		}
	}
	for i, catalog := range catalogs {
		size := r.sizes[catalog.Name]
		size.Add(time.Now(), float64(catalog.Bytes), time.Minute)
		catalogs[i].Growth = Rate(size.Rate(3 * time.Second))
	}
	return catalogs, nil
}
