package pgstat

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgtempest/pgtempest/internal/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

type query func(context.Context, *connect.Conn) error

// A link is one connection, dialled on demand and used by one source at a time.
type link struct {
	dial      func(context.Context) (*connect.Conn, error)
	isLocal   func() bool
	timeout   time.Duration
	transient bool

	pid atomic.Int32 // of the backend, if it is a direct one

	mu        sync.Mutex
	conn      *connect.Conn
	roundTrip time.Duration
	failure   error // of the last dial
	backoff   time.Duration
	retryAt   time.Time
}

func (l *link) use(ctx context.Context, meter *pace.Meter, run query) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.open(ctx); err != nil {
		return err
	}
	if l.transient {
		defer l.conn.Close()
	}
	// The server's own timeout comes first, unless the server has stopped answering.
	ctx, cancel := context.WithTimeout(ctx, 2*l.timeout)
	defer cancel()
	defer l.charge(meter)()

	err := run(ctx, l.conn)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.SeverityUnlocalized == "ERROR" {
		return &queryError{pgErr}
	}
	if err != nil && l.conn.IsClosed() {
		return errors.New("the connection to the server was lost")
	}
	return err
}

// open has no deadline: an attempt that is given up can keep its server slot.
func (l *link) open(ctx context.Context) error {
	const firstBackoff, longestBackoff = 250 * time.Millisecond, 3 * time.Second
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case l.conn != nil && !l.conn.IsClosed():
		return nil
	case time.Now().Before(l.retryAt):
		return l.failure
	}
	if l.conn, l.failure = l.dial(ctx); l.failure != nil {
		l.backoff = min(max(2*l.backoff, firstBackoff), longestBackoff)
		l.retryAt = time.Now().Add(l.backoff)
		return l.failure
	}
	l.backoff, l.roundTrip = 0, 0
	if !l.conn.Pooled {
		l.pid.Store(int32(l.conn.PgConn().PID()))
	}
	return nil
}

// charge bills what follows to the meter: the backend's CPU time where it can
// be seen, and otherwise the time taken beyond the quickest exchange so far.
func (l *link) charge(meter *pace.Meter) (done func()) {
	if pid := l.pid.Load(); pid != 0 && l.isLocal() {
		if before, ok := pace.ProcessCPU(pid); ok {
			if l.transient {
				before = 0 // starting the backend is part of the cost
			}
			return func() {
				after, _ := pace.ProcessCPU(pid)
				meter.Cost += max(after-before, 0)
			}
		}
	}
	began := time.Now()
	return func() {
		took := time.Since(began)
		if l.roundTrip == 0 || took < l.roundTrip {
			l.roundTrip = took
		}
		if l.transient {
			meter.Cost += took
			return
		}
		// A quick query that takes longer than this is queueing for a core, not using one.
		const mostCharged = 10 * time.Millisecond
		meter.Cost += min(took-l.roundTrip, mostCharged)
	}
}

func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conn.Close()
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
