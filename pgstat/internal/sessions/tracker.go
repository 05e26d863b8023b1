package sessions

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// Statements travel as bytes, because each is in its own database's encoding.
// The monitor's own row also lists every process, in slot order.
const backendColumns = `
	select pid, coalesce(datid, 0), coalesce(usesysid, 0), backend_start,
	       case when usesysid is not null then pg_get_userbyid(usesysid)::text else '' end,
	       coalesce(application_name, ''), coalesce(host(client_addr), case client_port when -1 then 'local' else '' end),
	       coalesce(nullif(leader_pid, pid), 0),
	       coalesce(state, ''), state_change, xact_start,
	       coalesce(greatest(age(backend_xmin), age(backend_xid)), 0),
	       coalesce(wait_event_type, ''), coalesce(wait_event, ''), substr(textsend(query), 1, 240), statement_timestamp(),
	       case when pid = pg_backend_pid() then
	            (select string_agg(int4send(id) || int4send(pg_stat_get_backend_pid(id)), '') from pg_stat_get_backend_idset() id) end`

const (
	allBackendsSQL = backendColumns + ` from pg_stat_get_activity(null)`

	changedBackendsSQL = backendColumns + `
	from pg_stat_get_backend_idset() id, pg_stat_get_activity(pg_stat_get_backend_pid(id))
	where pg_stat_get_backend_start(id) >= $1 or pg_stat_get_backend_pid(id) = any($2::int4[])
	   or pg_stat_get_backend_dbid(id) <> 0 and
	      (pg_stat_get_backend_activity_start(id) >= $1 or pg_stat_get_backend_wait_event(id) is distinct from 'ClientRead')`
)

// A Database is what the tracker must know of a session's database.
type Database struct {
	Name, Encoding string
	Listed         bool
}

// A Server is what the tracker must know of the server. Process is zero if it cannot be seen from here.
type Server struct {
	Process  postmaster.Process
	Database func(oid uint32) Database
}

// A Tracker follows the server's processes. Where most are idle it asks only for
// those that have changed, which saves a tenth of a percent of a core at 300 sessions.
type Tracker struct {
	byPID   map[int32]*Backend
	awake   []int32   // the pids that are asked for again at every reading
	at      time.Time // of the last reading, by the server's clock
	wholeAt time.Time
	crowded bool // so many had changed that asking for all is cheaper

	slots     slotFinder
	platforms platformFinder
}

const (
	// A whole list is read this often, for the changes that the other query misses:
	// a renamed role, a fast-path call, a clock that was set back.
	wholeEvery = 30 * time.Second
	// overlap covers the time between a statement's start and its appearing in the server's list.
	overlap = 100 * time.Millisecond
)

var errUnlisted = errors.New("the server's list of sessions is incomplete")

// List reads the sessions.
func (t *Tracker) List(ctx context.Context, meter *schedule.Meter, conn *connect.Conn, server Server) (list List, err error) {
	err = errUnlisted
	if meter.Effort < pgstat.Complete && !t.crowded && time.Since(t.wholeAt) < wholeEvery {
		list, err = t.read(ctx, conn, server, changedBackendsSQL, t.at.Add(-overlap), t.awake)
	}
	if errors.Is(err, errUnlisted) {
		t.byPID, t.at, t.wholeAt = make(map[int32]*Backend, len(t.byPID)), time.Time{}, time.Now()
		list, err = t.read(ctx, conn, server, allBackendsSQL)
	}
	if err == nil && !slots.ServerKnowsSlots(conn.VersionNum) {
		err = t.slots.find(ctx, conn, meter, list, server.Process)
	}
	if err != nil {
		t.wholeAt = time.Time{}
		return List{}, err
	}
	list.Owners, list.Platforms = files.NewOwners(list.at(list.indexes)), t.platforms.find(list)
	return list, nil
}

// dormant reports whether its row will stay the same until it begins a statement or a wait.
func (b *Backend) dormant() bool {
	return b.State == "idle" && b.Idle() || b.State == "" && b.DatabaseOID == 0
}

