package pgstat

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

type query func(context.Context, *connect.Conn) error

// A lazyConn is one connection, dialled on demand and used by one reader at a time.
type lazyConn struct {
	dial          func(ctx context.Context, database string) (*connect.Conn, error)
	isLocal       func() bool
	timeout       time.Duration
	closeAfterUse bool
	leased        bool // it closes itself unless it is renewed: see [leaseTime]

	pid    atomic.Int32 // of the backend; zero behind a pooler
	latest atomic.Pointer[lease]

	mu        sync.Mutex
	conn      *connect.Conn
	database  string // that was asked for last
	keptFor   string // the database of a visit, during which closeAfterUse does not apply
	isNew     bool
	roundTrip time.Duration
	failure   error // of the last dial
	backoff   time.Duration
	retryAt   time.Time
}

func (c *lazyConn) use(ctx context.Context, meter *pace.Meter, database string, run query) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if database != c.database {
		c.conn.CloseAndWait()
		c.database, c.backoff, c.retryAt = database, 0, time.Time{}
	}
	if err := c.open(ctx); err != nil {
		return err
	}
	c.conn.Brief = c.keptFor != ""
	if c.closeAfterUse && c.keptFor != database {
		defer c.conn.CloseAndWait()
	}
	// The server's own timeout comes first, unless the server has stopped answering.
	ctx, cancel := context.WithTimeout(ctx, 2*c.timeout)
	defer cancel()
	defer c.charge(meter)()

	err := run(ctx, c.conn)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.SeverityUnlocalized == "ERROR" {
		return &queryError{pgErr}
	}
	if err != nil && c.conn.IsClosed() {
		return errors.New("the connection to the server was lost")
	}
	return err
}

// open has no deadline: an abandoned attempt can go on taking up one of the server's connections.
func (c *lazyConn) open(ctx context.Context) error {
	const firstBackoff, longestBackoff = 250 * time.Millisecond, 3 * time.Second
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case c.conn != nil && !c.conn.IsClosed():
		return nil
	case time.Now().Before(c.retryAt):
		return c.failure
	}
	if c.conn, c.failure = c.dial(ctx, c.database); c.failure != nil {
		c.backoff = min(max(2*c.backoff, firstBackoff), longestBackoff)
		c.retryAt = time.Now().Add(c.backoff)
		return c.failure
	}
	c.backoff, c.roundTrip, c.isNew = 0, 0, true
	c.beginLease()
	if !c.conn.Pooled {
		c.pid.Store(int32(c.conn.PgConn().PID()))
	}
	return nil
}

// charge adds the cost of the queries that follow to the meter. On the server's host that is the
// backend's CPU time. Elsewhere it is the time taken, less the quickest round trip so far.
func (c *lazyConn) charge(meter *pace.Meter) (done func()) {
	chargeStart := c.closeAfterUse && c.isNew
	c.isNew = false
	if pid := c.pid.Load(); pid != 0 && c.isLocal() {
		if before, ok := postmaster.CPUUsed(pid); ok {
			if chargeStart {
				before = 0 // starting the backend is part of the cost
			}
			return func() {
				after, _ := postmaster.CPUUsed(pid)
				meter.Cost += max(after-before, 0)
			}
		}
	}
	began := time.Now()
	return func() {
		took := time.Since(began)
		if c.roundTrip == 0 || took < c.roundTrip {
			c.roundTrip = took
		}
		if c.closeAfterUse {
			meter.Cost += took
			return
		}
		// A quick query that takes longer than this is waiting for a core, not using one.
		const mostCharged = 10 * time.Millisecond
		meter.Cost += min(took-c.roundTrip, mostCharged)
	}
}

// keepOpen has one connection serve a whole visit to a database, until the result is called.
func (c *lazyConn) keepOpen(database string) (done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.keptFor = database
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.keptFor = ""; c.database == database {
			c.conn.CloseAndWait()
		}
	}
}

func (c *lazyConn) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn.Close()
}

// A queryError is the server's refusal of a query, in words for the operator.
type queryError struct{ cause *pgconn.PgError }

func (e *queryError) Unwrap() error { return e.cause }

func (e *queryError) Error() string {
	switch e.cause.Code {
	case connect.LockNotAvailable:
		return "a system catalog is locked"
	case connect.QueryCanceled:
		return "the server took too long to answer"
	}
	return fmt.Sprintf("the server said: %s", e.cause.Message)
}
