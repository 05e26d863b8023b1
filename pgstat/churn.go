package pgstat

import "time"

// ChurnTime is the time that churn is averaged over.
const ChurnTime = 5 * time.Second

// Churn is temp relations per second. A table with a primary key and TOAST is four relations. On the server's
// host it is counted from the kernel's file events. Elsewhere it is estimated from the catalogs' row counters.
type Churn struct {
	Created, Truncated, Dropped float64
	// Emptied is the part of Truncated that is done in place, as by ON COMMIT DELETE ROWS. Only the host shows it.
	Emptied float64
}

// PerSecond is the relations that are created or truncated.
func (c Churn) PerSecond() float64 { return c.Created + c.Truncated }

// Plus returns the sum of two.
func (c Churn) Plus(more Churn) Churn {
	return Churn{c.Created + more.Created, c.Truncated + more.Truncated, c.Dropped + more.Dropped, c.Emptied + more.Emptied}
}

// A ChurnStatement is what a session was running when something happened to a temp relation's file of its own.
type ChurnStatement struct {
	Client
	PID int32
	Act Act
	// Statement has no literals. It is empty if the session had moved on, or this role may not see it.
	Statement string
	// Explicit is set if the text itself names the act, as CREATE TEMP does and a function call does not.
	Explicit bool
	// Weight is the relations a second that it stands for.
	Weight float64
}

// An Act is something that is done to a temp relation.
type Act int

// The acts.
const (
	Create  Act = iota
	Replace     // its files, as TRUNCATE does
	Empty       // in place
	Drop
)

// A Shape is the statements about temp tables that differ only in their
// numbers, as pg_stat_statements has counted them since it was reset.
type Shape struct {
	Shape, Kind string
	Calls       int64
	// Entries is how many of the extension's MostEntries are taken by all such statements of the database.
	Entries, MostEntries int64
}
