package collect

import (
	"cmp"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/conns"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
)

// A Set is one monitor's readings of the cluster.
type Set struct {
	*schedule.Schedule
	Conns    *conns.Conns
	Address  connect.Address
	Fstab    string
	StateDir state.Dir
	Only     string // if it is set, no other database may be entered

	sources       []source
	closers       []func()
	profileWanted atomic.Bool
	givenProfile  atomic.Pointer[cpuprofile.Profile]
}

// A source is a *[schedule.Source] of some type, which its [Collector] knows.
type source interface{ Tried() bool }

// Start adds every reading to the schedule.
func (s *Set) Start() {
	for _, start := range starters {
		s.sources = append(s.sources, start(s))
	}
}

// Close releases what the readers hold.
func (s *Set) Close() {
	for _, release := range s.closers {
		go release() // a hung mount may block it
	}
}

// An Assembly is a snapshot that is being put together. All of its parts go by the same facts and the same list.
type Assembly struct {
	*pgstat.Snapshot
	Set   *Set
	Facts ServerFacts
	List  sessions.List // in the order of the snapshot's Sessions, until the end
}

// EachDatabase yields the snapshot's databases, with the server's entry for each.
func (a *Assembly) EachDatabase() iter.Seq2[*ListedDatabase, *pgstat.Database] {
	return func(yield func(*ListedDatabase, *pgstat.Database) bool) {
		for i := range a.Facts.Databases {
			if !yield(&a.Facts.Databases[i], &a.Databases.Value[i]) {
				return
			}
		}
	}
}

// Assemble fills a snapshot from the latest readings. It does no I/O.
func (s *Set) Assemble(to *pgstat.Snapshot) *Assembly {
	server, list := Server.Latest(s), Sessions.Latest(s)
	// The server's own reading is rare, so the sessions notice first that it has gone.
	if waits.Latest(s).Missing != nil {
		server.Missing = cmp.Or(server.Missing, list.Missing)
	}
	a := &Assembly{to, s, server.Value, list.Value}

	to.Server = pgstat.Derive(server, server.Value.Server)
	to.Databases = pgstat.Derive(server, make([]pgstat.Database, len(a.Facts.Databases)))
	if server.Known() {
		to.Databases.At = to.TakenAt // each figure in it has an age of its own
	}
	for listed, d := range a.EachDatabase() {
		d.Name, d.PlatformUse = listed.Name, a.List.Platforms[listed.OID]
	}
	to.Sessions = pgstat.Derive(list, make([]pgstat.Session, len(a.List.Sessions)))
	for i, b := range a.List.Sessions {
		to.Sessions.Value[i] = b.Session
	}

	for _, publish := range publishers {
		publish(a)
	}
	to.Sessions.Value = largestFirst(to.Sessions.Value)
	return a
}

// largestFirst sorts pointers, since a Session is large. Sorting 1,000 of them in place takes 0.08% of a core.
func largestFirst(sessions []pgstat.Session) []pgstat.Session {
	order := make([]*pgstat.Session, len(sessions))
	for i := range sessions {
		order[i] = &sessions[i]
	}
	slices.SortFunc(order, func(a, b *pgstat.Session) int {
		return cmp.Or(cmp.Compare(b.TempBytes.Total(), a.TempBytes.Total()), cmp.Compare(a.PID, b.PID))
	})
	sorted := make([]pgstat.Session, len(order))
	for i, session := range order {
		sorted[i] = *session
	}
	return sorted
}

// deriveFromBoth makes a reading with the age of the older of two, and the reason of either.
func deriveFromBoth[A, B, T any](a pgstat.Reading[A], b pgstat.Reading[B], value T) pgstat.Reading[T] {
	reading := pgstat.Reading[T]{Value: value, At: a.At, Missing: cmp.Or(a.Missing, b.Missing)}
	if b.At.Before(a.At) {
		reading.At = b.At
	}
	return reading
}
