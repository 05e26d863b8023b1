package guard

import (
	"context"
	"errors"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// The guard and [Stray.Move] share these.
const (
	ownTablespaceSQL = `SELECT spcname FROM pg_tablespace t JOIN pg_database ON dattablespace = t.oid WHERE datname = current_database()`
	// session_replication_role = replica keeps the other event triggers from firing.
	lesserTriggersSQL = `SELECT FROM pg_event_trigger JOIN pg_proc f ON f.oid = evtfoid JOIN pg_roles r ON r.oid = proowner
          WHERE evtenabled IN ('A', 'R') AND evtevent LIKE 'ddl%' AND NOT rolsuper`
)

const withoutTriggersSQL = "SET LOCAL session_replication_role = replica;"

var errLesserTrigger = errors.New("an event trigger that is always enabled would run the function of an ordinary role as a superuser")

// A Stray is a permanent or unlogged table, index or materialized view in the tablespace for temp tables.
type Stray struct {
	Name      string // quoted, with its schema
	Building  bool   // it is an index that CREATE INDEX or REINDEX is still working on
	Statement string // moves it to the database's own tablespace
}

// Strays lists those of the connection's database. Given relfilenodes, it reads no other rows of pg_class.
func Strays(ctx context.Context, conn *connect.Conn, tablespace uint32, nodes ...uint32) ([]Stray, error) {
	filter, args := "", []any{tablespace}
	if len(nodes) > 0 {
		filter, args = "and relfilenode = any($2)", append(args, nodes)
	}
	return connect.Rows[Stray](ctx, conn, `
		select c.oid::regclass::text,
		       exists (select from pg_index join pg_stat_progress_create_index on relid = indrelid and datname = current_database()
		               where indexrelid = c.oid and not indisvalid),
		       format('ALTER %s %s SET TABLESPACE %I;',
		              case when relkind in ('i', 'I') then 'INDEX' when relkind = 'm' then 'MATERIALIZED VIEW' else 'TABLE' end,
		              c.oid::regclass, (`+ownTablespaceSQL+`))
		from pg_class c where reltablespace = $1 and relpersistence <> 't' and relnamespace <> 'pg_toast'::regnamespace `+filter+`
		order by 1`, args...)
}

// Move runs the statement, and no code of a role that is no superuser.
func (s Stray) Move(ctx context.Context, conn *connect.Conn) error {
	if err := CheckOtherTriggers(ctx, conn); err != nil {
		return err
	}
	_, err := conn.Exec(ctx, withoutTriggersSQL+s.Statement)
	return err
}

// CheckOtherTriggers fails if this package's statements would run the code of a role that is no superuser.
func CheckOtherTriggers(ctx context.Context, conn *connect.Conn) error {
	unsafe, err := connect.Value[bool](ctx, conn, "select exists ("+lesserTriggersSQL+")")
	if unsafe {
		return errLesserTrigger
	}
	return err
}
