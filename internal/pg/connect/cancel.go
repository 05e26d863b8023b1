package connect

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// A canceller stops the statement of a context that has ended, and keeps its caller waiting for the server's answer. The
// driver's own would return at once and cancel in the background, which is lost if the program then exits.
type canceller struct {
	conn     *pgconn.PgConn
	patience time.Duration // zero to wait for as long as it takes
	answered context.CancelFunc
	done     chan struct{}
}

func (c *canceller) HandleCancel(context.Context) {
	if c.patience > 0 {
		_ = c.conn.Conn().SetDeadline(time.Now().Add(c.patience)) // a closed one keeps nobody waiting
	}
	waiting, answered := context.WithCancel(context.Background())
	c.answered, c.done = answered, make(chan struct{})
	go func() {
		defer close(c.done)
		// A request that arrives before the statement has begun does nothing, so it is repeated.
		for pause := 250 * time.Millisecond; waiting.Err() == nil; pause = min(2*pause, 2*time.Second) {
			// It is not cut short by the answer, or it could arrive during the next statement.
			request, stop := context.WithTimeout(context.Background(), time.Second)
			_ = c.conn.CancelRequest(request) // it is repeated
			stop()
			select {
			case <-waiting.Done():
			case <-time.After(pause):
			}
		}
	}()
}

func (c *canceller) HandleUnwatchAfterCancel() {
	c.answered()
	<-c.done
	_ = c.conn.Conn().SetDeadline(time.Time{}) // the next statement finds out if it is closed
}
