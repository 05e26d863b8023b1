package visit

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

var _ = register(schedule.Tick, stateless(readTempSettings)).
	publish(func(_ *collect.Assembly, to *pgstat.Database, r pgstat.Reading[pgstat.TempSettings]) {
		to.TempSettings = r
	})

// tempSettingsSQL takes the narrowest setting of each role that is connected, or all settings if none is.
// A bare number in temp_buffers is a count of blocks. A session's own SET cannot be seen.
const tempSettingsSQL = `
	with settings as (
		select setrole, setdatabase, substr(setting, length('temp_buffers=') + 1) as value from pg_db_role_setting, unnest(setconfig) setting
		where starts_with(setting, 'temp_buffers=') and setdatabase in (0, $1::oid)
		union all select 0, null, current_setting('temp_buffers')
	), connected as (
		select distinct on (role) value
		from (select distinct pg_stat_get_backend_userid(id) as role from pg_stat_get_backend_idset() id
		      where pg_stat_get_backend_dbid(id) = $1 and pg_stat_get_backend_pid(id) <> pg_backend_pid()) roles
		join settings on setrole in (0, role) and role <> 0
		order by role, setrole desc, setdatabase desc nulls last)
	select (select max(case when value ~ '^\d{1,10}$' then value::int8 * current_setting('block_size')::int8
	                        when value ~ '^[\d.]{1,15} *[kMGT]B$' then pg_size_bytes(value) end)
	        from (table connected union all select value from settings where not exists (table connected)) applied),
	       exists (select from pg_proc where proname = 'fasttruncate')`

func readTempSettings(ctx context.Context, v Visit) (pgstat.TempSettings, error) {
	if v.quiet {
		return pgstat.TempSettings{}, schedule.ErrNoNews
	}
	return connect.Row[pgstat.TempSettings](ctx, v, tempSettingsSQL, v.OID)
}
