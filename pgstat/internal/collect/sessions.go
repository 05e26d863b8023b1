package collect

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
)

// Sessions is the list of sessions. [Set.Assemble] publishes it first, so that other readings can add to each session.
var Sessions = register(schedule.Tick, (*sessionReader).read)

type sessionReader struct{ tracker sessions.Tracker }

func (s *sessionReader) read(ctx context.Context, r Run) (sessions.List, error) {
	facts := Server.Fresh(r).Value
	list, err := connect.Ask(ctx, r, func(ctx context.Context, conn *connect.Conn) (sessions.List, error) {
		return s.tracker.List(ctx, r.Meter, conn, sessions.Server{Process: facts.process, Database: facts.database})
	})
	inNewDatabase := func(b *sessions.Backend) bool { return facts.byOID[b.DatabaseOID].OID == 0 }
	if err != nil || slices.ContainsFunc(list.Sessions, inNewDatabase) {
		Server.In(r.Set).Wake()
	}
	return list, err
}

// sessionsForScan lets a scan skip the files of idle sessions, if the list is recent enough to trust.
func sessionsForScan(r Run) files.Sessions {
	list := Sessions.Fresh(r)
	forScan := files.Sessions{List: list.Value.All}
	if list.Known() && time.Since(list.At) <= 2*time.Second {
		forScan.WorkedSince = list.Value.WorkedSince
	}
	return forScan
}
