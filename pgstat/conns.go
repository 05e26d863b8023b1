package pgstat

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

const (
	lockTimeout       = 200 * time.Millisecond
	quickQueryTimeout = 10 * time.Second
	slowQueryTimeout  = 60 * time.Second
	// lockRecheck is the time between readings of pg_locks while a catalog is locked.
	lockRecheck = 3 * time.Second
	// lockTrust is how long one reading of pg_locks serves a round of visits.
	lockTrust = 500 * time.Millisecond
)

// serverConns are a monitor's three connections.
type serverConns struct {
	// cluster is in a maintenance database, so that it works while the watched one's catalog is locked.
	cluster *lazyConn
	catalog *lazyConn
	slow    *lazyConn // open only while it is used

	connString   string
	allDatabases bool
	focus        atomic.Pointer[string] // the database that is read at every tick

	mu          sync.Mutex
	locks       map[string]*connect.CatalogLockError // by database
	lockChecked time.Time
	commands    []*backend // that wait for a database to be empty
}

// monitorConns are the connections as the readers of one database use them.
type monitorConns struct {
	*serverConns
	database string // empty for the readers of the cluster, if all databases are watched
	// borrowed, during a brief visit, carries all of the database's queries.
	borrowed *lazyConn
	closed   error // why the database cannot be entered
	// glancing is set for a visit that asks only what the host cannot tell.
	glancing bool
}

func newMonitorConns(config Config, database string, isLocal func() bool) *monitorConns {
	c := &serverConns{connString: config.ConnString, allDatabases: config.AllDatabases}
	c.focus.Store(&database)
	newConn := func(name string, timeout time.Duration) *lazyConn {
		purpose := connect.Purpose{Name: name, LockTimeout: lockTimeout, StatementTimeout: timeout}
		return &lazyConn{isLocal: isLocal, timeout: timeout, leased: c.allDatabases, dial: func(ctx context.Context, database string) (*connect.Conn, error) {
			if database == "" {
				return c.dialAnyDatabase(ctx, purpose)
			}
			if err := c.mayDial(ctx, database); err != nil {
				return nil, err
			}
			return connect.Dial(ctx, c.connStringFor(database), purpose)
		}}
	}
	c.cluster, c.catalog, c.slow = newConn("activity", quickQueryTimeout), newConn("catalog", quickQueryTimeout), newConn("survey", slowQueryTimeout)
	c.slow.closeAfterUse = true
	if c.allDatabases {
		database = ""
	}
	return &monitorConns{serverConns: c, database: database}
}

func (c *serverConns) focused() string { return *c.focus.Load() }

func (c *serverConns) dialAnyDatabase(ctx context.Context, purpose connect.Purpose) (*connect.Conn, error) {
	second := c.secondChoice()
	conn, err := connect.DialMaintenanceDB(ctx, c.connStringFor(second), purpose)
	if c.allDatabases && second != "template1" && connect.HasCode(err, connect.UnknownDatabase) {
		// Both are gone, and only a new list of the databases can move the focus.
		return connect.Dial(ctx, c.connStringFor("template1"), purpose)
	}
	return conn, err
}

// secondChoice is the database to name to [connect.DialMaintenanceDB]. Naming the maintenance database
// itself has its lock looked for first, which a connection that is often renewed cannot afford each time.
func (c *serverConns) secondChoice() string {
	switch {
	case c.allDatabases && c.catalogLock(connect.MaintenanceDatabase) != nil:
		return connect.MaintenanceDatabase
	case c.allDatabases && c.focused() == connect.MaintenanceDatabase && c.cluster.lastDatabase() == connect.MaintenanceDatabase:
		return "template1"
	}
	return c.focused()
}

func (c *serverConns) connStringFor(database string) string {
	return connect.With(c.connString, "dbname", database)
}

// inCluster runs queries that give the same answer in any database.
func (c *serverConns) inCluster(ctx context.Context, meter *pace.Meter, query query) error {
	return c.cluster.use(ctx, meter, "", func(ctx context.Context, conn *connect.Conn) error {
		err := query(ctx, conn)
		if connect.HasCode(err, connect.LockNotAvailable) && !conn.Pooled && (c.allDatabases || conn.Database == c.focused()) {
			conn.Close() // the next dial finds another database to connect to
			c.cluster.forget()
		}
		return err
	})
}

