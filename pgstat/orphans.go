package pgstat

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/orphans"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

const orphansShare = 0.03 * percent

type orphanReader struct {
	conns    *monitorConns
	catalogs *source[[]Catalog]
	sessions *source[sessionList]
	waits    *source[Waits]
	thorough bool
	started  time.Time
}

func (r orphanReader) read(ctx context.Context, meter *pace.Meter) (found clue.Orphans, err error) {
	catalogs, err := r.catalogs.Require(ctx)
	if err != nil && !r.conns.glancing {
		return clue.Orphans{}, err
	}
	if !r.thorough && (lockManagerIsContended(r.waits) || !r.canAffordScan(catalogs)) {
		return clue.Orphans{}, schedule.ErrNoNews
	}
	clients := reading(latest(r.sessions)).Value.clientsOf(r.conns.database)
	err = r.conns.inDatabaseSlowly(ctx, meter, func(ctx context.Context, conn *connect.Conn) error {
		schemas, err := orphans.Find(ctx, conn, clients...)
		for _, schema := range schemas {
			found.Schemas = append(found.Schemas, schema.Name)
			found.Tables, found.XIDAge = found.Tables+schema.Tables, max(found.XIDAge, schema.XIDAge)
		}
		return err
	})
	return found, err
}

// canAffordScan reports whether the share has earned enough for a scan of pg_class.
// Orphans are never urgent, so even the first scan waits for that.
func (r orphanReader) canAffordScan(catalogs []Catalog) bool {
	const perMiB = 500 * time.Microsecond
	for _, catalog := range catalogs {
		if catalog.Name == "pg_class" {
			return orphansShare*float64(time.Since(r.started)) >= float64(perMiB)*float64(catalog.HeapBytes/units.MiB)
		}
	}
	return true
}
