// Package sessions lists a server's processes, and works out which backend slot each has.
package sessions

import (
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
)

// A Backend is a server process as it was last read. It is shared between lists, and never changed.
type Backend struct {
	pgstat.Session
	DatabaseOID, Role uint32    // autovacuum has no role
	Wait              WaitEvent // zero unless it is busy
	Hidden            bool      // from this role
	own               bool
}

// Busy reports whether it counts in the waits. A statement that waits for input from its client, such as a stalled COPY, does not.
func (b *Backend) Busy() bool { return b.Wait != WaitEvent{} }

// Idle reports whether it is between statements.
func (b *Backend) Idle() bool { return strings.HasPrefix(b.State, "idle") && !b.Busy() }

// WorkedSince reports whether it may have run a statement since a time.
func (b *Backend) WorkedSince(t time.Time) bool {
	return !b.Idle() || b.StateSince.After(t.Add(-overlap))
}

// A Process tells a session from a later one with the same pid.
type Process struct {
	PID     int32
	started int64
}

// ProcessOf identifies a session.
func ProcessOf(s *pgstat.Session) Process { return Process{s.PID, s.Started.UnixMicro()} }

// A List is the server's processes at one moment.
type List struct {
	All      slots.List
	Sessions []*Backend   // the clients and autovacuum, without pgtempest's own connections
	Owners   files.Owners // has the Sessions in the same order, with their slots
	Hidden   bool         // this role may not see what some session does
	// Platforms are by database.
	Platforms map[uint32]pgstat.PlatformUse

	indexes []int // of each session in All
	// borrowed are backends that last served pgtempest. Behind a pooler, they serve the application too.
	borrowed []int
}

// listOf takes the pid of the connection that is ours alone, if any.
func listOf(backends []*Backend, all slots.List, ownPID int32) List {
	list := List{All: all, Sessions: make([]*Backend, 0, len(backends)), indexes: make([]int, 0, len(backends))}
	for i, b := range backends {
		if b.own && b.PID != ownPID {
			list.borrowed = append(list.borrowed, i)
		}
		if b.DatabaseOID != 0 && !b.own {
			list.Sessions, list.indexes = append(list.Sessions, b), append(list.indexes, i)
			list.Hidden = list.Hidden || b.Hidden
		}
	}
	return list
}

func (l List) at(indexes []int) []slots.Backend {
	backends := make([]slots.Backend, len(indexes))
	for i, index := range indexes {
		backends[i] = l.All.Backends[index]
	}
	return backends
}

// Find returns the session with a pid, or nil.
func (l List) Find(pid int32) *Backend {
	if i := slices.IndexFunc(l.Sessions, func(b *Backend) bool { return b.PID == pid }); i >= 0 {
		return l.Sessions[i]
	}
	return nil
}

// ClientsOf returns the sessions of a database with their slots, and without autovacuum.
func (l List) ClientsOf(database uint32) (clients []slots.Backend) {
	for i, b := range l.Sessions {
		if b.DatabaseOID == database && b.Role != 0 {
			clients = append(clients, l.Owners.Sessions[i])
		}
	}
	return clients
}

// WorkedSince returns the backends that may have written a temp file since a time.
func (l List) WorkedSince(t time.Time) []slots.Backend {
	backends := l.at(l.borrowed)
	for i, b := range l.Sessions {
		if b.WorkedSince(t) {
			backends = append(backends, l.Owners.Sessions[i])
		}
	}
	return backends
}
