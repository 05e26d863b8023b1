package visit

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

var _ = register(schedule.Slow, (*bloatReader).read).
	publish(func(a *collect.Assembly, to *pgstat.Database, r pgstat.Reading[[]pgstat.Bloat]) {
		to.Bloat = r
		if to.Name != a.Focus { // only one database reports the catalogs that they all share
			to.Bloat.Value = slices.DeleteFunc(slices.Clone(r.Value), func(b pgstat.Bloat) bool { return isShared(b.Catalog) })
		}
	})

const leastMeasured = 4 * units.MiB

func worthMeasuring(catalogs []pgstat.Catalog) []pgstat.Catalog {
	return slices.DeleteFunc(slices.Clone(catalogs), func(c pgstat.Catalog) bool { return c.Bytes < leastMeasured })
}

type bloatReader struct {
	measured map[string]measurement // by catalog
}

// A measurement is the bloat of a catalog's table and indexes.
type measurement struct {
	of        pgstat.Catalog
	at        time.Time
	relations []pgstat.Bloat
}

// holdsFor reports whether measuring again would be a waste, as it is for a large catalog that nothing changes.
func (m measurement) holdsFor(c pgstat.Catalog) bool {
	return time.Since(m.at) < 10*time.Minute && m.of.Bytes == c.Bytes && m.of.DeadRows == c.DeadRows && m.of.Vacuumed.Equal(c.Vacuumed)
}

// read looks at all catalogs: temp functions, types, triggers and views each bloat others than tables do.
func (b *bloatReader) read(ctx context.Context, v Visit) (found []pgstat.Bloat, _ error) {
	if v.quiet {
		return nil, nil
	}
	churned := catalogs.latest(v.database)
	others, err := queryCatalogs(ctx, v, otherCatalogsSQL)
	if err := cmp.Or(churned.Missing.Err(), err); err != nil {
		return nil, err
	}
	measured := map[string]measurement{}
	for _, catalog := range worthMeasuring(slices.Concat(churned.Value, others)) {
		m := b.measured[catalog.Name]
		if isShared(catalog.Name) && !v.isFocus && v.Effort < pgstat.Thorough {
			continue
		}
		if v.Effort >= pgstat.Complete || !m.holdsFor(catalog) {
			if m, err = measure(ctx, v, catalog); err != nil {
				return nil, err
			}
		}
		measured[catalog.Name], found = m, append(found, m.relations...)
	}
	b.measured = measured
	return found, nil
}

func measure(ctx context.Context, v Visit, catalog pgstat.Catalog) (measurement, error) {
	mostToRead := 2 * units.MiB
	if v.Effort == pgstat.Thorough {
		mostToRead = 64 * units.MiB // pg_largeobject can be most of a database
		if slices.Contains(bloat.Churned, catalog.Name) {
			mostToRead = bloat.Whole
		}
	}
	estimate, err := connect.Ask(ctx, v, func(ctx context.Context, conn *connect.Conn) (bloat.Estimate, error) {
		return bloat.Measure(ctx, conn, catalog.Name, mostToRead)
	})
	m := measurement{of: catalog, at: time.Now()}
	for _, rel := range estimate.Relations {
		m.relations = append(m.relations, pgstat.Bloat{
			Catalog: catalog.Name, Name: rel.Name, Bytes: rel.Bytes, Compact: rel.Compact, Sampled: estimate.Sampled,
			DeadRows: catalog.DeadRows, Vacuumed: catalog.Vacuumed,
		})
	}
	return m, err
}
