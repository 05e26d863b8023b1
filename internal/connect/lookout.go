package connect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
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
func CheckCatalog(ctx context.Context, lookout *Conn, database string) error {
	// Catalogs have the same oids in every database, so this one can name them.
	lock, err := Row[CatalogLockError](ctx, lookout, `
		select coalesce(l.pid, 0), l.relation::regclass::text, d.datname, l.granted
		from pg_locks l join pg_database d on l.database in (d.oid, 0) -- 0 for a shared catalog
		where d.datname = $1 and l.locktype = 'relation' and l.mode = 'AccessExclusiveLock'
		  and l.relation < 10000
		order by l.granted desc, l.relation = 'pg_class'::regclass desc
		limit 1`, database)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil
	case err != nil:
		return err
	}
	return &lock
}

const maintenanceDatabase = "postgres"

// Lookout connects to the server of connString, through a database that is
// safe to dial when the catalog of the named one is locked. That is the
// maintenance database where it lets this role in, and otherwise the named one.
func Lookout(ctx context.Context, connString string, purpose Purpose) (*Conn, error) {
	config, err := parse(connString)
	if err != nil {
		return nil, err
	}
	if config.Password != "" {
		connString = With(connString, "password", config.Password) // .pgpass may have it for this database alone
	}
	if config.Database == maintenanceDatabase {
		return lookoutOnMaintenance(ctx, connString, purpose)
	}
	conn, err := Dial(ctx, With(connString, "dbname", maintenanceDatabase), purpose)
	if turnedAway(err) || HasCode(err, LockNotAvailable) {
		return Dial(ctx, connString, purpose)
	}
	return conn, err
}

// lookoutOnMaintenance stays in template1 only while it must, because a session
// there blocks CREATE DATABASE.
func lookoutOnMaintenance(ctx context.Context, connString string, purpose Purpose) (*Conn, error) {
	template, err := Dial(ctx, With(connString, "dbname", "template1"), purpose)
	if err != nil && !turnedAway(err) {
		return nil, err
	}
	if err == nil {
		if _, locked := errors.AsType[*CatalogLockError](CheckCatalog(ctx, template, maintenanceDatabase)); locked {
			return template, nil
		}
		template.Close()
	}
	return Dial(ctx, connString, purpose)
}

// turnedAway reports whether another database of the same server might let us in.
func turnedAway(err error) bool {
	const notAcceptingConnections = "55000"
	return HasCode(err, unknownDatabase, invalidAuthorization, invalidPassword,
		InsufficientPrivilege, protocolViolation, notAcceptingConnections)
}

// DialUnlocked is [Dial] for a database that may have a locked catalog: it
// looks first, and returns a *[CatalogLockError] rather than queue behind one.
func DialUnlocked(ctx context.Context, connString string, purpose Purpose) (*Conn, error) {
	address, err := AddressOf(connString)
	if err != nil {
		return nil, err
	}
	lookout, err := Lookout(ctx, connString, Purpose{Name: purpose.Name, LockTimeout: time.Second})
	if err != nil {
		return nil, err
	}
	err = CheckCatalog(ctx, lookout, address.Database)
	lookout.Close()
	if err != nil {
		return nil, err
	}
	return Dial(ctx, connString, purpose)
}
