package pgstat

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgtempest/pgtempest/internal/connect"
	"github.com/pgtempest/pgtempest/internal/roster"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/sqltext"
)

// Statements travel as bytes, because each is in its own database's encoding.
const sessionsSQL = `
	select id, pid, coalesce(datid, 0), coalesce(usesysid, 0), backend_start,
	       case when usesysid is not null then pg_get_userbyid(usesysid)::text else '' end,
	       coalesce(application_name, ''), coalesce(state, ''), state_change, xact_start,
	       coalesce(greatest(age(backend_xmin), age(backend_xid)), 0),
	       coalesce(wait_event_type, ''), coalesce(wait_event, ''), substr(textsend(query), 1, 240), statement_timestamp()
	from pg_stat_get_backend_idset() id join pg_stat_get_activity(null) on pid = pg_stat_get_backend_pid(id)
	order by id`

type sessionList struct {
	sessions []Session
	roster   roster.Roster
	// places gives each session's place in the roster, and roles its role's oid.
	places   []int
	roles    []uint32
	activity []Activity
}

type activityKey struct {
	application, kind string
	waitEvent
}

type sessionReader struct {
	monitor  *Monitor
	slots    slotFinder
	activity tally[activityKey]
}

func (r *sessionReader) read(ctx context.Context, meter *pace.Meter) (sessionList, error) {
	facts := r.monitor.server.soon().Value
	room := len(r.monitor.sessions.get().Value.roster.Members) + 8
	list := sessionList{
		sessions: make([]Session, 0, room), places: make([]int, 0, room), roles: make([]uint32, 0, room),
		roster: roster.Roster{Members: make([]roster.Member, 0, room)},
	}
	err := r.monitor.links.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) error {
		scanner := sessionScanner{facts: facts, versionNum: conn.VersionNum, ownRole: conn.Config().User, list: &list}
		if _, err := connect.Collect(ctx, conn, scanner.scan, sessionsSQL); err != nil {
			return err
		}
		if roster.ServerKnowsSlots(conn.VersionNum) {
			return nil
		}
		return r.slots.bound(ctx, conn, meter, list, facts)
	})
	if err != nil {
		return sessionList{}, err
	}
	list.activity = r.countActivity(list.sessions)
	return list, nil
}

// A sessionScanner builds a list row by row, reusing its scan targets.
type sessionScanner struct {
	facts      serverFacts
	versionNum int
	ownRole    string
	list       *sessionList

	targets                     []any
	session                     Session
	member                      roster.Member
	role                        uint32
	started, since, transaction pgtype.Timestamptz
	statement                   pgtype.DriverBytes
}

func (s *sessionScanner) scan(row pgx.CollectableRow) (struct{}, error) {
	session, member := &s.session, &s.member
	if s.targets == nil {
		s.targets = []any{
			&member.MinSlot, &member.PID, &member.Database, &s.role, &s.started, &session.User, &session.Application,
			&session.State, &s.since, &s.transaction, &session.XminAge, &session.WaitType, &session.WaitEvent,
			&s.statement, &s.list.roster.At,
		}
	}
	if err := row.Scan(s.targets...); err != nil {
		return struct{}{}, err
	}
	member.MaxSlot, member.Started = member.MinSlot, s.started.Time
	s.list.roster.Members = append(s.list.roster.Members, *member)
	// Any role can take that application_name, and must not hide behind it.
	own := session.User == s.ownRole && strings.HasPrefix(session.Application, connect.ApplicationName+" ")
	if member.Database == 0 || own {
		return struct{}{}, nil
	}

	session.PID, session.Database = member.PID, s.facts.databaseName(member.Database)
	session.Started, session.StateSince, session.Transaction = s.started.Time, s.since.Time, s.transaction.Time
	session.Statement = ""
	if string(s.statement) != hidden {
		session.Statement = sqltext.Decode(s.statement, s.facts.databases[member.Database].Encoding)
	}
	session.Kind = sqltext.Kind(session.Statement)
	event, _ := eventOf(s.versionNum, session.WaitType, session.WaitEvent)
	if event.Type == OnCPU {
		event = waitEvent{}
	}
	session.WaitType, session.WaitEvent = event.Type, event.Event

	s.list.sessions = append(s.list.sessions, *session)
	s.list.places = append(s.list.places, len(s.list.roster.Members)-1)
	s.list.roles = append(s.list.roles, s.role)
	return struct{}{}, nil
}

func (r *sessionReader) countActivity(sessions []Session) []Activity {
	sample := map[activityKey]float64{}
	for _, s := range sessions {
		if s.State == "active" {
			sample[activityKey{s.Application, s.Kind, waitEvent{cmp.Or(s.WaitType, OnCPU), cmp.Or(s.WaitEvent, OnCPU)}}]++
		}
	}
	now := time.Now()
	r.activity.add(now, sample)
	var activity []Activity
	for key, mean := range r.activity.mean(now, time.Minute) {
		activity = append(activity, Activity{key.application, key.kind, Wait{key.Type, key.Event, mean}})
	}
	slices.SortFunc(activity, func(a, b Activity) int {
		return cmp.Or(compareWaits(a.Wait, b.Wait), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Application, b.Application))
	})
	return activity
}

// Statement returns a session's running or last statement, whole as far as the server keeps it.
func (m *Monitor) Statement(ctx context.Context, session Session) (string, error) {
	var statement string
	err := m.links.inCluster(ctx, &pace.Meter{}, func(ctx context.Context, conn *connect.Conn) error {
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
