package provision

import (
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

// A lazyConn is a plan's one connection. It is made on demand, and moves to
// whichever database is asked for.
type lazyConn struct {
	connString string
	command    string

	conn     *connect.Conn
	database string
	visiting bool // it was made for a named database, not for the target's own

	slotMemory slots.Memory
}

const lockTimeout = 5 * time.Second

// anyDatabase asks a lazyConn for what it has, or else for the target's own database.
const anyDatabase = ""

func (c *lazyConn) to(ctx context.Context, database string) (*connect.Conn, error) {
	if c.conn != nil && !c.conn.IsClosed() && (database == anyDatabase || database == c.database) {
		return c.conn, nil
	}
	c.close()
	connString := c.connString
	if database != anyDatabase {
		connString = connect.With(connString, "dbname", database)
	}
	const dialTimeout = 30 * time.Second
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := connect.DialUnlocked(ctx, connString, connect.Purpose{Name: c.command, LockTimeout: lockTimeout, Writes: true})
	if err != nil {
		return nil, err
	}
	c.conn, c.database, c.visiting = conn, conn.Database, database != anyDatabase
	return conn, nil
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
	if c.visiting {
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
	now, err := row[struct {
		Backend int
		Started time.Time
	}](ctx, c, anyDatabase, `select pg_backend_pid(), pg_postmaster_start_time()`)
	if err != nil {
		return postmaster.Process{}, err
	}
	return postmaster.OfBackend(now.Backend, now.Started)
}

// now is by the server's clock.
func (c *lazyConn) now(ctx context.Context) (time.Time, error) {
	return value[time.Time](ctx, c, anyDatabase, `select clock_timestamp()`)
}

func (c *lazyConn) close() {
	c.conn.Close()
	c.conn = nil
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
