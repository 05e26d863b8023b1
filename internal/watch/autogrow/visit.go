package autogrow

import (
	"context"
	"errors"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// visit runs f in the database of a disk, unless that would take the last free slot or wait for a lock.
func (g *Grower) visit(ctx context.Context, now *reading, f connect.Func) error {
	connString := g.ConnString()
	if connString == "" {
		return errors.New("watch has not reached the server yet")
	}
	config, err := connect.Parse(connString)
	if err != nil {
		return err
	}
	purpose := connect.Purpose{Name: "protect", LockTimeout: 500 * time.Millisecond, StatementTimeout: 5 * time.Second, Writes: true}
	guest := connect.NewGuest(config, purpose)
	defer guest.Close()
	return guest.Visit(ctx, now.database, purpose, func(ctx context.Context, conn *connect.Conn) error {
		if !postmaster.IsChild(int(conn.PgConn().PID()), now.server.PID) {
			return errors.New("the connection leads to a pooler or to another server: give watch the server's own port")
		}
		// There is no time to wait for a disk or a standby.
		if err := execAll(ctx, conn, "SET synchronous_commit = off;"); err != nil {
			return err
		}
		return f(ctx, conn)
	})
}

func execAll(ctx context.Context, conn *connect.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
