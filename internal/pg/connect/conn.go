// Package connect reaches a PostgreSQL server the way psql does, and gives out
// connections that are safe for a superuser to use on a troubled server.
//
// [Resolve] makes a [Config] from command-line flags. A [Guest] uses it to watch
// a server without being in anybody's way, and [Config.DialUnlocked] to change one.
package connect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
)

// ApplicationName starts the application_name of every connection.
const ApplicationName = "pgtempest"

// A Purpose says what a connection is for and how patient it is.
type Purpose struct {
	Name             string // follows ApplicationName in pg_stat_activity
	LockTimeout      time.Duration
	StatementTimeout time.Duration // zero for none
	IdleTimeout      time.Duration // after which the server ends the connection, from PostgreSQL 14; zero for none
	// Writes also makes a cancelled statement wait until the server has ended it.
	Writes bool
}

// A Conn is a connection whose search_path is pg_catalog alone. Text crosses
// it as the server stores it, unconverted, so it may not be UTF-8.
//
// Behind a pooler the settings hold only for [Collect] and its shorthands, which
// leave nothing in the pooled session.
type Conn struct {
	*pgx.Conn
	User, Database string
	VersionNum     int
	Pooled         bool
	// Brief saves a round trip for each query, on a connection that will not repeat it.
	Brief bool

	settings   string // the statement that applies the purpose
	closedByUs bool
}

// Dial is [Parse] and [Config.Dial].
func Dial(ctx context.Context, connString string, purpose Purpose) (*Conn, error) {
	config, err := Parse(connString)
	if err != nil {
		return nil, err
	}
	return config.Dial(ctx, purpose)
}

// Dial opens a connection, or gives a *[DialError]. An attempt that is abandoned can go on taking up one of the server's slots.
func (c Config) Dial(ctx context.Context, purpose Purpose) (*Conn, error) {
	config, err := c.options.driverConfig()
	if err != nil {
		return nil, err
	}
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		if purpose.Writes {
			return &canceller{conn: conn}
		}
		return &canceller{conn: conn, patience: 500 * time.Millisecond}
	}
	config.RuntimeParams["application_name"] = ApplicationName + " " + purpose.Name
	// With any other encoding, one foreign byte in pg_stat_activity fails the whole query.
	config.RuntimeParams["client_encoding"] = "SQL_ASCII"
	// Unnamed statements are the only kind that a pooler does not keep.
	config.DefaultQueryExecMode = pgx.QueryExecModeExec

	// Start-up itself can queue for a catalog lock.
	startup := map[string]string{"lock_timeout": milliseconds(purpose.LockTimeout)}
	conn, versionNum, err := open(ctx, config.ConnConfig, startup, purpose)
	if cutShort(err) && ctx.Err() == nil {
		// A timeout was quicker than the first statement. These are not sent the
		// first time, since a server refuses the names that its version lacks.
		conn, _, err = open(ctx, config.ConnConfig, purpose.timeouts(versionNum), purpose)
	}
	if err != nil {
		return nil, explain(config, err)
	}
	return conn, nil
}

// open connects with start-up parameters, which win over the server's, the database's, the role's and
// PGOPTIONS. Even if it fails, it returns the least version that the server is known to have.
func open(ctx context.Context, config *pgx.ConnConfig, startup map[string]string, purpose Purpose) (*Conn, int, error) {
	direct := config.Copy()
	maps.Copy(direct.RuntimeParams, startup)
	raw, err := pgx.ConnectConfig(ctx, direct)
	if HasCode(err, protocolViolation) && strings.Contains(err.Error(), "_timeout") {
		raw, err = pgx.ConnectConfig(ctx, config) // poolers refuse these parameters
	}
	switch {
	case HasCode(err, transactionTimeout):
		return nil, transactionTimeoutSince, err
	case err != nil:
		return nil, 0, err
	}

	var major int
	_, _ = fmt.Sscanf(raw.PgConn().ParameterStatus("server_version"), "%d", &major) // zero suits any server
	conn := &Conn{Conn: raw, User: config.User, Database: config.Database, settings: purpose.statement()}
	var batch pgx.Batch
	conn.queueSettings(&batch).QueryRow(func(row pgx.Row) error { return row.Scan(&conn.Pooled, &conn.VersionNum, nil) })
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		// The server's last words can be lost when it hangs up.
		if _, answered := errors.AsType[*pgconn.PgError](err); !answered && ctx.Err() == nil {
			err = fmt.Errorf("%w: %w", errHungUp, err)
		}
		conn.Close()
		return nil, major * 10000, err
	}
	if purpose.Writes && !conn.Pooled {
		conn.Pooled = conn.isPgpool(ctx)
	}
	return conn, conn.VersionNum, nil
}

// isPgpool is needed because Pgpool-II passes the backend's own pid on. It answers SHOW pool_version itself.
// A server logs that as an error, so it is asked only where something is seen to stand between.
func (c *Conn) isPgpool(ctx context.Context) bool {
	socket := c.PgConn().Conn()
	path := socket.RemoteAddr().String()
	direct := strings.HasPrefix(path, "@")
	if local, ok := socket.LocalAddr().(*net.TCPAddr); ok {
		seen, _ := Value[int](ctx, c, `select coalesce(inet_client_port(), 0)`) // zero if it fails
		direct = seen == local.Port
	} else if !direct {
		direct = postmaster.OwnsSocket(path)
	}
	return !direct && c.PgConn().Exec(ctx, "SHOW pool_version").Close() == nil
}

var errHungUp = errors.New("the server ended the new connection")

func cutShort(err error) bool {
	return errors.Is(err, errHungUp) || HasCode(err, QueryCanceled, transactionTimeout, idleSessionTimeout)
}

// Close ends the connection, and waits up to a second for the backend to end, so that
// the next connection does not overlap it. It does nothing to a nil one.
func (c *Conn) Close() {
	if c == nil {
		return
	}
	c.closedByUs = c.closedByUs || !c.IsClosed()
	raw, err := c.PgConn().Hijack()
	if err != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = c.Conn.Close(ctx) // the socket is closed whatever the server says
		return
	}
	defer raw.Conn.Close()
	raw.Frontend.Send(&pgproto3.Terminate{})
	if raw.Conn.SetDeadline(time.Now().Add(time.Second)) == nil && raw.Frontend.Flush() == nil {
		_, _ = io.Copy(io.Discard, raw.Conn) // the server keeps its end open until the process is gone
	}
}

// SQLSTATE codes that callers act on.
const (
	InsufficientPrivilege = "42501"
	LockNotAvailable      = "55P03"
	QueryCanceled         = "57014"
	UnknownDatabase       = "3D000"

	protocolViolation       = "08P01"
	invalidAuthorization    = "28000"
	invalidPassword         = "28P01"
	outOfMemory             = "53200"
	tooManyConnections      = "53300"
	notAcceptingConnections = "55000"
	cannotConnectNow        = "57P03"
	idleSessionTimeout      = "57P05"
	transactionTimeout      = "25P04"
)

// HasCode reports whether err came from the server with one of the codes.
func HasCode(err error, codes ...string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, pgErr.Code)
}

// LockTableIsFull reports whether the server refused a statement or a login because it had no room for a lock.
func LockTableIsFull(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == outOfMemory && pgErr.File == "lock.c"
}
