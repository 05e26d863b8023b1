package pgstat

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/bloat"
	"github.com/pgtempest/pgtempest/internal/connect"
	"github.com/pgtempest/pgtempest/internal/units"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// Bloat is a catalog's table, or one of its indexes, against the size that
// VACUUM FULL would give it. Catalogs under 4 MiB are not measured.
type Bloat struct {
	Catalog        string
	Name           string // the same as Catalog for the table
	Bytes, Compact int64
	// Sampled is set when Compact is rough, because only some pages were read.
	Sampled bool
}

func worthMeasuring(catalogs []Catalog) []Catalog {
	return slices.DeleteFunc(slices.Clone(catalogs), func(c Catalog) bool { return c.Bytes < 4*units.MiB })
}

func (m *Monitor) readBloat(ctx context.Context, meter *pace.Meter) ([]Bloat, error) {
	catalogs, err := m.catalogs.need(ctx)
	if catalogs = worthMeasuring(catalogs); err != nil || len(catalogs) == 0 {
		return nil, err
	}
	if m.lockManagerIsContended() && time.Since(m.clues.bloat.get().At) < 2*time.Minute {
		return nil, errNoNews // a new connection is preceded by a look at pg_locks
	}
	limit := 2 * units.MiB
	if m.config.Thorough {
		limit = bloat.Whole
	}
	var found []Bloat
	err = m.links.inDatabase(ctx, m.links.slow, meter, func(ctx context.Context, conn *connect.Conn) error {
		for _, catalog := range catalogs {
			estimate, err := bloat.Measure(ctx, conn, catalog.Name, limit)
			if err != nil {
				return err
			}
			meter.Progress()
			for _, r := range estimate.Relations {
				found = append(found, Bloat{catalog.Name, r.Name, r.Bytes, r.Compact, estimate.Sampled})
			}
		}
		return nil
	})
	return found, err
}
