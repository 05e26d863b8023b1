package bloat

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// holdersSQL finds what keeps vacuum from removing dead rows in one database. A session in
// another database counts only if it has a transaction id, which holds back every snapshot
// that is taken while it runs. A running VACUUM holds nothing back.
// The name is compared as bytes, since it may not be valid in the encoding of the connection's database.
const holdersSQL = `
	select kind, name, coalesce(database, ''), pid, coalesce(started, 'epoch'), active, age(horizon)::int8,
	       coalesce(extract(epoch from statement_timestamp() - since), 0)::float8, horizon::text
	from (
		select case when a.datid is null then 'standby' else 'session' end kind,
		       case when a.datid is null then application_name else pg_get_userbyid(usesysid)::text end as name,
		       datname::text as database, pid, backend_start started, coalesce(state = 'active', true) active, xact_start since,
		       case when textsend(datname::text) <> $1 or backend_xmin is null or age(backend_xid) > age(backend_xmin)
		            then backend_xid else backend_xmin end horizon
		from pg_stat_get_activity(null) a left join pg_database d on d.oid = a.datid
		where usesysid is not null and coalesce(leader_pid, pid) = pid and not starts_with(application_name, $2)
		  and pid not in (select pid from pg_stat_get_progress_info('VACUUM'))
		union all
		select 'prepared transaction', gid, database::text, 0, null, false, prepared, transaction from pg_prepared_xacts
		union all
		select 'replication slot', slot_name::text, database::text, 0, null, active, null,
		       case when xmin is null or age(catalog_xmin) > age(xmin) then catalog_xmin else xmin end
		from pg_replication_slots) holder
	where age(horizon) > 0
	union all
	select 'setting', 'vacuum_defer_cleanup_age', '', 0, 'epoch', false, deferred::int8, 0, ''
	from current_setting('vacuum_defer_cleanup_age', true) deferred where deferred <> '0'
	order by 7 desc, 8 desc limit 50`

// A Holder keeps vacuum from the rows that died since the transaction id Horizon.
type Holder struct {
	clue.Holder
	Horizon string
}

// Holders lists what holds back vacuum in a database, the oldest first. The connection may be to any database.
func Holders(ctx context.Context, conn *connect.Conn, database string) ([]Holder, error) {
	return connect.Collect(ctx, conn, func(row pgx.CollectableRow) (h Holder, err error) {
		var seconds float64
		err = row.Scan(&h.Kind, &h.Name, &h.Database, &h.PID, &h.Started, &h.Active, &h.XminAge, &seconds, &h.Horizon)
		h.Held = time.Duration(seconds * float64(time.Second))
		return h, err
	}, holdersSQL, []byte(database), connect.ApplicationName+" ")
}
