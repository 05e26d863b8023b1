package pgstat

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
)

// Statements travel as bytes, because each is in its own database's encoding.
// The monitor's own row also lists every process, in slot order.
const backendColumns = `
	select pid, coalesce(datid, 0), coalesce(usesysid, 0), backend_start,
	       case when usesysid is not null then pg_get_userbyid(usesysid)::text else '' end,
	       coalesce(application_name, ''), coalesce(host(client_addr), case client_port when -1 then 'local' else '' end),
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

// A backend is a server process as it was last read. It is shared between lists, and never changed.
type backend struct {
	Session
	database, role uint32
	wait           waitEvent // zero unless it is busy
	own, hidden    bool
}

// busy reports whether it counts in Waits and Activity. A statement that
// waits for input from its client, such as a stalled COPY, does not.
func (b *backend) busy() bool { return b.wait != waitEvent{} }

// idle reports whether it is between statements.
func (b *backend) idle() bool { return strings.HasPrefix(b.State, "idle") && !b.busy() }

func (b *backend) workedSince(t time.Time) bool {
	return !b.idle() || b.StateSince.After(t.Add(-overlap))
}

// dormant reports whether its row will stay the same until it begins a statement or a wait.
func (b *backend) dormant() bool {
	return b.State == "idle" && b.idle() || b.State == "" && b.database == 0
}

// A backendTracker follows the server's processes. Where most are idle it asks
// only for those that have changed, which saves an eighth of a monitor's CPU time at 300 sessions.
type backendTracker struct {
	byPID   map[int32]*backend
	awake   []int32   // the pids that are asked for again at every reading
	at      time.Time // of the last reading, by the server's clock
	wholeAt time.Time
	crowded bool // so many had changed that asking for all is cheaper
}

const (
	// A whole list is read this often, for the changes that the other query misses:
	// a renamed role, a fast-path call, a clock that was set back.
	wholeEvery = 30 * time.Second
	// overlap covers the time between a statement's start and its appearing in the server's list.
	overlap = 100 * time.Millisecond
)

var errUnlisted = errors.New("the server's list of sessions is incomplete")

// update returns the processes in slot order, with their details and with their slots.
func (t *backendTracker) update(ctx context.Context, conn *connect.Conn, facts serverFacts, whole bool) ([]*backend, slots.List, error) {
	if !whole && !t.crowded && time.Since(t.wholeAt) < wholeEvery {
		backends, all, err := t.read(ctx, conn, facts, changedBackendsSQL, t.at.Add(-overlap), t.awake)
		if !errors.Is(err, errUnlisted) {
			return backends, all, err
		}
	}
	t.byPID, t.wholeAt = make(map[int32]*backend, len(t.byPID)), time.Now()
	return t.read(ctx, conn, facts, allBackendsSQL)
}

func (t *backendTracker) read(ctx context.Context, conn *connect.Conn, facts serverFacts, sql string, args ...any) ([]*backend, slots.List, error) {
	scanner := backendScanner{facts: facts, versionNum: conn.VersionNum, ownRole: conn.User}
	rows, err := connect.Collect(ctx, conn, scanner.scan, sql, args...)
	if err != nil {
		return nil, slots.List{}, err
	}
	changed := 0
	t.awake = t.awake[:0]
	for _, b := range rows {
		t.byPID[b.PID] = b
		_, named := facts.databases[b.database]
		if !b.dormant() || b.database != 0 && !named {
			t.awake = append(t.awake, b.PID)
		}
		if !b.own && (!b.dormant() || !t.at.IsZero() && b.StateSince.After(t.at)) {
			changed++
		}
	}
	all := slots.List{At: scanner.at, Backends: scanner.slotOrder}
	backends := make([]*backend, len(all.Backends))
	for i := range all.Backends {
		entry := &all.Backends[i]
		if backends[i] = t.byPID[entry.PID]; backends[i] == nil {
			return nil, all, errUnlisted
		}
		entry.Database, entry.Started = backends[i].database, backends[i].Started
	}
	if len(backends) == 0 || all.At.Before(t.at) && len(args) > 0 {
		return nil, all, errUnlisted
	}
	const costOfAskingForOne = 5 // in rows of the whole list
	t.at, t.crowded = all.At, changed*costOfAskingForOne > len(backends)
	return backends, all, nil
}

// A backendScanner reads rows, reusing its scan targets.
type backendScanner struct {
	facts      serverFacts
	versionNum int
	ownRole    string

	at        time.Time
	slotOrder []slots.Backend

	targets                     []any
	row                         backend
	started, since, transaction pgtype.Timestamptz
	statement, slots            pgtype.DriverBytes
}

func (s *backendScanner) scan(row pgx.CollectableRow) (*backend, error) {
	if r := &s.row; s.targets == nil {
		s.targets = []any{
			&r.PID, &r.database, &r.role, &s.started, &r.User, &r.Application, &r.Client, &r.State, &s.since, &s.transaction,
			&r.XminAge, &r.WaitType, &r.WaitEvent, &s.statement, &s.at, &s.slots,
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
	b.own = b.User == s.ownRole && strings.HasPrefix(b.Application, connect.ApplicationName+" ")
	if b.database == 0 || b.own {
		return b, nil
	}
	b.Database, b.hidden = s.facts.databaseName(b.database), string(s.statement) == hidden
	if !b.hidden {
		b.Statement = sqltext.Decode(s.statement, s.facts.databases[b.database].Encoding)
		b.Kind = sqltext.Kind(b.Statement)
		b.wait, _ = eventOf(s.versionNum, b.WaitType, b.WaitEvent)
	}
	if b.WaitType, b.WaitEvent = b.wait.Type, b.wait.Event; b.wait.Type == OnCPU {
		b.WaitType, b.WaitEvent = "", ""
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
