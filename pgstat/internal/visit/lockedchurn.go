package visit

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/churn"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A transaction that creates a table locks its schema, and one that truncates a table locks that. So
// pg_locks shows who does it, and whether the table is temporary, even inside a function.
const churnLocksSQL = `
	select distinct pid, xact_start, pg_get_userbyid(usesysid)::text, coalesce(application_name, ''),
	       coalesce(host(client_addr), case client_port when -1 then 'local' else '' end),
	       coalesce(substr(textsend(query), 1, 4096), ''), creates, temp
	from (select pid as holder, locktype = 'object' as creates,
	             coalesce((select starts_with(nspname, 'pg_temp_') or starts_with(nspname, 'pg_toast_temp_')
	                       from pg_namespace where oid = objid),
	                      (select relpersistence = 't' from pg_class where oid = relation)) as temp
	      from pg_locks
	      where database = $1::oid and granted and pid is not null
	        and (classid = 'pg_namespace'::regclass and locktype = 'object' or locktype = 'relation' and mode = 'AccessExclusiveLock')
	      offset 0) held, pg_stat_get_activity(holder)
	where temp is not null and (state = 'active' or state_change > now() - interval '1 s') and xact_start is not null`

type churnLock struct {
	transaction
	pgstat.Client
	Text          []byte
	Creates, Temp bool
}

type transaction struct {
	PID   int32
	Began time.Time
}

// catchByLocks samples pg_locks for a moment. It returns the statements that were creating or truncating
// temp tables, and the share of temp tables among those that were being created, if any were.
func catchByLocks(ctx context.Context, v Visit) (caught []pgstat.ChurnStatement, tempOfNew *float64, err error) {
	const tries, enough, pause, mostCost = 60, 8, 5 * time.Millisecond, 60 * time.Millisecond
	var created, createdTemp float64
	seen, before := map[transaction]bool{}, v.Cost
	for try := 0; try < tries && len(seen) < enough && v.Cost-before < mostCost && !v.LockManagerIsContended(); try++ {
		locks, err := connect.Rows[churnLock](ctx, v, churnLocksSQL+" order by temp desc, creates desc", v.OID)
		if err != nil {
			return nil, nil, err
		}
		for _, lock := range locks {
			if seen[lock.transaction] {
				continue
			}
			seen[lock.transaction] = true
			if lock.Creates {
				created++
			}
			if lock.Creates && lock.Temp {
				createdTemp++
			}
			if lock.Temp {
				statement := churn.ExplainLock(lock.Creates, sqltext.ChurnShape(sqltext.Decode(lock.Text, v.Encoding)))
				statement.Client, statement.PID = lock.Client, lock.PID
				caught = append(caught, statement)
			}
		}
		schedule.Sleep(ctx, pause)
	}
	if created > 0 {
		tempOfNew = new(createdTemp / created)
	}
	return caught, tempOfNew, nil
}
