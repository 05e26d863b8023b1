package pgstat

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// The owner of the extension's schema could replace its function, so it must be a role that we trust.
const extensionSQL = `
	select nspname::text, owner.rolname::text, owner.rolsuper or owner.rolname = session_user
	from pg_extension join pg_namespace n on n.oid = extnamespace
	join pg_roles owner on owner.oid = case when pg_get_userbyid(nspowner) = 'pg_database_owner'
		then (select datdba from pg_database where datname = current_database()) else nspowner end
	where extname = 'pg_stat_statements'`

const shapesSQL = `
	select textsend(regexp_replace(left(query, 160), '(?<![$\d])\d+', 'N', 'g')), current_setting('server_encoding'),
	       sum(calls)::int8, (sum(count(*)) over ())::int8, current_setting('pg_stat_statements.max')::int8
	from %s.pg_stat_statements(true) s join pg_database d on d.oid = s.dbid
	where datname = $1 and queryid is not null
	  and (local_blks_hit + local_blks_read + local_blks_written > 0 or left(query, 40) ~* '^\s*(create\s+(local\s+|global\s+)?temp|drop\s+table|truncate|analy[sz]e)')
	group by 1 order by sum(total_exec_time) desc limit 12`

var errNoExtension = errors.New("pg_stat_statements is not installed")

// A shapeReader asks pg_stat_statements for the costliest statements on temp tables.
type shapeReader struct {
	conns    *monitorConns
	churn    *source[Churn]
	waits    *source[Waits]
	thorough bool
	started  time.Time
}

func (r shapeReader) read(ctx context.Context, meter *pace.Meter) (shapes []clue.Shape, err error) {
	// The extension reads the text of every statement that it knows. That is costly, so ask only
	// while there is churn, and not in the first minute.
	churn := r.churn.Latest().Value
	if !r.thorough && (churn.Created+churn.Truncated < 1 || time.Since(r.started) < time.Minute || lockManagerIsContended(r.waits)) {
		return nil, schedule.ErrNoNews
	}
	var loaded bool
	err = r.conns.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		loaded, err = connect.Value[bool](ctx, conn, `select exists (select from pg_settings where name = 'pg_stat_statements.max')`)
		return err
	})
	if err != nil || !loaded {
		return nil, err
	}
	read := func(ctx context.Context, conn *connect.Conn) (err error) {
		shapes, err = shapesOf(ctx, conn, r.conns.database)
		return err
	}
	// The extension covers the whole cluster, so any database that has it will do.
	if err = r.conns.inDatabaseSlowly(ctx, meter, read); err != nil {
		if elsewhere := r.conns.inCluster(ctx, meter, read); !errors.Is(elsewhere, errNoExtension) {
			err = elsewhere
		}
	}
	if errors.Is(err, errNoExtension) {
		return nil, nil
	}
	return shapes, err
}

func shapesOf(ctx context.Context, conn *connect.Conn, database string) ([]clue.Shape, error) {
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
		return nil, fmt.Errorf("pg_stat_statements is in a schema that %s controls: create the extension in database postgres too", extension.Owner)
	}
	rows, err := connect.Rows[struct {
		Text                        []byte
		Encoding                    string
		Calls, Entries, MostEntries int64
	}](ctx, conn, fmt.Sprintf(shapesSQL, pgx.Identifier{extension.Schema}.Sanitize()), database)
	shapes := make([]clue.Shape, len(rows))
	for i, row := range rows {
		text := sqltext.Shape(sqltext.Decode(row.Text, row.Encoding))
		shapes[i] = clue.Shape{Shape: text, Kind: sqltext.Kind(text), Calls: row.Calls, Entries: row.Entries, MostEntries: row.MostEntries}
	}
	return shapes, err
}
