package pgtest

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// A Session is a plain connection, independent of the code under test, whose
// errors end the test.
type Session struct {
	Conn *pgx.Conn
	PID  int32

	t testing.TB
}

// Connect opens a session that lasts until Close or the end of the test.
func (c *Cluster) Connect(database, role string) *Session {
	c.t.Helper()
	conn, err := pgx.Connect(context.Background(), c.ConnString(database, role)+" default_query_exec_mode=exec")
	Must(c.t, err)
	s := &Session{Conn: conn, PID: int32(conn.PgConn().PID()), t: c.t}
	c.t.Cleanup(s.Close)
	return s
}

// Admin opens a superuser's session in the application's database.
func (c *Cluster) Admin() *Session {
	c.t.Helper()
	return c.Connect(Database, Superuser)
}

// App opens a session of the application.
func (c *Cluster) App() *Session {
	c.t.Helper()
	return c.Connect(Database, App)
}

// Exec runs statements one after another.
func (s *Session) Exec(statements ...string) {
	s.t.Helper()
	for _, statement := range statements {
		if err := s.Try(statement); err != nil {
			s.t.Fatalf("%s: %v", statement, err)
		}
	}
}

// Try runs a statement that may fail.
func (s *Session) Try(statement string) error {
	_, err := s.Conn.Exec(context.Background(), statement)
	return err
}

// Background runs a statement that is expected to block until the test ends.
// The session must not be used again.
func (s *Session) Background(statement string) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = s.Conn.Exec(ctx, statement) // it ends by being cancelled
	}()
	s.t.Cleanup(func() {
		cancel()
		<-done
	})
}

// Close ends the session.
func (s *Session) Close() { _ = s.Conn.Close(context.Background()) }

// Value returns the result of a query of one row and one column.
func Value[T any](s *Session, sql string, args ...any) T {
	s.t.Helper()
	var value T
	if err := s.Conn.QueryRow(context.Background(), sql, args...).Scan(&value); err != nil {
		s.t.Fatalf("%s: %v", sql, err)
	}
	return value
}

// Parse reads a connection string.
func Parse(t testing.TB, connString string) connect.Config {
	t.Helper()
	config, err := connect.Parse(connString)
	Must(t, err)
	return config
}
