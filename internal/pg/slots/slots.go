// Package slots tells which session owns a backend slot: the number in a temp
// file's name and in pg_temp_N.
//
// PostgreSQL 16 and later say so outright. Earlier versions only list sessions
// in slot order, so each slot that is known (from pg_locks, or an open file)
// narrows down those of its neighbours. Between two known slots with no free
// slot between them, all are known exactly.
package slots

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// A Backend is a server process.
type Backend struct {
	PID      int32
	Started  time.Time // long ago if this role may not see it
	Database uint32
	// Its slot lies between these two, inclusive.
	MinSlot, MaxSlot int32
}

// Slot returns the backend's slot, if that is certain.
func (b Backend) Slot() (int32, bool) { return b.MinSlot, b.MinSlot == b.MaxSlot }

// MayHold reports whether a slot of a database is, or could be, the backend's.
func (b Backend) MayHold(database uint32, slot int32) bool {
	return b.Database == database && b.MinSlot <= slot && slot <= b.MaxSlot
}

// CouldHaveWritten reports whether the backend is old enough for a file last written then.
func (b Backend) CouldHaveWritten(modified time.Time) bool {
	return !b.Started.After(modified.Add(clockSlack))
}

// A List is the server's processes at one moment, by the server's clock.
type List struct {
	At       time.Time
	Backends []Backend
}

// Without returns the backends that a later list lacks.
func (l List) Without(later List) []Backend {
	samePID := func(a, b Backend) bool { return a.PID == b.PID }
	if slices.EqualFunc(l.Backends, later.Backends, samePID) {
		return nil
	}
	still := make(map[int32]bool, len(later.Backends))
	for _, b := range later.Backends {
		still[b.PID] = true
	}
	return slices.DeleteFunc(slices.Clone(l.Backends), func(b Backend) bool { return still[b.PID] })
}

// ServerKnowsSlots reports whether pg_stat_get_backend_idset returns slots, and not just 1, 2, 3.
func ServerKnowsSlots(versionNum int) bool { return versionNum >= 160000 }

// Bound fills in the slot ranges of backends, which must be all the server's
// processes in the order of pg_stat_get_backend_idset, from the slots known by pid.
func Bound(backends []Backend, known map[int32]int32) {
	floor := int32(0)
	for i := range backends {
		floor = max(floor+1, known[backends[i].PID])
		backends[i].MinSlot = floor
	}
	ceiling := int32(math.MaxInt32)
	for i := range slices.Backward(backends) {
		ceiling--
		if slot, ok := known[backends[i].PID]; ok {
			ceiling = slot
		}
		backends[i].MaxSlot = ceiling
	}
}

// A Verdict says who owns a slot's files.
type Verdict int

// The verdicts.
const (
	Unsure   Verdict = iota
	Owned            // by the backend returned with it
	Leftover         // by a session that has ended
)

// clockSlack allows for the coarse clock that the kernel uses for file times.
const clockSlack = time.Second

// Holder tells who has a slot of a database, such as the one in the name of a temp
// schema. It does not compare times, so Leftover is right even if the clock was changed.
func (l List) Holder(database uint32, slot int32) (Backend, Verdict) {
	return l.find(database, slot, func(Backend) bool { return true })
}

// Owner tells who owns a slot's files, which were last written at modified and were
// seen after the list was taken. Slots are reused, so a session never owns
// files that are older than itself.
func (l List) Owner(database uint32, slot int32, modified time.Time) (Backend, Verdict) {
	backend, verdict := l.find(database, slot, func(b Backend) bool { return b.CouldHaveWritten(modified) })
	if verdict == Leftover && modified.After(l.At.Add(-clockSlack)) {
		return Backend{}, Unsure // perhaps a session that began since
	}
	return backend, verdict
}

func (l List) find(database uint32, slot int32, eligible func(Backend) bool) (Backend, Verdict) {
	verdict := Leftover
	for _, b := range l.Backends {
		if !b.MayHold(database, slot) || !eligible(b) {
			continue
		}
		if _, certain := b.Slot(); certain {
			return b, Owned
		}
		verdict = Unsure
	}
	return Backend{}, verdict
}

// Read takes a list. Before PostgreSQL 16 it reads pg_locks, so do not poll it fast.
func Read(ctx context.Context, conn *connect.Conn) (List, error) {
	type row struct {
		Backend
		At time.Time
	}
	const backendsSQL = `
		select pg_stat_get_backend_pid(id), coalesce(pg_stat_get_backend_start(id), 'epoch'),
		       coalesce(pg_stat_get_backend_dbid(id), 0), id, id, statement_timestamp()
		from pg_stat_get_backend_idset() id order by id`
	rows, err := connect.Rows[row](ctx, conn, backendsSQL)
	if err != nil {
		return List{}, err
	}
	var l List
	for _, row := range rows {
		l.At, l.Backends = row.At, append(l.Backends, row.Backend)
	}
	if !ServerKnowsSlots(conn.VersionNum) {
		known, err := InTransactions(ctx, conn)
		if err != nil {
			return List{}, err
		}
		Bound(l.Backends, known)
	}
	return l, nil
}

// InTransactions returns, by pid, the slots of the sessions that are in a
// transaction now, the asking one among them. It reads pg_locks.
func InTransactions(ctx context.Context, conn *connect.Conn) (map[int32]int32, error) {
	rows, err := connect.Rows[struct{ PID, Slot int32 }](ctx, conn, `
		select pid, split_part(virtualxid, '/', 1)::int4 from pg_locks
		where locktype = 'virtualxid' and granted and virtualxid = virtualtransaction and pid is not null`)
	known := make(map[int32]int32, len(rows))
	for _, row := range rows {
		known[row.PID] = row.Slot
	}
	return known, err
}
