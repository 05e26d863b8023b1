package collect

import (
	"cmp"
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

var _ = register(schedule.Rare, (*holderReader).read).
	publish(func(to *Assembly, r pgstat.Reading[bloat.Holders]) { to.Holders = r })

type holderKey struct {
	kind          bloat.HolderKind
	name, horizon string
	pid           int32
}

// A holderReader remembers when it first saw each holder, because the server does
// not say how long a replication slot has stood still.
type holderReader struct{ firstSeen map[holderKey]time.Time }

func (h *holderReader) read(ctx context.Context, r Run) (bloat.Holders, error) {
	holders, err := connect.Ask(ctx, r, bloat.ReadHolders)
	now, seen := time.Now(), map[holderKey]time.Time{}
	for i, holder := range holders {
		key := holderKey{holder.Kind, holder.Name, holder.Horizon, holder.PID}
		seen[key] = cmp.Or(h.firstSeen[key], now)
		holders[i].Held = cmp.Or(holder.Held, now.Sub(seen[key]))
	}
	h.firstSeen = seen
	return holders, err
}
