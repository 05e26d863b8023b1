package visit

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

var catalogs = register(schedule.Tick, (*catalogReader).read).
	publish(func(_ *collect.Assembly, to *pgstat.Database, r pgstat.Reading[[]pgstat.Catalog]) {
		to.Catalogs, to.CatalogBytes = r, pgstat.Derive(r, int64(0))
		for _, c := range r.Value {
			if !isShared(c.Name) {
				to.CatalogBytes.Value += c.Bytes
			}
		}
	})

const (
	catalogColumns = `
		select name, pg_relation_size(oid), pg_total_relation_size(oid), pg_stat_get_dead_tuples(oid),
		       greatest(pg_stat_get_last_vacuum_time(oid), pg_stat_get_last_autovacuum_time(oid))`

	catalogsSQL = catalogColumns + ` from (select name, name::regclass as oid from unnest($1::text[]) name) catalog`

	otherCatalogsSQL = catalogColumns + `
		from (select relname::text as name, oid from ` + bloat.CatalogsSQL + ` c where relname::text <> all($1::text[]) order by oid) catalog`
)

func queryCatalogs(ctx context.Context, v Visit, sql string) ([]pgstat.Catalog, error) {
	scan := func(row pgx.CollectableRow) (c pgstat.Catalog, err error) {
		var vacuumed pgtype.Timestamptz
		err = row.Scan(&c.Name, &c.HeapBytes, &c.Bytes, &c.DeadRows, &vacuumed)
		c.Counted, c.Vacuumed = time.Now(), vacuumed.Time
		return c, err
	}
	return connect.Ask(ctx, v, func(ctx context.Context, conn *connect.Conn) ([]pgstat.Catalog, error) {
		return connect.Collect(ctx, conn, scan, sql, bloat.Churned)
	})
}

type catalogReader struct{ sizes []window.Series }

func (c *catalogReader) read(ctx context.Context, v Visit) ([]pgstat.Catalog, error) {
	if v.quiet {
		return nil, schedule.ErrNoNews
	}
	found, err := queryCatalogs(ctx, v, catalogsSQL)
	if err != nil {
		return nil, err
	}
	if c.sizes == nil {
		c.sizes = make([]window.Series, len(found))
	}
	for i := range found {
		c.sizes[i].Add(time.Now(), float64(found[i].Bytes), time.Minute)
		found[i].Growth = c.sizes[i].Rate(2900 * time.Millisecond)
	}
	return found, nil
}

// addHostSizes keeps the sizes fresh between visits.
func addHostSizes(to *pgstat.Database, onHost pgstat.Reading[collect.CatalogSizes]) {
	if to.Catalogs.Known() && to.Catalogs.At.After(onHost.Value.Measured) {
		return
	}
	to.CatalogBytes = pgstat.Derive(onHost, onHost.Value.Bytes)
	if !to.Catalogs.Known() || !onHost.Known() {
		return
	}
	to.Catalogs = pgstat.Derive(onHost, slices.Clone(to.Catalogs.Value))
	for _, fresh := range onHost.Value.Catalogs {
		i := slices.Index(bloat.Churned, fresh.Name)
		to.Catalogs.Value[i].HeapBytes, to.Catalogs.Value[i].Bytes = fresh.HeapBytes, fresh.Bytes
	}
}

// isShared reports whether a catalog is one for the whole cluster.
func isShared(catalog string) bool {
	return slices.Contains([]string{
		"pg_shdepend", "pg_shdescription", "pg_shseclabel", "pg_authid", "pg_auth_members", "pg_database",
		"pg_db_role_setting", "pg_tablespace", "pg_parameter_acl", "pg_replication_origin", "pg_subscription",
	}, catalog)
}
