package pgstat

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// The counts include the rows of catalogs and of temp tables.
const writesSQL = `
	select oid, pg_stat_get_db_tuples_inserted(oid) + pg_stat_get_db_tuples_updated(oid) + pg_stat_get_db_tuples_deleted(oid)
	from pg_database`

// databaseWrites tell, by oid, which databases have had work that could have changed their catalogs.
type databaseWrites map[uint32]lastWrite

type lastWrite struct {
	rows     int64
	at       time.Time // zero if none has been seen
	compared bool      // with an earlier reading
}

type writeReader struct {
	conns    *monitorConns
	server   *source[serverFacts]
	sessions *source[sessionList]

	last   databaseWrites
	listed time.Time // by the server's clock
}

func (r *writeReader) read(ctx context.Context, meter *pace.Meter) (databaseWrites, error) {
	now, writes := time.Now(), make(databaseWrites, len(r.last))
	err := r.conns.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) error {
		var oid uint32
		var rows int64
		_, err := connect.Collect(ctx, conn, func(row pgx.CollectableRow) (struct{}, error) {
			err := row.Scan(&oid, &rows)
			last, listed := r.last[oid]
			if listed && last.rows != rows {
				last.at = now
			}
			writes[oid] = lastWrite{rows, last.at, listed}
			return struct{}{}, err
		}, writesSQL)
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(writes) != len(r.server.Fresh().Value.databases) {
		r.server.Wake()
	}
	// A session reports its rows only between statements.
	list := r.sessions.Fresh().Value
	if r.listed.IsZero() {
		r.listed = list.all.At.Add(-time.Second)
	}
	for _, b := range list.sessions {
		if w, listed := writes[b.database]; listed && !b.hidden && b.workedSince(r.listed) {
			writes[b.database] = lastWrite{w.rows, now, w.compared}
		}
	}
	r.last, r.listed = writes, list.all.At
	return writes, nil
}
