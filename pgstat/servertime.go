package pgstat

import (
	"cmp"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
)

// ServerTime is where the server's time went in the last minute, the largest part first. Its unit is
// sessions: the average number that were running or waiting inside a statement, plus the cores that idle ones burned.
type ServerTime []Work

// Work is the time that one client spent on one statement in one wait.
type Work struct {
	Database string
	Client
	// Statement has no literals. It and Kind are empty for time that no sample explains, and Statement also for the smallest parts.
	Statement, Kind string
	// Idle marks the CPU of sessions that ran no statement.
	Idle bool
	Wait
	// Causes splits the time. Time on CPU is split as that of the whole client is.
	Causes cpuprofile.Shares
	// Estimated is set if Causes come from the rate of churn, and not from a profile or a wait event.
	Estimated bool
}

// A Client is the connections of one pool, with their parallel workers. Autovacuum has no Role.
type Client struct{ Role, Application, Address string }

// Who is the session's client.
func (s *Session) Who() Client { return Client{s.User, s.Application, s.Client} }

// String names the client: "role usr1c at 10.0.0.7", "1CV8 (role usr1c at 10.0.0.7)".
func (c Client) String() string {
	name := "role " + c.Role
	switch {
	case c.Role == "":
		return cmp.Or(c.Application, "the server itself")
	case c.Address == "local":
		name += " on the local socket"
	case c.Address != "":
		name += " at " + c.Address
	}
	if c.Application == "" {
		return name
	}
	return c.Application + " (" + name + ")"
}

// Sessions is the total.
func (t ServerTime) Sessions() (total float64) {
	for i := range t {
		total += t[i].Sessions
	}
	return total
}

// ShareOf is how much of a whole this part is, from 0 to 1.
func (t ServerTime) ShareOf(whole ServerTime) float64 {
	if all := whole.Sessions(); all > 0 {
		return min(1, t.Sessions()/all)
	}
	return 0
}

// Where is the part that matches.
func (t ServerTime) Where(matches func(*Work) bool) (part ServerTime) {
	for i := range t {
		if matches(&t[i]) {
			part = append(part, t[i])
		}
	}
	return part
}

// In is the part of one database.
func (t ServerTime) In(database string) ServerTime {
	return t.Where(func(w *Work) bool { return w.Database == database })
}

// DueTo is the part that has one of some causes.
func (t ServerTime) DueTo(causes ...cpuprofile.Cause) (part ServerTime) {
	for _, w := range t {
		share, within := 0.0, cpuprofile.Shares{}
		for _, cause := range causes {
			share += w.Causes[cause]
		}
		if share == 0 {
			continue
		}
		for _, cause := range causes {
			within[cause] = w.Causes[cause] / share
		}
		w.Sessions, w.Causes = w.Sessions*share, within
		part = append(part, w)
	}
	return part
}

// Estimated reports whether the causes of most of the time are estimates.
func (t ServerTime) Estimated() bool {
	return t.Where(func(w *Work) bool { return w.Estimated }).ShareOf(t) > 0.5
}

// A Part is the server time of one client, statement or database.
type Part[K comparable] struct {
	Key      K
	Sessions float64
}

// SumBy adds up the time by a key, the largest first.
func SumBy[K comparable](t ServerTime, key func(*Work) K) (parts []Part[K]) {
	indexes := map[K]int{}
	for i := range t {
		k := key(&t[i])
		if _, seen := indexes[k]; !seen {
			indexes[k], parts = len(parts), append(parts, Part[K]{Key: k})
		}
		parts[indexes[k]].Sessions += t[i].Sessions
	}
	slices.SortStableFunc(parts, func(a, b Part[K]) int { return cmp.Compare(b.Sessions, a.Sessions) })
	return parts
}

// Clients adds up the time by client.
func (t ServerTime) Clients() []Part[Client] {
	return SumBy(t, func(w *Work) Client { return w.Client })
}

// Statements adds up the time by statement. It leaves out what no statement is known for.
func (t ServerTime) Statements() []Part[string] {
	return SumBy(t.Where(func(w *Work) bool { return w.Statement != "" }), func(w *Work) string { return w.Statement })
}

// Totals are a database's server time and its work, as counters. Only the difference between two with the same Since has a meaning.
// They are zero for a database that has not been seen to work.
type Totals struct {
	Since, At time.Time
	Time      TimeUsed
	Done      WorkDone
}

// TimeUsed is in seconds.
type TimeUsed struct {
	// CPU is from the kernel's clocks. Guessed is the part of it that may be another database's, since its backends ended unseen.
	CPU, Guessed float64
	// User and Kernel are from the kernel's ticks. They give the split of CPU, but not its size.
	User, Kernel float64
	// Waited is for locks and for I/O. It is sampled.
	Waited float64
}

// Plus adds some times another.
func (t TimeUsed) Plus(times float64, u TimeUsed) TimeUsed {
	return TimeUsed{
		t.CPU + times*u.CPU, t.Guessed + times*u.Guessed, t.User + times*u.User, t.Kernel + times*u.Kernel, t.Waited + times*u.Waited,
	}
}

// WorkDone is from pg_stat_database, which a session updates after its transactions.
type WorkDone struct{ Transactions, RowsRead, RowsWritten float64 }

// Plus adds some times another.
func (w WorkDone) Plus(times float64, u WorkDone) WorkDone {
	return WorkDone{w.Transactions + times*u.Transactions, w.RowsRead + times*u.RowsRead, w.RowsWritten + times*u.RowsWritten}
}
