package pgstat

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

type sessionList struct {
	all      slots.List // every process of the server
	sessions []*backend // the clients and autovacuum, without pgtempest's own connections
	indexes  []int      // of each session in all
	// borrowed are the indexes of backends that last served pgtempest but are not this monitor's
	// alone. Behind a pooler, they serve the application too.
	borrowed []int
	activity []Activity
	waits    map[waitEvent]float64
	hidden   bool // this role may not see what some session does
}

// slots returns the sessions with their slots, in the same order.
func (l sessionList) slots() []slots.Backend {
	backends := make([]slots.Backend, len(l.indexes))
	for i, index := range l.indexes {
		backends[i] = l.all.Backends[index]
	}
	return backends
}

// clientsOf returns the sessions of a database with their slots, and without autovacuum.
func (l sessionList) clientsOf(database string) (clients []slots.Backend) {
	for i, b := range l.sessions {
		if b.Database == database && b.role != 0 {
			clients = append(clients, l.all.Backends[l.indexes[i]])
		}
	}
	return clients
}

func (l sessionList) workedSince(t time.Time) []slots.Backend {
	var backends []slots.Backend
	for _, index := range l.borrowed {
		backends = append(backends, l.all.Backends[index])
	}
	for i, b := range l.sessions {
		if b.workedSince(t) {
			backends = append(backends, l.all.Backends[l.indexes[i]])
		}
	}
	return backends
}

// forScan lets a scan skip the files of idle sessions, if the list is recent enough to trust.
func forScan(list schedule.Result[sessionList]) files.Sessions {
	sessions := files.Sessions{List: list.Value.all}
	if list.Known() && time.Since(list.At) <= 2*time.Second {
		sessions.WorkedSince = list.Value.workedSince
	}
	return sessions
}

type activityKey struct {
	database, application, kind string
	waitEvent
}

type sessionReader struct {
	conns     *monitorConns
	server    *source[serverFacts]
	onNewRole func() // called when a role is first seen in a database

	backends backendTracker
	slots    slotFinder
	activity window.Tally[activityKey]
	seen     map[[2]uint32]bool // pairs of a role and a database
}

func (r *sessionReader) read(ctx context.Context, meter *pace.Meter) (list sessionList, err error) {
	facts := r.server.Fresh().Value
	err = r.conns.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) error {
		backends, all, err := r.backends.update(ctx, conn, facts, meter.Asked)
		if err != nil {
			return err
		}
		list = listOf(backends, all, r.conns.pids())
		if slots.ServerKnowsSlots(conn.VersionNum) {
			return nil
		}
		return r.slots.find(ctx, conn, meter, list, facts)
	})
	if err != nil {
		r.backends = backendTracker{}
		r.server.Wake()
		return sessionList{}, err
	}
	r.conns.makeWay(list)
	r.wakeForNewcomers(list, facts)
	list.activity = r.countActivity(list.sessions)
	return list, nil
}

func listOf(backends []*backend, all slots.List, ownPIDs []int32) sessionList {
	list := sessionList{
		all: all, waits: map[waitEvent]float64{},
		sessions: make([]*backend, 0, len(backends)), indexes: make([]int, 0, len(backends)),
	}
	for i, b := range backends {
		if b.own && !slices.Contains(ownPIDs, b.PID) {
			list.borrowed = append(list.borrowed, i)
		}
		if b.database == 0 || b.own {
			continue
		}
		list.sessions, list.indexes = append(list.sessions, b), append(list.indexes, i)
		list.hidden = list.hidden || b.hidden
		if b.busy() {
			list.waits[b.wait]++
		}
	}
	return list
}

// wakeForNewcomers has the sources that are read seldom catch up with a new role or database.
func (r *sessionReader) wakeForNewcomers(list sessionList, facts serverFacts) {
	const mostRemembered = 10_000
	if r.seen == nil || len(r.seen) > mostRemembered {
		r.seen = map[[2]uint32]bool{}
	}
	for _, b := range list.sessions {
		if pair := [2]uint32{b.role, b.database}; !r.seen[pair] {
			r.seen[pair] = true
			r.onNewRole()
			if _, listed := facts.databases[b.database]; !listed {
				r.server.Wake()
			}
		}
	}
}

func (r *sessionReader) countActivity(sessions []*backend) []Activity {
	sample := map[activityKey]float64{}
	for _, s := range sessions {
		if s.busy() {
			sample[activityKey{s.Database, s.Application, s.Kind, s.wait}]++
		}
	}
	now := time.Now()
	r.activity.Add(now, sample)
	var activity []Activity
	for key, mean := range r.activity.Mean(now, time.Minute) {
		activity = append(activity, Activity{key.application, key.kind, Wait{key.Type, key.Event, mean}, key.database})
	}
	slices.SortFunc(activity, func(a, b Activity) int {
		return cmp.Or(compareWaits(a.Wait, b.Wait), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Application, b.Application), cmp.Compare(a.Database, b.Database))
	})
	return activity
}

// Statement returns a session's running or last statement, as much of it as the server keeps.
func (m *Monitor) Statement(ctx context.Context, session Session) (string, error) {
	var statement string
	err := m.conns.inCluster(ctx, &pace.Meter{}, func(ctx context.Context, conn *connect.Conn) error {
		row, err := connect.Row[struct {
			Text     []byte
			Encoding string
		}](ctx, conn, `
			select textsend(query), pg_encoding_to_char(encoding)
			from pg_stat_get_activity($1) join pg_database d on d.oid = datid
			where backend_start = $2`, session.PID, session.Started)
		statement = sqltext.Decode(row.Text, row.Encoding)
		return err
	})
	if errors.Is(err, pgx.ErrNoRows) {
		return "", errors.New("the session has ended, or this role may not see it")
	}
	return statement, err
}
