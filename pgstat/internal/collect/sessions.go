package collect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/conns"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

// Sessions is the list of sessions. [Set.Assemble] publishes it first, so that other readings can add to each session.
var Sessions = register(schedule.Tick, (*sessionReader).read)

// A SessionList is the sessions, and what they have been doing for the last minute.
type SessionList struct {
	sessions.List
	Activity []pgstat.Activity
}

type activityKey struct {
	database, application, kind string
	sessions.WaitEvent
}

type sessionReader struct {
	tracker  sessions.Tracker
	activity window.Tally[activityKey]
}

func (s *sessionReader) read(ctx context.Context, r Run) (SessionList, error) {
	facts := Server.Fresh(r).Value
	list, err := conns.Ask(ctx, r, func(ctx context.Context, conn *connect.Conn) (sessions.List, error) {
		return s.tracker.List(ctx, r.Meter, conn, sessions.Server{Process: facts.process, Database: facts.database})
	})
	inNewDatabase := func(b *sessions.Backend) bool { return facts.byOID[b.DatabaseOID].OID == 0 }
	if err != nil || slices.ContainsFunc(list.Sessions, inNewDatabase) {
		Server.In(r.Set).Wake()
	}
	if err != nil {
		return SessionList{}, err
	}
	return SessionList{list, s.countActivity(list)}, nil
}

func (s *sessionReader) countActivity(list sessions.List) (activity []pgstat.Activity) {
	sample := map[activityKey]float64{}
	for _, b := range list.Sessions {
		if b.Busy() {
			sample[activityKey{b.Database, b.Application, b.Kind, b.Wait}]++
		}
	}
	now := time.Now()
	s.activity.Add(now, sample)
	for key, mean := range s.activity.Mean(now, time.Minute) {
		wait := pgstat.Wait{Type: key.Type, Event: key.Event, Sessions: mean}
		activity = append(activity, pgstat.Activity{Application: key.application, Kind: key.kind, Wait: wait, Database: key.database})
	}
	slices.SortFunc(activity, func(a, b pgstat.Activity) int {
		return cmp.Or(compareWaits(a.Wait, b.Wait),
			cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Application, b.Application), cmp.Compare(a.Database, b.Database))
	})
	return activity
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
