package connect

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgtempest/pgtempest/internal/text/plain"
)

// A Refusal is the kind of a [DialError].
type Refusal int

// The kinds of a failed dial.
const (
	OtherRefusal Refusal = iota
	BadConfig
	NoServer
	NoAnswer
	NeedsPassword // it is missing or wrong
	NotAllowed
	NoDatabase
	ServerFull // or the database, the role or the lock table is
	NotReady   // it is starting or stopping
	CatalogLocked
)

// A DialError says in one plain line why there is no connection, and what to do next.
type DialError struct {
	Kind  Refusal
	line  string
	cause error
}

func (e *DialError) Error() string { return e.line }
func (e *DialError) Unwrap() error { return e.cause }

// Refused reports whether err is a [DialError] of one of the kinds.
func Refused(err error, kinds ...Refusal) bool {
	dialErr, ok := errors.AsType[*DialError](err)
	return ok && slices.Contains(kinds, dialErr.Kind)
}

func explain(config *driverConfig, err error) error {
	is := func(kind Refusal, format string, args ...any) error {
		return &DialError{kind, plain.Line(fmt.Sprintf(format, args...)), err}
	}
	server, role := config.server(), config.User
	wrongPeer, _ := errors.AsType[*wrongPeerError](err)
	pgErr, _ := errors.AsType[*pgconn.PgError](err)
	_, unknownHost := errors.AsType[*net.DNSError](err)
	switch {
	case wrongPeer != nil:
		return is(NotAllowed, "%v: check which server is at %s", wrongPeer, server)
	case wantsPassword(err) && config.Password == "" && config.ignoredPassfile != "":
		return is(NeedsPassword, "role %q needs a password, and %s is ignored because others can read it: run chmod 600 on it",
			role, config.ignoredPassfile)
	case wantsPassword(err) && config.Password == "":
		return is(NeedsPassword, "role %q needs a password: put it in ~/.pgpass, or use -W to be asked", role)
	case wantsPassword(err):
		return is(NeedsPassword, "wrong password for role %q: check ~/.pgpass and PGPASSWORD, or use -W to be asked", role)
	case HasCode(err, UnknownDatabase):
		return is(NoDatabase, "database %q does not exist on %s: name another with -d (psql -l lists them)", config.Database, server)
	case HasCode(err, invalidAuthorization):
		return is(NotAllowed, "%s: run with sudo, name another role with -U, or check pg_hba.conf", pgErr.Message)
	case HasCode(err, tooManyConnections):
		return is(ServerFull, "the server has no free connection slot: end a session (on the host, kill -TERM its pid does that safely)")
	case HasCode(err, cannotConnectNow):
		return is(NotReady, "%s: try again in a moment", pgErr.Message)
	case HasCode(err, LockNotAvailable):
		return is(CatalogLocked, "a catalog of database %q is locked: wait for the session that holds it", config.Database)
	case LockTableIsFull(err):
		return is(ServerFull, "the server's lock table is full (%s): end the session that holds the most locks "+
			"(on the host, kill -TERM its pid does that safely)", pgErr.Message)
	case HasCode(err, InsufficientPrivilege, protocolViolation, notAcceptingConnections):
		return is(NotAllowed, "%s refused the connection: %s", server, pgErr.Message)
	case pgErr != nil:
		return is(OtherRefusal, "%s refused the connection: %s", server, pgErr.Message)
	case unknownHost:
		return is(NoServer, "cannot find host %q: check -h", config.Host)
	case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ECONNREFUSED):
		return is(NoServer, "no PostgreSQL server at %s: start it, or name another with -h and -p", server)
	case unanswered(err):
		return is(NoAnswer, "%s does not answer: check that the server is running and not stalled", server)
	}
	return is(OtherRefusal, "cannot connect to %s: %v: check the address and the server's log", server, innermost(err))
}

func wantsPassword(err error) bool {
	// Poolers report a bad password as a protocol violation.
	return HasCode(err, invalidPassword) ||
		HasCode(err, protocolViolation) && strings.Contains(err.Error(), "authentication failed")
}

func unanswered(err error) bool {
	return pgconn.Timeout(err) || errors.Is(err, context.DeadlineExceeded)
}

// troubled reports whether the server is there but cannot take a connection now.
func troubled(err error) bool {
	return unanswered(err) || LockTableIsFull(err) || HasCode(err, tooManyConnections, cannotConnectNow, LockNotAvailable)
}

func innermost(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// unreadable never repeats the string: a malformed one cannot be redacted.
func unreadable(err error) error {
	reason := err.Error()
	if i := strings.LastIndex(reason, "`: "); i >= 0 {
		reason = reason[i+len("`: "):]
	}
	if strings.HasPrefix(reason, "failed to parse") {
		reason = "it is malformed"
	}
	line := "cannot use the connection string: " + reason + ": write it as for psql, like postgresql://user@host:5432/database"
	return &DialError{Kind: BadConfig, line: plain.Line(line)}
}

func unusable(err error) error {
	return &DialError{Kind: BadConfig, line: plain.Line("cannot connect: " + err.Error())}
}
