package connect

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgtempest/pgtempest/internal/text/plain"
)

// A dialError is one plain line with the next step, over the error it explains.
type dialError struct {
	line  string
	cause error
}

func (e *dialError) Error() string { return e.line }
func (e *dialError) Unwrap() error { return e.cause }

func explain(config *config, err error) error {
	return &dialError{plain.Line(explanation(config, err)), err}
}

func explanation(config *config, err error) string {
	server := config.server()
	if wrongPeer, ok := errors.AsType[*wrongPeerError](err); ok {
		return wrongPeer.Error() + ": check which server is at " + server
	}
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch {
		case wantsPassword(err) && config.Password == "" && config.ignoredPassfile != "":
			return fmt.Sprintf("role %q needs a password, and %s is ignored because others can read it: run chmod 600 on it", config.User, config.ignoredPassfile)
		case wantsPassword(err) && config.Password == "":
			return fmt.Sprintf("role %q needs a password: put it in ~/.pgpass, or use -W to be asked", config.User)
		case wantsPassword(err):
			return fmt.Sprintf("wrong password for role %q: check ~/.pgpass and PGPASSWORD, or use -W to be asked", config.User)
		case pgErr.Code == UnknownDatabase:
			return fmt.Sprintf("database %q does not exist on %s: name another with -d (psql -l lists them)", config.Database, server)
		case pgErr.Code == invalidAuthorization:
			return pgErr.Message + ": run with sudo, name another role with -U, or check pg_hba.conf"
		case pgErr.Code == tooManyConnections:
			return "the server has no free connection slot: end a session (on the host, kill -TERM its pid does that safely)"
		case pgErr.Code == cannotConnectNow:
			return pgErr.Message + ": try again in a moment"
		case pgErr.Code == LockNotAvailable:
			return fmt.Sprintf("a catalog of database %q is locked: wait for the session that holds it", config.Database)
		}
		return fmt.Sprintf("%s refused the connection: %s", server, pgErr.Message)
	}
	_, unknownHost := errors.AsType[*net.DNSError](err)
	switch {
	case unknownHost:
		return fmt.Sprintf("cannot find host %q: check -h", config.Host)
	case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Sprintf("no PostgreSQL server at %s: start it, or name another with -h and -p", server)
	case unanswered(err):
		return server + " does not answer: check that the server is running and not stalled"
	}
	return fmt.Sprintf("cannot connect to %s: %v: check the address and the server's log", server, innermost(err))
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
	return unanswered(err) || HasCode(err, tooManyConnections, cannotConnectNow, LockNotAvailable)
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
	return &dialError{line: plain.Line(line)}
}

func unusable(err error) error { return &dialError{line: plain.Line("cannot connect: " + err.Error())} }
