package pgstat

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

const leastMeasured = 4 * units.MiB

func worthMeasuring(catalogs []Catalog) []Catalog {
	return slices.DeleteFunc(slices.Clone(catalogs), func(c Catalog) bool { return c.Bytes < leastMeasured })
}

type bloatReader struct {
	conns    *monitorConns
	catalogs *source[[]Catalog]
	waits    *source[Waits]
	thorough bool

	succeeded time.Time
	measured  map[string]measurement // by catalog
}

// A measurement is the bloat of a catalog's table and indexes.
type measurement struct {
	of        Catalog
	at        time.Time
	relations []clue.Bloat
}

// holdsFor reports whether measuring again would be a waste, as it is for a large catalog that nothing changes.
func (m measurement) holdsFor(c Catalog) bool {
	return time.Since(m.at) < 10*time.Minute && m.of.Bytes == c.Bytes && m.of.DeadRows == c.DeadRows && m.of.Vacuumed.Equal(c.Vacuumed)
}

func (r *bloatReader) read(ctx context.Context, meter *pace.Meter) ([]clue.Bloat, error) {
	catalogs, err := r.largeCatalogs(ctx, meter)
	if err != nil {
		return nil, err
	}
	changed := slices.DeleteFunc(slices.Clone(catalogs), func(c Catalog) bool { return !meter.Asked && r.measured[c.Name].holdsFor(c) })
	if len(changed) > 0 {
		if lockManagerIsContended(r.waits) && time.Since(r.succeeded) < 2*time.Minute {
			return nil, schedule.ErrNoNews // connecting reads pg_locks first, which would add to the waits
		}
		if err := r.measure(ctx, meter, changed); err != nil {
			return nil, err
		}
	}
	r.succeeded = time.Now()
	var found []clue.Bloat
	for _, catalog := range catalogs {
		found = append(found, r.measured[catalog.Name].relations...)
	}
	return found, nil
}

// largeCatalogs looks at all catalogs: temp functions, types, triggers and views each bloat others than tables do.
func (r *bloatReader) largeCatalogs(ctx context.Context, meter *pace.Meter) ([]Catalog, error) {
	if r.conns.glancing {
		return nil, nil
	}
	churned, err := r.catalogs.Require(ctx)
	if err != nil {
		return nil, err
	}
	var others []Catalog
	err = r.conns.inDatabase(ctx, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		others, err = queryCatalogs(ctx, conn, otherCatalogsSQL)
		return err
	})
	// Only one database reports the catalogs that they all share.
	return slices.DeleteFunc(worthMeasuring(slices.Concat(churned, others)), func(c Catalog) bool {
		return isShared(c.Name) && r.conns.database != r.conns.focused()
	}), err
}

func (r *bloatReader) measure(ctx context.Context, meter *pace.Meter, catalogs []Catalog) error {
	if r.measured == nil {
		r.measured = map[string]measurement{}
	}
	return r.conns.inDatabaseSlowly(ctx, meter, func(ctx context.Context, conn *connect.Conn) error {
		for _, catalog := range catalogs {
			estimate, err := bloat.Measure(ctx, conn, catalog.Name, r.mostToRead(catalog))
			if err != nil {
				return err
			}
			meter.Progress()
			m := measurement{of: catalog, at: time.Now()}
			for _, rel := range estimate.Relations {
				m.relations = append(m.relations, clue.Bloat{
					Catalog: catalog.Name, Name: rel.Name, Bytes: rel.Bytes, Compact: rel.Compact, Sampled: estimate.Sampled,
					DeadRows: catalog.DeadRows, Vacuumed: catalog.Vacuumed,
				})
			}
			r.measured[catalog.Name] = m
		}
		return nil
	})
}

func (r *bloatReader) mostToRead(catalog Catalog) int64 {
	switch {
	case !r.thorough:
		return 2 * units.MiB
	case slices.Contains(bloat.Churned, catalog.Name):
		return bloat.Whole
	}
	return 64 * units.MiB // pg_largeobject can be most of a database
}
