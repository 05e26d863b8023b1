package connect

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A CatalogLockError is an exclusive lock, held or queued, on a system catalog. A
// connection to its database waits behind it, and keeps its server slot even
// after the client gives up, so such a database must not be dialled.
type CatalogLockError struct {
	PID      int32 // zero for a prepared transaction
	Catalog  string
	Database string
	Granted  bool
}

func (l *CatalogLockError) Error() string {
	holder, verb := "a prepared transaction", "holds"
	if l.PID != 0 {
		holder = fmt.Sprintf("pid %d", l.PID)
	}
	if !l.Granted {
		verb = "waits for"
	}
	return fmt.Sprintf("%s %s an exclusive lock on %s in database %q", holder, verb, l.Catalog, l.Database)
}

// CheckCatalog returns a *[CatalogLockError] if database cannot be dialled now. It
// reads pg_locks, which briefly stops the lock manager: do not poll it fast.
func CheckCatalog(ctx context.Context, other *Conn, database string) error {
	locks, err := CatalogLocks(ctx, other)
	if lock := locks[database]; lock != nil {
		return lock
	}
	return err
}

// CatalogLocks is [CheckCatalog] for all databases at once. Its result is by their names.
func CatalogLocks(ctx context.Context, other *Conn) (map[string]*CatalogLockError, error) {
	// Catalogs have the same oids in every database, so this one can name them.
	rows, err := Rows[CatalogLockError](ctx, other, `
		select distinct on (d.oid) coalesce(l.pid, 0), l.relation::regclass::text, d.datname, l.granted
		from pg_locks l join pg_database d on l.database in (d.oid, 0) -- 0 for a shared catalog
		where l.locktype = 'relation' and l.mode = 'AccessExclusiveLock' and l.relation < 10000
		order by d.oid, l.granted desc, l.relation = 'pg_class'::regclass desc, l.relation`)
	locks := make(map[string]*CatalogLockError, len(rows))
	for i, lock := range rows {
		locks[lock.Database] = &rows[i]
	}
	return locks, err
}

// MaintenanceDatabase is where a client connects that needs no database in particular.
const MaintenanceDatabase = "postgres"

// DialMaintenanceDB connects to the server of connString, through a database that is
// safe to dial when the catalog of the named one is locked. That is the
// maintenance database where it lets this role in, and otherwise the named one.
func DialMaintenanceDB(ctx context.Context, connString string, purpose Purpose) (*Conn, error) {
	config, err := parse(connString)
	if err != nil {
		return nil, err
	}
	if config.Password != "" {
		connString = With(connString, "password", config.Password) // .pgpass may have it for this database alone
	}
	if config.Database == MaintenanceDatabase {
		return dialBesideMaintenanceDB(ctx, connString, purpose)
	}
	conn, err := Dial(ctx, With(connString, "dbname", MaintenanceDatabase), purpose)
	if turnedAway(err) || HasCode(err, LockNotAvailable) {
		return Dial(ctx, connString, purpose)
	}
	return conn, err
}

// dialBesideMaintenanceDB stays in template1 only while it must, because a session
// there blocks CREATE DATABASE.
func dialBesideMaintenanceDB(ctx context.Context, connString string, purpose Purpose) (*Conn, error) {
	template, err := Dial(ctx, With(connString, "dbname", "template1"), purpose)
	if err != nil && !turnedAway(err) {
		return nil, err
	}
	if err == nil {
		if _, locked := errors.AsType[*CatalogLockError](CheckCatalog(ctx, template, MaintenanceDatabase)); locked {
			return template, nil
		}
		template.Close()
	}
	return Dial(ctx, connString, purpose)
}

// turnedAway reports whether another database of the same server might let us in.
func turnedAway(err error) bool {
	const notAcceptingConnections = "55000"
	return HasCode(err, UnknownDatabase, invalidAuthorization, invalidPassword,
		InsufficientPrivilege, protocolViolation, notAcceptingConnections)
}

// DialUnlocked is [Dial] for a database that may have a locked catalog: it
// looks first, and returns a *[CatalogLockError] rather than queue behind one.
func DialUnlocked(ctx context.Context, connString string, purpose Purpose) (*Conn, error) {
	address, err := AddressOf(connString)
	if err != nil {
		return nil, err
	}
	other, err := DialMaintenanceDB(ctx, connString, Purpose{Name: purpose.Name, LockTimeout: time.Second})
	if err != nil {
		return nil, err
	}
	err = CheckCatalog(ctx, other, address.Database)
	other.Close()
	if err != nil {
		return nil, err
	}
	return Dial(ctx, connString, purpose)
}
