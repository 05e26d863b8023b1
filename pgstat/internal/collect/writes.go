package collect

import (
	"cmp"
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// Writes tell, by oid, which databases have had work that could have changed their catalogs.
var Writes = register(schedule.Slow, (*writeReader).read)

// The counts include the rows of catalogs and of temp tables.
const writesSQL = `
	select oid, pg_stat_get_db_tuples_inserted(oid) + pg_stat_get_db_tuples_updated(oid) + pg_stat_get_db_tuples_deleted(oid)
	from pg_database`

// A LastWrite is when a database was last seen at work.
type LastWrite struct {
	At       time.Time // zero if it never was
	Compared bool      // with an earlier reading
	rows     int64
}

type writeReader struct {
	last   map[uint32]LastWrite
	listed time.Time // by the server's clock
}

func (w *writeReader) read(ctx context.Context, r Run) (map[uint32]LastWrite, error) {
	counts, err := connect.Rows[struct {
		OID  uint32
		Rows int64
	}](ctx, r, writesSQL)
	if err != nil {
		return nil, err
	}
	now, writes, facts := time.Now(), make(map[uint32]LastWrite, len(counts)), Server.Fresh(r).Value
	for _, count := range counts {
		last, listed := w.last[count.OID]
		if listed && last.rows != count.Rows {
			last.At = now
		}
		writes[count.OID] = LastWrite{last.At, listed, count.Rows}
	}
	if len(writes) != len(facts.Databases) {
		Server.In(r.Set).Wake()
	}
	// A session reports its rows only between statements.
	list := Sessions.Fresh(r).Value
	since := cmp.Or(w.listed, list.All.At.Add(-time.Second))
	for _, b := range list.Sessions {
		if write, listed := writes[b.DatabaseOID]; listed && !b.Hidden && b.WorkedSince(since) {
			write.At = now
			writes[b.DatabaseOID] = write
		}
	}
	w.last, w.listed = writes, list.All.At
	return writes, nil
}
