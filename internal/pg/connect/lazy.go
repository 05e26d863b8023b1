package connect

import (
	"context"
	"errors"
	"time"
)

// Errors of a [Lazy].
var (
	ErrLost   = errors.New("the connection to the server was lost")
	ErrClosed = errors.New("the connection has been closed")
)

// A Func runs queries. It must not keep the connection.
type Func func(context.Context, *Conn) error

// A Lazy is one connection for one user at a time. It is dialled when it
// is first needed, and again after it was lost or closed by its user.
type Lazy struct {
	dial   func(context.Context) (*Conn, error)
	closed context.Context
	close  context.CancelCauseFunc
	turn   chan struct{} // whoever has sent to it may use the fields below

	conn    *Conn
	failure error // of the last dial
	pause   time.Duration
	retryAt time.Time
}

// NewLazy does not dial yet.
func NewLazy(dial func(context.Context) (*Conn, error)) *Lazy {
	l := &Lazy{dial: dial, turn: make(chan struct{}, 1)}
	l.closed, l.close = context.WithCancelCause(context.Background())
	return l
}

// Use waits for its turn and runs f. After a failed dial it gives the same error for a short while, to spare the server.
func (l *Lazy) Use(ctx context.Context, f Func) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(l.closed, func() { cancel(ErrClosed) })()
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if err := l.open(ctx); err != nil {
		return err
	}
	return l.conn.run(ctx, f)
}

func (l *Lazy) open(ctx context.Context) error {
	const firstPause, longestPause = 250 * time.Millisecond, 3 * time.Second
	switch {
	case l.closed.Err() != nil:
		return ErrClosed
	case l.conn != nil && !l.conn.IsClosed():
		return nil
	case time.Now().Before(l.retryAt):
		return l.failure
	}
	l.conn, l.failure = l.dial(ctx)
	if l.failure == nil {
		l.pause = 0
	} else if ctx.Err() == nil {
		l.pause = min(max(2*l.pause, firstPause), longestPause)
		l.retryAt = time.Now().Add(l.pause)
	}
	return l.failure
}

// ifOpen runs f on the connection, and does not dial for it.
func (l *Lazy) ifOpen(f func(context.Context, *Conn)) {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	if l.conn != nil && !l.conn.IsClosed() {
		f(l.closed, l.conn)
	}
}

// Drop waits for its turn and closes the connection. The next use dials at once.
func (l *Lazy) Drop() {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	l.conn.Close()
	l.conn, l.retryAt = nil, time.Time{}
}

// holdClosed closes the connection, and has its users wait until release is called. It does nothing if its turn is too long in coming.
func (l *Lazy) holdClosed(patience time.Duration) (release func()) {
	select {
	case l.turn <- struct{}{}:
		l.conn.Close()
		return func() { <-l.turn }
	case <-time.After(patience):
		return func() {}
	}
}

// Close cancels the present use, and refuses later ones. Any goroutine but that of the use may call it.
func (l *Lazy) Close() {
	l.close(ErrClosed)
	l.Drop()
}

// run gives the reason for which f was cut short, in place of what the driver made of it.
func (c *Conn) run(ctx context.Context, f Func) error {
	err := f(ctx, c)
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil && c.IsClosed() && !c.closedByUs:
		return ErrLost
	}
	return err
}
