package pgstat

import (
	"cmp"
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/bloat"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

type holderKey struct {
	kind          clue.HolderKind
	name, horizon string
	pid           int32
}

// A holderReader remembers when it first saw each holder, because the server does
// not say how long a replication slot has stood still.
type holderReader struct {
	conns    *monitorConns
	catalogs *source[[]Catalog]
	bloat    *source[[]clue.Bloat]
	thorough bool

	firstSeen map[holderKey]time.Time
}

func (r *holderReader) read(ctx context.Context, meter *pace.Meter) ([]clue.Holder, error) {
	// Stale sizes will do, so that it goes on looking while a catalog is locked.
	if len(worthMeasuring(r.catalogs.Fresh().Value)) == 0 && len(r.bloat.Latest().Value) == 0 && !r.thorough {
		return nil, schedule.ErrNoNews
	}
	var rows []bloat.Holder
	err := r.conns.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		rows, err = bloat.Holders(ctx, conn, r.conns.database)
		return err
	})
	now, seen := time.Now(), map[holderKey]time.Time{}
	holders := make([]clue.Holder, len(rows))
	for i, row := range rows {
		key := holderKey{row.Kind, row.Name, row.Horizon, row.PID}
		first, ok := r.firstSeen[key]
		if !ok {
			first = now
		}
		seen[key] = first
		holders[i] = row.Holder
		holders[i].Held = cmp.Or(row.Held, now.Sub(first))
	}
	r.firstSeen = seen
	return holders, err
}
