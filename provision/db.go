package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
)

// A DB is a plan's one connection. It moves to whichever database is asked for. With none
// asked for, it stays where it is, or else goes to the target's own.
type DB struct {
	*link
	database string
}

type link struct {
	lazy   *connect.Lazy
	conn   *connect.Conn // the latest
	wanted string        // its database, as it was asked for

	slotMemory slots.Memory
}

// LockTimeout is how long a statement of a plan waits for a lock.
const LockTimeout = 5 * time.Second

// Maintenance asks for a database that works while the catalog of the target's own is locked. No database can have this name.
const Maintenance = "\x00"

// DB does not connect yet. The command names it in pg_stat_activity.
func (t Target) DB(command string) *DB {
	l := &link{}
	l.lazy = connect.NewLazy(func(ctx context.Context) (*connect.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		purpose := connect.Purpose{Name: command, LockTimeout: LockTimeout, Writes: true}
		if l.wanted == Maintenance {
			purpose.LockTimeout = time.Second
			return t.Server.DialMaintenance(ctx, purpose)
		}
		return t.Server.In(cmp.Or(l.wanted, t.Server.Database)).DialUnlocked(ctx, purpose)
	})
	return &DB{link: l}
}

// In is the same connection, for use in one database.
func (db *DB) In(database string) *DB { return &DB{db.link, database} }

// Open gives a connection that lasts until another database is asked for.
func (db *DB) Open(ctx context.Context) (conn *connect.Conn, err error) {
	if db.conn == nil || db.conn.IsClosed() || !slices.Contains([]string{"", db.wanted, db.conn.Database}, db.database) {
		db.Close()
		db.wanted = db.database
	}
	err = db.lazy.Use(ctx, func(_ context.Context, open *connect.Conn) error {
		conn, db.conn = open, open
		return nil
	})
	return conn, err
}

// Use makes a DB a [connect.Querier].
func (db *DB) Use(ctx context.Context, queries connect.Func) error {
	conn, err := db.Open(ctx)
	if err != nil {
		return err
	}
	return queries(ctx, conn)
}

// Visit is [DB.In] and [DB.Use].
func (db *DB) Visit(ctx context.Context, database string, queries func(context.Context, *connect.Conn) error) error {
	return db.In(database).Use(ctx, queries)
}

// EndVisit must come before a long wait. A database with a connection cannot
// be copied, renamed or dropped, so one in template1 fails every CREATE DATABASE.
func (db *DB) EndVisit() {
	if db.wanted != "" {
		db.Close()
	}
}

// Close leaves the next use to connect again.
func (db *DB) Close() {
	db.lazy.Drop()
	db.wanted = ""
}

// Postmaster finds the server's process as it is now: it may have been restarted while a step waited.
func (db *DB) Postmaster(ctx context.Context) (postmaster.Process, error) {
	conn, err := db.Open(ctx)
	if err != nil {
		return postmaster.Process{}, err
	}
	return conn.Postmaster(ctx)
}

// Now is by the server's clock.
func (db *DB) Now(ctx context.Context) (time.Time, error) {
	return connect.Value[time.Time](ctx, db, `select clock_timestamp()`)
}

// Exec runs statements one after another.
func (db *DB) Exec(ctx context.Context, statements ...string) error {
	conn, err := db.Open(ctx)
	if err != nil {
		return err
	}
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			db.Close() // which ends a failed transaction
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
