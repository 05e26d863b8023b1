package collect

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

var _ = register(schedule.Rare, stateless(readSettings)).
	publish(func(to *Assembly, r pgstat.Reading[pgstat.Settings]) { to.Settings = r })

func readSettings(ctx context.Context, r Run) (pgstat.Settings, error) {
	return connect.Row[pgstat.Settings](ctx, r, `
		select current_setting('max_locks_per_transaction')::int8, current_setting('autovacuum')::bool,
		       extract(epoch from current_setting('autovacuum_naptime')::interval)::int8,
		       coalesce(nullif(current_setting('autovacuum_vacuum_cost_limit'), '-1'), current_setting('vacuum_cost_limit'))::int8`)
}
