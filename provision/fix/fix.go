// Package fix plans the remedies that need only a connection: vacuuming catalogs, dropping orphaned temp tables,
// ending sessions, and settings of a role in a database.
package fix

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/internal/observe"
)

// checkFix refuses what no remedy can do without: a direct connection and a journal.
func checkFix(t provision.Target, conn *connect.Conn) error {
	if err := observe.CheckDirect(conn); err != nil {
		return err
	}
	return t.CheckJournal()
}

// catalogConn connects to the target's database, to change its catalog.
func catalogConn(ctx context.Context, t provision.Target, db *provision.DB) (*connect.Conn, error) {
	conn, err := db.Open(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkFix(t, conn); err != nil {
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
		return nil, provision.Refuse("run this on the primary", "a standby cannot change its catalog")
	case !self.Superuser:
		return nil, provision.Refuse("run with sudo on the database host, or name a superuser with -U", "role %q is not a superuser", self.Role)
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
