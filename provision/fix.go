package provision

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// checkFix refuses what no remedy can do without: a direct connection and a journal.
func (t Target) checkFix(conn *connect.Conn) error {
	if err := checkDirect(conn); err != nil {
		return err
	}
	return t.checkJournal()
}

// catalogConn connects to the target's database, to change its catalog.
func (t Target) catalogConn(ctx context.Context, db *lazyConn) (*connect.Conn, error) {
	conn, err := db.to(ctx, anyDatabase)
	if err != nil {
		return nil, err
	}
	if err := t.checkFix(conn); err != nil {
		return nil, err
	}
	self, err := connect.Row[struct {
		Role               string
		Superuser, Standby bool
	}](ctx, conn, `select rolname, rolsuper, pg_is_in_recovery() from pg_roles where rolname = current_user`)
	switch {
	case err != nil:
		return nil, err
	case self.Standby:
		return nil, refuse("run this on the primary", "a standby cannot change its catalog")
	case !self.Superuser:
		return nil, refuse("run with sudo on the database host, or name a superuser with -U", "role %q is not a superuser", self.Role)
	}
	return conn, nil
}

// impatience makes this session the one to give way. It looks for a deadlock
// long before others do, which also moves autovacuum aside, and those that
// queue behind its lock request wait no longer than it does.
var impatience = []string{"SET deadlock_timeout = '100ms';", "SET lock_timeout = '300ms';"}

func gaveWay(err error) bool {
	const deadlockDetected = "40P01"
	return connect.HasCode(err, connect.LockNotAvailable, deadlockDetected)
}
