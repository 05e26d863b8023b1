// Package conns is a monitor's way to the server. It charges each query to its reading, and turns errors into reasons.
package conns

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

const lockTimeout = 200 * time.Millisecond

var (
	// Standing is the purpose of the one connection that stays.
	Standing = connect.Purpose{Name: "activity", LockTimeout: lockTimeout, StatementTimeout: 10 * time.Second}
	visiting = connect.Purpose{Name: "survey", LockTimeout: lockTimeout, StatementTimeout: time.Minute}
)

// MostVisits is how many databases may be entered at a time.
const MostVisits = 2

// BackendCost is the usual CPU time of a backend's start and end.
const BackendCost = 4 * time.Millisecond

// Conns are the standing connection, and brief visits.
type Conns struct {
	// OnHost is set once the server's processes are known to be visible from here.
	OnHost atomic.Bool

	guest      *connect.Guest
	turns      chan struct{}
	queued     sync.Map     // the meters of the readings that wait for the standing connection
	roundTrip  atomic.Int64 // the quickest so far
	visitsCost atomic.Int64
}

// New does not connect yet.
func New(guest *connect.Guest) *Conns {
	return &Conns{guest: guest, turns: make(chan struct{}, MostVisits)}
}

// Use runs quick queries that give the same answer in any database.
func (c *Conns) Use(ctx context.Context, meter *schedule.Meter, queries connect.Func) error {
	c.queued.Store(meter, nil)
	defer c.queued.Delete(meter)
	return explain(c.guest.Use(ctx, func(ctx context.Context, conn *connect.Conn) error {
		// Over a slow link the queue is long, but nobody in it is stuck while it moves.
		for waiting := range c.queued.Range {
			waiting.(*schedule.Meter).Progress()
		}
		// A quick query that takes longer than this is waiting for a core, not using one.
		const mostCharged = 10 * time.Millisecond
		return c.run(ctx, meter, conn, Standing.StatementTimeout, mostCharged, queries)
	}))
}

// Visit enters a database. Queries that go through [Conns.During] are charged too.
func (c *Conns) Visit(ctx context.Context, meter *schedule.Meter, database string, visit connect.Func) error {
	meter.Allow(visiting.StatementTimeout)
	select {
	case c.turns <- struct{}{}:
		defer func() { <-c.turns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	defer meter.Progress()
	meter.Cost += BackendCost
	defer c.visitsCost.Add(int64(BackendCost))
	err := c.guest.Visit(ctx, database, visiting, visit)
	if _, ok := errors.AsType[*connect.NoSlotError](err); ok || errors.Is(err, connect.ErrBeingChanged) {
		return &pgstat.Reason{Kind: pgstat.Postponed, Text: err.Error()}
	}
	return explain(err)
}

// During runs queries on the connection of a visit. They may take many seconds.
func (c *Conns) During(ctx context.Context, meter *schedule.Meter, conn *connect.Conn, queries connect.Func) error {
	meter.Allow(visiting.StatementTimeout)
	defer meter.Progress()
	before := meter.Cost
	err := c.run(ctx, meter, conn, visiting.StatementTimeout, visiting.StatementTimeout, queries)
	c.visitsCost.Add(int64(meter.Cost - before))
	return explain(err)
}

// Away is [connect.Guest.Away].
func (c *Conns) Away(f func()) { c.guest.Away(f) }

// VisitsCost is the CPU time that the backends of all visits have used.
func (c *Conns) VisitsCost() time.Duration { return time.Duration(c.visitsCost.Load()) }

// run charges the backend's CPU time on the server's host. Elsewhere it charges the time taken, less the quickest round trip.
func (c *Conns) run(ctx context.Context, meter *schedule.Meter, conn *connect.Conn, timeout, most time.Duration, f connect.Func) error {
	// The server's own timeout comes first, unless the server has stopped answering.
	ctx, cancel := context.WithTimeout(ctx, 2*timeout)
	defer cancel()
	pid, began := int32(conn.PgConn().PID()), time.Now()
	before, visible := postmaster.CPUUsed(pid)
	err := f(ctx, conn)
	if visible && !conn.Pooled && c.OnHost.Load() {
		after, _ := postmaster.CPUUsed(pid)
		meter.Cost += max(after-before, 0)
		return err
	}
	took, quickest := time.Since(began), time.Duration(c.roundTrip.Load())
	if quickest == 0 || took < quickest {
		c.roundTrip.Store(int64(took))
	}
	meter.Cost += min(max(took-quickest, 0), most)
	return err
}

// A refusal is an error of the server's, in words for the operator.
type refusal struct {
	*pgstat.Reason
	cause error
}

func (r refusal) Unwrap() []error { return []error{r.Reason, r.cause} }

func explain(err error) error {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if _, explained := errors.AsType[*pgstat.Reason](err); !ok || explained {
		return err
	}
	reason := &pgstat.Reason{Text: "the server said: " + pgErr.Message}
	switch {
	case connect.LockTableIsFull(err):
		reason.Kind = pgstat.LockTableFull
	case pgErr.SeverityUnlocalized != "ERROR":
		return err // of a dial, which has its own words
	case pgErr.Code == connect.LockNotAvailable:
		reason.Text = "a system catalog is locked"
	case pgErr.Code == connect.QueryCanceled:
		reason.Text = "the server took too long to answer"
	}
	return refusal{reason, err}
}

// MissingGrant names the statement that would let a role read what it may not.
func MissingGrant(role, grant string) error {
	return &pgstat.Reason{Kind: pgstat.NeedsGrant, Text: fmt.Sprintf("needs GRANT %s TO %s", grant, pgx.Identifier{role}.Sanitize())}
}
