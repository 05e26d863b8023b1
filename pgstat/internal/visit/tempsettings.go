package visit

import (
	"context"

	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/conns"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

var _ = register(schedule.Tick, stateless(readTempSettings)).
	publish(func(_ *collect.Assembly, to *pgstat.Database, r pgstat.Reading[pgstat.TempSettings]) {
		to.TempSettings = r
	})

// A bare number in temp_buffers is a count of blocks.
const tempSettingsSQL = `
	select (select max(case when value ~ '^\d{1,10}$' then value::int8 * current_setting('block_size')::int8
	                        when value ~ '^[\d.]{1,15} *[kMGT]B$' then pg_size_bytes(value) end)
	        from (select current_setting('temp_buffers') as value
	              union all
	              select substr(setting, length('temp_buffers=') + 1) from pg_db_role_setting, unnest(setconfig) setting
	              where starts_with(setting, 'temp_buffers=') and setdatabase in (0, $1::oid)) settings),
	       exists (select from pg_proc where proname = 'fasttruncate')`

func readTempSettings(ctx context.Context, v Visit) (pgstat.TempSettings, error) {
	if v.quiet {
		return pgstat.TempSettings{}, schedule.ErrNoNews
	}
	return conns.Row[pgstat.TempSettings](ctx, v, tempSettingsSQL, v.OID)
}
