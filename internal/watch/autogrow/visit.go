package autogrow

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// visit runs f in the database of a disk.
func (g *Grower) visit(ctx context.Context, now *reading, f connect.Func) error {
	purpose := connect.Purpose{Name: "protect", LockTimeout: 500 * time.Millisecond, StatementTimeout: 5 * time.Second}
	guest, err := g.Guest(now.dataDir, purpose)
	if err != nil {
		return err
	}
	defer guest.Close()
	return guest.Enter(ctx, now.database, func(ctx context.Context, conn *connect.Conn) error {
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