// inDatabase runs quick queries in the watched database.
func (c *monitorConns) inDatabase(ctx context.Context, meter *pace.Meter, query query) error {
	if c.closed != nil {
		return c.closed
	}
	return c.unlessLocked(ctx, cmp.Or(c.borrowed, c.catalog), meter, c.database, query)
}

// inDatabaseSlowly is inDatabase for queries that may take many seconds.
func (c *monitorConns) inDatabaseSlowly(ctx context.Context, meter *pace.Meter, query query) error {
	if c.closed != nil {
		return c.closed
	}
	database := c.database
	if database == "" {
		database = cmp.Or(c.cluster.lastDatabase(), c.focused())
	}
	return c.unlessLocked(ctx, cmp.Or(c.borrowed, c.slow), meter, database, query)
}

// visit runs quick queries in a database, or in any if the name is empty.
// Another database than the watched one gets a brief connection, in place of the slow one.
func (c *serverConns) visit(ctx context.Context, meter *pace.Meter, database string, query query) error {
	switch database {
	case "":
		return c.inCluster(ctx, meter, query)
	case c.focused():
		return c.unlessLocked(ctx, c.catalog, meter, database, query)
	}
	return c.unlessLocked(ctx, c.slow, meter, database, query)
}

// unlessLocked runs queries, or names the session that has locked the database's catalog.
func (c *serverConns) unlessLocked(ctx context.Context, on *lazyConn, meter *pace.Meter, database string, query query) error {
	if c.catalogLock(database) != nil {
		if err := c.checkLock(ctx, database, lockRecheck); err != nil {
			return err
		}
	}
	err := on.use(ctx, meter, database, query)
	if connect.HasCode(err, connect.LockNotAvailable) {
		if lock, ok := errors.AsType[*connect.CatalogLockError](c.checkLock(ctx, database, 0)); ok {
			return lock
		}
	}
	return err
}

// mayDial returns why a new connection to a database would have to wait.
func (c *serverConns) mayDial(ctx context.Context, database string) error {
	switch {
	case !c.allDatabases:
		return c.checkLock(ctx, database, 0)
	case c.isNamedInCommand(database):
		return errBeingChanged
	}
	return c.checkLock(ctx, database, lockTrust)
}

func (c *serverConns) catalogLock(database string) *connect.CatalogLockError {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.locks[database]
}

// checkLock returns the lock on a database's catalog, from a reading that is no older than maxAge.
func (c *serverConns) checkLock(ctx context.Context, database string, maxAge time.Duration) error {
	if err := c.readLocks(ctx, maxAge); err != nil {
		return err
	}
	if lock := c.catalogLock(database); lock != nil {
		return lock
	}
	return nil
}

func (c *serverConns) readLocks(ctx context.Context, maxAge time.Duration) error {
	isFresh := func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return time.Since(c.lockChecked) < maxAge
	}
	if isFresh() {
		return nil
	}
	return c.inCluster(ctx, &pace.Meter{}, func(ctx context.Context, conn *connect.Conn) error {
		if isFresh() { // another reader had the connection first
			return nil
		}
		locks, err := connect.CatalogLocks(ctx, conn)
		if err == nil && conn.Database == "template1" && c.focused() != "template1" && locks[connect.MaintenanceDatabase] == nil {
			conn.Close() // a session there blocks CREATE DATABASE
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.locks = locks; err == nil {
			c.lockChecked = time.Now()
		}
		return err
	})
}

// pids are the monitor's own backends.
func (c *serverConns) pids() []int32 {
	return []int32{c.cluster.pid.Load(), c.catalog.pid.Load(), c.slow.pid.Load()}
}

func (c *serverConns) close() {
	// The other two may be waiting for the cluster connection.
	for _, conn := range []*lazyConn{c.slow, c.catalog, c.cluster} {
		conn.close()
	}
}
