package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/internal/setup"
)

// A lazyConn is a plan's one connection. It moves to whichever database is asked for.
type lazyConn struct {
	connString string
	command    string

	lazy     *connect.Lazy
	conn     *connect.Conn // the latest
	wanted   string        // as it was asked for
	database string        // that it is in

	slotMemory slots.Memory
}

const lockTimeout = 5 * time.Second

const (
	// anyDatabase asks a lazyConn for what it has, or else for the target's own database.
	anyDatabase = ""
	// maintenanceDatabase asks for one that works while the catalog of the target's own is locked. No database can have this name.
	maintenanceDatabase = "\x00"
)

// to gives a connection that lasts until another database is asked for.
func (c *lazyConn) to(ctx context.Context, database string) (conn *connect.Conn, err error) {
	if c.lazy == nil {
		c.lazy = connect.NewLazy(c.dial)
	}
	elsewhere := database != anyDatabase && database != c.wanted && database != c.database
	if c.conn == nil || c.conn.IsClosed() || elsewhere {
		c.close()
		c.wanted = database
	}
	err = c.lazy.Use(ctx, func(_ context.Context, open *connect.Conn) error {
		conn, c.conn, c.database = open, open, open.Database
		return nil
	})
	return conn, err
}

func (c *lazyConn) dial(ctx context.Context) (*connect.Conn, error) {
	config, err := connect.Parse(c.connString)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	purpose := connect.Purpose{Name: c.command, LockTimeout: lockTimeout, Writes: true}
	if c.wanted == maintenanceDatabase {
		purpose.LockTimeout = time.Second
		return config.DialMaintenance(ctx, purpose)
	}
	return config.In(cmp.Or(c.wanted, config.Database)).DialUnlocked(ctx, purpose)
}

// enter does not try a database that is known to take no connections.
func (c *lazyConn) enter(ctx context.Context, d setup.Database) (*connect.Conn, error) {
	if !d.Connectable {
		return nil, errors.New("it takes no connections")
	}
	return c.to(ctx, d.Name)
}

// endVisit must come before a long wait. A database with a connection cannot
// be copied, renamed or dropped, so one in template1 fails every CREATE DATABASE.
func (c *lazyConn) endVisit() {
	if c.wanted != anyDatabase {
		c.close()
	}
}

func (c *lazyConn) visit(ctx context.Context, database string, queries func(context.Context, *connect.Conn) error) error {
	conn, err := c.to(ctx, database)
	if err != nil {
		return err
	}
	return queries(ctx, conn)
}

// server finds the server's process as it is now: it may have been restarted while a step waited.
func (c *lazyConn) server(ctx context.Context) (postmaster.Process, error) {
	conn, err := c.to(ctx, anyDatabase)
	if err != nil {
		return postmaster.Process{}, err
	}
	return conn.Postmaster(ctx)
}

// now is by the server's clock.
func (c *lazyConn) now(ctx context.Context) (time.Time, error) {
	return value[time.Time](ctx, c, anyDatabase, `select clock_timestamp()`)
}

func (c *lazyConn) close() {
	if c.lazy != nil {
		c.lazy.Drop()
	}
	c.wanted = anyDatabase
}

// exec runs statements one after another.
func (c *lazyConn) exec(ctx context.Context, database string, statements ...string) error {
	conn, err := c.to(ctx, database)
	if err != nil {
		return err
	}
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			c.close() // which ends a failed transaction
			return withDetails(err)
		}
	}
	return nil
}

// withDetails adds the server's hint, and the function that failed, such as a database's own event trigger.
func withDetails(err error) error {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if ok && pgErr.Where != "" {
		err = fmt.Errorf("%w, in %s", err, pgErr.Where[strings.LastIndexByte(pgErr.Where, '\n')+1:])
	}
	if ok && pgErr.Hint != "" {
		err = fmt.Errorf("%w. %s", err, pgErr.Hint)
	}
	return err
}

// sql is the action that runs statements.
func (c *lazyConn) sql(database string, statements ...string) action {
	return func(ctx context.Context, _ waiter) (string, error) {
		return "", c.exec(ctx, database, statements...)
	}
}

func rows[T any](ctx context.Context, c *lazyConn, database, sql string, args ...any) ([]T, error) {
	conn, err := c.to(ctx, database)
	if err != nil {
		return nil, err
	}
	return connect.Rows[T](ctx, conn, sql, args...)
}

func row[T any](ctx context.Context, c *lazyConn, database, sql string, args ...any) (T, error) {
	conn, err := c.to(ctx, database)
	if err != nil {
		return *new(T), err
	}
	return connect.Row[T](ctx, conn, sql, args...)
}

func values[T any](ctx context.Context, c *lazyConn, database, sql string, args ...any) ([]T, error) {
	conn, err := c.to(ctx, database)
	if err != nil {
		return nil, err
	}
	return connect.Values[T](ctx, conn, sql, args...)
}

func value[T any](ctx context.Context, c *lazyConn, database, sql string, args ...any) (T, error) {
	conn, err := c.to(ctx, database)
	if err != nil {
		return *new(T), err
	}
	return connect.Value[T](ctx, conn, sql, args...)
}
