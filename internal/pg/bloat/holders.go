package bloat

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// holdersSQL finds what keeps vacuum from removing dead rows. A session's snapshot counts only in its own database. Its
// transaction id counts in all, since it holds back every snapshot that is taken meanwhile. A running VACUUM holds nothing back.
const holdersSQL = `
	with activity as (select * from pg_stat_get_activity(null))
	select kind, name, coalesce(database, ''), holder.pid, coalesce(started, 'epoch'), active, age(horizon)::int8,
	       coalesce(extract(epoch from statement_timestamp() - since), 0)::float8, horizon::text, everywhere,
	       coalesce(pg_get_userbyid(usesysid)::text, ''), coalesce(application_name, ''),
	       coalesce(host(client_addr), case client_port when -1 then 'local' else '' end), coalesce(lag, 0)::int8
	from (
		select case when a.datid is null then 'standby' else 'session' end kind,
		       case when a.datid is null then application_name else pg_get_userbyid(usesysid)::text end as name,
		       datname::text as database, pid, backend_start started, coalesce(state = 'active', true) active, xact_start since,
		       horizon, everywhere, null::numeric as lag
		from activity a left join pg_database d on d.oid = a.datid,
		     lateral (values (backend_xid, true), (backend_xmin, a.datid is null)) held(horizon, everywhere)
		where usesysid is not null and coalesce(leader_pid, pid) = pid and not starts_with(application_name, $1)
		  and pid not in (select pid from pg_stat_get_progress_info('VACUUM'))
		union all
		select 'prepared transaction', gid, database::text, 0, null, false, prepared, transaction, true, null from pg_prepared_xacts
		union all
		select 'replication slot', slot_name::text, database::text, coalesce(active_pid, 0), null, active, null,
		       case when xmin is null or age(catalog_xmin) > age(xmin) then catalog_xmin else xmin end, true,
		       case when not pg_is_in_recovery() then pg_current_wal_lsn() - coalesce(confirmed_flush_lsn, replay_lsn) end
		from pg_replication_slots left join pg_stat_get_wal_senders() sender on sender.pid = active_pid) holder
	left join activity on activity.pid = holder.pid
	where age(horizon) > 0
	union all
	select 'setting', 'vacuum_defer_cleanup_age', '', 0, 'epoch', false, deferred::int8, 0, '', true, '', '', '', 0
	from current_setting('vacuum_defer_cleanup_age', true) deferred where deferred <> '0'
	order by 7 desc, 8 desc limit 500`

// A Holder keeps vacuum from the rows that died since the transaction id Horizon.
type Holder struct {
	Kind     HolderKind
	Name     string // the role, or else what the server calls it
	Database string // empty if it belongs to none
	PID      int32  // of a session, or of the sender of a standby or a slot
	Started  time.Time
	// Active is a running statement, or a slot or standby that is connected.
	Active  bool
	XminAge int64         // transactions
	Held    time.Duration // at least
	Horizon string
	// Everywhere is set if it holds back other databases than its own.
	Everywhere bool
	// Role, Application and Address are those of the pid. LagBytes is how far the consumer of a slot is behind.
	Role, Application, Address string
	LagBytes                   int64
}

// A HolderKind is spelt as the operator reads it.
type HolderKind string

// The kinds of holder.
const (
	Session  HolderKind = "session"
	Prepared HolderKind = "prepared transaction"
	Slot     HolderKind = "replication slot"
	Standby  HolderKind = "standby"
)

// Holders are those of a whole cluster, the oldest first.
type Holders []Holder

// ReadHolders works through a connection to any database.
func ReadHolders(ctx context.Context, conn *connect.Conn) (Holders, error) {
	return connect.Collect(ctx, conn, func(row pgx.CollectableRow) (h Holder, err error) {
		var seconds float64
		err = row.Scan(&h.Kind, &h.Name, &h.Database, &h.PID, &h.Started, &h.Active, &h.XminAge, &seconds, &h.Horizon, &h.Everywhere,
			&h.Role, &h.Application, &h.Address, &h.LagBytes)
		h.Held = time.Duration(seconds * float64(time.Second))
		return h, err
	}, holdersSQL, connect.ApplicationName+" ")
}

// In returns those that hold back one database, each only once.
func (all Holders) In(database string) (holders []Holder) {
	for _, h := range all {
		listed := h.Kind == Session && slices.ContainsFunc(holders, func(older Holder) bool { return older.PID == h.PID })
		if !listed && (h.Everywhere || h.Database == database) {
			holders = append(holders, h)
		}
	}
	return holders
}
