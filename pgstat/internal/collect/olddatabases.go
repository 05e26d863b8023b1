package collect

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// OldDatabases are the oids of those in which some table is overdue for freezing. No table is older than its database.
var OldDatabases = register(schedule.Rare, stateless(readOldDatabases))

// From these ages autovacuum would freeze any other table. The cap keeps a high setting from delaying the warning.
// On builds with 64-bit transaction ids, the settings do not fit an int4.
const (
	OldXIDAgeSQL       = `least(current_setting('autovacuum_freeze_max_age')::int8, 500000000)`
	OldMultiXactAgeSQL = `least(current_setting('autovacuum_multixact_freeze_max_age')::int8, 500000000)`
)

func readOldDatabases(ctx context.Context, r Run) ([]uint32, error) {
	return connect.Value[[]uint32](ctx, r, `
		select array(select oid from pg_database where not pg_is_in_recovery()
		             and (age(datfrozenxid) >= `+OldXIDAgeSQL+` or mxid_age(datminmxid) >= `+OldMultiXactAgeSQL+`))`)
}
