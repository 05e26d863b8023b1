package collect

import (
	"cmp"
	"context"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/conns"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

var spillFiles = register(schedule.Tick, stateless(readSpills)).
	publish(func(to *Assembly, r pgstat.Reading[files.Spills]) {
		to.Spills = pgstat.Derive(r, r.Value.Spills)
		for i := range to.Sessions.Value {
			to.Sessions.Value[i].SpillBytes = r.Value.ByPID[to.Sessions.Value[i].PID]
		}
	})

func readSpills(ctx context.Context, r Run) (found files.Spills, err error) {
	layout, err := Layout.Require(ctx, r)
	if err != nil {
		return found, err
	}
	connected := Sessions.Fresh(r).Value.All
	if layout.Unreachable == nil {
		r.OnThread(func() { found, err = layout.Spills(r.Meter) })
	} else {
		found, err = connect.Ask(ctx, r, askForSpills)
	}
	return found.Attributed(connected), err
}

func askForSpills(ctx context.Context, conn *connect.Conn) (files.Spills, error) {
	rights, err := files.RightsOf(ctx, conn)
	if err != nil || !rights.List && !rights.ListSpills {
		return files.Spills{}, cmp.Or(err, conns.MissingGrant(conn.User, "pg_monitor"))
	}
	return files.SpillsBySQL(ctx, conn, rights)
}
