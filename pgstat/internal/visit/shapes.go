package visit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// These are the costliest statements on temp tables, by pg_stat_statements.
var _ = register(schedule.Slow, stateless(readShapes)).
	publish(func(_ *collect.Assembly, to *pgstat.Database, r pgstat.Reading[[]pgstat.Shape]) { to.Shapes = r })

// The owner of the extension's schema could replace its function, so it must be a role that we trust.
const extensionSQL = `
	select nspname::text, owner.rolname::text, owner.rolsuper or owner.rolname = session_user
	from pg_extension join pg_namespace n on n.oid = extnamespace
	join pg_roles owner on owner.oid = case when pg_get_userbyid(nspowner) = 'pg_database_owner'
		then (select datdba from pg_database where datname = current_database()) else nspowner end
	where extname = 'pg_stat_statements'`

// shapesSQL lets one statement stand for all that differ only in their numbers.
const shapesSQL = `
	select textsend(min(left(query, 160) collate "C")), current_setting('server_encoding'),
	       sum(calls)::int8, (sum(count(*)) over ())::int8, current_setting('pg_stat_statements.max')::int8
	from %s.pg_stat_statements(true) s join pg_database d on d.oid = s.dbid
	where datname = $1 and queryid is not null
	  and (local_blks_hit + local_blks_read + local_blks_written > 0
	       or left(query, 40) ~* '^\s*(create\s+(local\s+|global\s+)?temp|drop\s+table|truncate|analy[sz]e)')
	group by regexp_replace(left(query, 160), '\d+', '', 'g') order by sum(total_exec_time) desc limit 12`

var errNoExtension = errors.New("pg_stat_statements is not installed")

func readShapes(ctx context.Context, v Visit) ([]pgstat.Shape, error) {
	// The extension reads the text of every statement that it knows. That is costly, so ask only
	// while there is churn, and not in the first minute.
	if v.Effort < pgstat.Thorough && (v.churn().PerSecond() < 1 || v.Age() < time.Minute || v.LockManagerIsContended()) {
		return nil, schedule.ErrNoNews
	}
	loaded, err := connect.Value[bool](ctx, v.Run, `select exists (select from pg_settings where name = 'pg_stat_statements.max')`)
	if err != nil || !loaded {
		return nil, err
	}
	read := func(ctx context.Context, conn *connect.Conn) ([]pgstat.Shape, error) {
		return shapesOf(ctx, conn, v.Name)
	}
	shapes, err := connect.Ask(ctx, v, read)
	if err != nil { // the extension covers the whole cluster, so any database that has it will do
		elsewhere, errElsewhere := connect.Ask(ctx, v.Run, read)
		if !errors.Is(errElsewhere, errNoExtension) {
			shapes, err = elsewhere, errElsewhere
		}
	}
	if errors.Is(err, errNoExtension) {
		return nil, nil
	}
	return shapes, err
}

func shapesOf(ctx context.Context, conn *connect.Conn, database string) ([]pgstat.Shape, error) {
	extension, err := connect.Row[struct {
		Schema, Owner string
		Trusted       bool
	}](ctx, conn, extensionSQL)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, errNoExtension
	case err != nil:
		return nil, err
	case !extension.Trusted:
		return nil, fmt.Errorf("pg_stat_statements is in a schema that %s controls: create the extension in database postgres too",
			extension.Owner)
	}
	rows, err := connect.Rows[struct {
		Text                        []byte
		Encoding                    string
		Calls, Entries, MostEntries int64
	}](ctx, conn, fmt.Sprintf(shapesSQL, pgx.Identifier{extension.Schema}.Sanitize()), database)
	shapes := make([]pgstat.Shape, len(rows))
	for i, row := range rows {
		text := sqltext.ChurnShape(sqltext.Decode(row.Text, row.Encoding))
		shapes[i] = pgstat.Shape{Shape: text, Kind: sqltext.Kind(text), Calls: row.Calls, Entries: row.Entries, MostEntries: row.MostEntries}
	}
	return shapes, err
}
