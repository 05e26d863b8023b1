package visit

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/orphans"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

var _ = register(schedule.Rare, stateless(readOrphans)).
	publish(func(_ *collect.Assembly, to *pgstat.Database, r pgstat.Reading[pgstat.Orphans]) { to.Orphans = r })

func readOrphans(ctx context.Context, v Visit) (found pgstat.Orphans, _ error) {
	if v.Effort < pgstat.Complete && (v.LockManagerIsContended() || !canAffordScan(v)) {
		return found, schedule.ErrNoNews
	}
	clients := collect.Sessions.Latest(v.set).OrZero().ClientsOf(v.OID)
	schemas, err := connect.Ask(ctx, v, func(ctx context.Context, conn *connect.Conn) ([]orphans.Schema, error) {
		return orphans.Find(ctx, conn, clients...)
	})
	for _, schema := range schemas {
		found.Schemas = append(found.Schemas, schema.Name)
		found.Tables, found.XIDAge = found.Tables+schema.Tables, max(found.XIDAge, schema.XIDAge)
	}
	return found, err
}

// canAffordScan makes even the first scan of a large pg_class wait, since orphans are never urgent.
func canAffordScan(v Visit) bool {
	const waitPerMiB = 1500 * time.Millisecond
	return !slices.ContainsFunc(catalogs.latest(v.database).Value, func(c pgstat.Catalog) bool {
		return c.Name == "pg_class" && v.Age() < waitPerMiB*time.Duration(c.HeapBytes/units.MiB)
	})
}
