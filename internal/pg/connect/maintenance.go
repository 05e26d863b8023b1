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

// ErrBeingChanged means that a command wants a database to itself. It waits five seconds for the other sessions to leave.
var ErrBeingChanged = errors.New("the database is being dropped, renamed or copied")

// obstacles says, by the names of databases, why a new connection would have to wait: a *[CatalogLockError]
// or [ErrBeingChanged]. It reads pg_locks, which briefly stops the lock manager: do not poll it fast.
func obstacles(ctx context.Context, conn *Conn) (map[string]error, error) {
	// Catalogs have the same oids in every database, so this one can name them. A shared catalog is in database 0.
	locks, err := Rows[CatalogLockError](ctx, conn, `
		select distinct on (d.oid) coalesce(l.pid, 0), coalesce(l.relation::regclass::text, ''), d.datname, l.granted
		from pg_locks l join pg_database d on d.oid = coalesce(l.objid, nullif(l.database, 0), d.oid)
		where l.locktype = 'relation' and l.mode = 'AccessExclusiveLock' and l.relation < 10000
		   or l.locktype = 'object' and l.classid = 'pg_database'::regclass and l.mode in ('ShareLock', 'AccessExclusiveLock')
		order by d.oid, l.locktype, l.granted desc, l.relation = 'pg_class'::regclass desc, l.relation`)
	found := make(map[string]error, len(locks))
	for _, lock := range locks {
		found[lock.Database] = &lock
		if lock.Catalog == "" {
			found[lock.Database] = ErrBeingChanged
		}
	}
	return found, err
}

// CatalogLocks returns the locked catalogs by the names of their databases.
func CatalogLocks(ctx context.Context, conn *Conn) (map[string]*CatalogLockError, error) {
	found, err := obstacles(ctx, conn)
	locks := map[string]*CatalogLockError{}
	for database, obstacle := range found {
		if lock, ok := errors.AsType[*CatalogLockError](obstacle); ok {
			locks[database] = lock
		}
	}
	return locks, err
}

// MaintenanceDatabase is where a client connects that needs no database in particular.
const MaintenanceDatabase = "postgres"

// DialMaintenance connects through a database that is safe to dial when the catalog of the named one is locked.
// That is the maintenance database where it lets this role in, and otherwise the named one.
func (c Config) DialMaintenance(ctx context.Context, purpose Purpose) (*Conn, error) {
	return c.dialMaintenance(ctx, false, func(config Config) (*Conn, error) { return config.Dial(ctx, purpose) })
}

// dialMaintenance looks at the maintenance database from another one first, if it is the named one or may be locked.
func (c Config) dialMaintenance(ctx context.Context, mayBeLocked bool, dial func(Config) (*Conn, error)) (*Conn, error) {
	if d, err := c.options.driverConfig(); err == nil && d.Password != "" {
		c.options = c.options.with("password", d.Password) // .pgpass may have it for this database alone
	}
	const lastResort = "template1" // a session there holds up CREATE DATABASE
	other := c.Database
	if other == MaintenanceDatabase {
		other, mayBeLocked = lastResort, true
	}
	if mayBeLocked {
		conn, err := dial(c.In(other))
		if err == nil {
			found, _ := obstacles(ctx, conn) // if it fails, the next dial meets the same trouble
			if found[MaintenanceDatabase] != nil {
				return conn, nil //nolint:nilerr // the obstacle is the reason to stay here
			}
			conn.Close()
		} else if !turnedAway(err) {
			return nil, err
		}
	}
	conn, err := dial(c.In(MaintenanceDatabase))
	if turnedAway(err) && c.Database != MaintenanceDatabase {
		conn, err = dial(c)
	}
	if Refused(err, NoDatabase) {
		if conn, lastErr := dial(c.In(lastResort)); lastErr == nil {
			return conn, nil
		}
	}
	return conn, err
}

// turnedAway reports whether another database of the same server might let us in.
func turnedAway(err error) bool {
	full, _ := errors.AsType[*NoSlotError](err)
	return full != nil && full.Database != "" || errors.Is(err, ErrBeingChanged) || HasCode(err, LockNotAvailable) ||
		Refused(err, NoDatabase, NotAllowed, NeedsPassword)
}

// DialUnlocked is [Config.Dial] for a database that may have a locked catalog: it
// looks first, and returns a *[CatalogLockError] rather than queue behind one.
func (c Config) DialUnlocked(ctx context.Context, purpose Purpose) (*Conn, error) {
	other, err := c.DialMaintenance(ctx, Purpose{Name: purpose.Name, LockTimeout: time.Second})
	if err != nil {
		return nil, err
	}
	found, err := obstacles(ctx, other)
	other.Close()
	if lock, ok := errors.AsType[*CatalogLockError](found[c.Database]); ok {
		return nil, lock
	}
	if err != nil {
		return nil, err
	}
	return c.Dial(ctx, purpose)
}
