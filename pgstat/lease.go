package pgstat

import (
	"context"
	"math"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// leaseTime is how long a connection may stay after the sessions last showed that nobody waits for it.
const leaseTime = 3500 * time.Millisecond

// A lease is the latest connection of a [lazyConn], for those who cannot wait until it is free.
type lease struct {
	conn   *connect.Conn
	began  time.Time
	expiry *time.Timer // nil if it may stay for ever
}

func (c *lazyConn) beginLease() {
	l := &lease{conn: c.conn, began: time.Now()}
	if c.leased {
		l.expiry = time.AfterFunc(leaseTime, func() { c.end(l) })
	}
	if old := c.latest.Swap(l); old != nil && old.expiry != nil {
		old.expiry.Stop()
	}
}

func (c *lazyConn) renew() {
	if l := c.latest.Load(); l != nil && l.expiry != nil {
		l.expiry.Reset(leaseTime)
	}
}

// end closes a connection as soon as it is free.
func (c *lazyConn) end(l *lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l.conn.CloseAndWait()
}

// interrupt closes the connection in the background, and cancels its query if that goes on for another second.
func (c *lazyConn) interrupt() {
	l := c.latest.Load()
	if l == nil {
		return
	}
	cancel := time.AfterFunc(time.Second, func() {
		ctx, stop := context.WithTimeout(context.Background(), time.Second)
		defer stop()
		_ = l.conn.PgConn().CancelRequest(ctx) // it is tried again with the next list of sessions
	})
	go func() {
		defer cancel.Stop()
		c.end(l)
	}()
}

// forget drops what is known of the latest connection, which has been closed.
func (c *lazyConn) forget() { c.latest.Store(nil) }

func (c *lazyConn) openFor() time.Duration {
	if l := c.latest.Load(); l != nil {
		return time.Since(l.began)
	}
	return math.MinInt64
}

func (c *lazyConn) lastDatabase() string {
	if l := c.latest.Load(); l != nil {
		return l.conn.Database
	}
	return ""
}