func (t *Tracker) read(ctx context.Context, conn *connect.Conn, server Server, sql string, args ...any) (List, error) {
	scanner := backendScanner{server: server, conn: conn}
	rows, err := connect.Collect(ctx, conn, scanner.scan, sql, args...)
	if err != nil {
		return List{}, err
	}
	changed := 0
	t.awake = t.awake[:0]
	for _, b := range rows {
		t.byPID[b.PID] = b
	}
	for _, b := range rows {
		if leader := t.byPID[b.Leader]; leader != nil {
			b.User, b.Application, b.Client = leader.User, leader.Application, leader.Client
		}
		if !b.dormant() || b.DatabaseOID != 0 && !server.Database(b.DatabaseOID).Listed {
			t.awake = append(t.awake, b.PID)
		}
		if !b.own && (!b.dormant() || b.StateSince.After(scanner.at.Add(-time.Second))) {
			changed++
		}
	}
	all := slots.List{At: scanner.at, Backends: scanner.slotOrder}
	backends := make([]*Backend, len(all.Backends))
	for i := range all.Backends {
		entry := &all.Backends[i]
		backends[i] = t.byPID[entry.PID]
		if backends[i] == nil {
			return List{}, errUnlisted
		}
		entry.Database, entry.Started = backends[i].DatabaseOID, backends[i].Started
	}
	if len(backends) == 0 || all.At.Before(t.at) {
		return List{}, errUnlisted
	}
	const costOfAskingForOne = 5 // in rows of the whole list
	t.at, t.crowded = all.At, changed*costOfAskingForOne > len(backends)
	var ownPID int32
	if !conn.Pooled {
		ownPID = int32(conn.PgConn().PID())
	}
	return listOf(backends, all, ownPID), nil
}

// A backendScanner reads rows, reusing its scan targets.
type backendScanner struct {
	server Server
	conn   *connect.Conn

	at        time.Time
	slotOrder []slots.Backend

	targets                     []any
	row                         Backend
	wait                        WaitEvent
	started, since, transaction pgtype.Timestamptz
	statement, slots            pgtype.DriverBytes
}

func (s *backendScanner) scan(row pgx.CollectableRow) (*Backend, error) {
	if r := &s.row; s.targets == nil {
		s.targets = []any{
			&r.PID, &r.DatabaseOID, &r.Role, &s.started, &r.User, &r.Application, &r.Client, &r.Leader, &r.State, &s.since,
			&s.transaction, &r.XminAge, &s.wait.Type, &s.wait.Event, &s.statement, &s.at, &s.slots,
		}
	}
	if err := row.Scan(s.targets...); err != nil {
		return nil, err
	}
	if s.slots != nil {
		s.slotOrder = unpackSlots(s.slots)
	}
	b := new(s.row)
	b.Started, b.StateSince, b.Transaction = s.started.Time, s.since.Time, s.transaction.Time
	// Any role can set that application_name, so the role must match too.
	b.own = b.User == s.conn.User && strings.HasPrefix(b.Application, connect.ApplicationName+" ")
	if b.DatabaseOID == 0 || b.own {
		return b, nil
	}
	database := s.server.Database(b.DatabaseOID)
	b.Database, b.Hidden = database.Name, string(s.statement) == HiddenText
	if !b.Hidden {
		b.Statement = sqltext.Decode(s.statement, database.Encoding)
		b.Kind = sqltext.Kind(b.Statement)
		b.Wait = s.wait.Busy(s.conn.VersionNum, b.Client == "" && b.Transaction.IsZero())
	}
	if b.Wait.Type != pgstat.OnCPU {
		b.WaitType, b.WaitEvent = b.Wait.Type, b.Wait.Event
	}
	return b, nil
}

// unpackSlots unpacks pairs of a slot and a pid.
func unpackSlots(packed []byte) []slots.Backend {
	slotOrder := make([]slots.Backend, len(packed)/8)
	for i := range slotOrder {
		slot, pid := int32(binary.BigEndian.Uint32(packed[8*i:])), int32(binary.BigEndian.Uint32(packed[8*i+4:]))
		slotOrder[i] = slots.Backend{PID: pid, MinSlot: slot, MaxSlot: slot}
	}
	return slotOrder
}
