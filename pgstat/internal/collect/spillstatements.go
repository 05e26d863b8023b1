package collect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/spills"
)

// A failure here is not shown: the samples name the statements too, only less exactly.
var _ = register(schedule.Slow, (*spillStatementReader).read).
	publish(func(to *Assembly, r pgstat.Reading[[]spills.Tracked]) {
		history := Spilling.Latest(to.Set)
		to.Spilling = pgstat.Derive(history, spills.Refine(history.Value.Spilling, r.OrZero()))
	})

const (
	// Only a superuser can create this extension, so its function can be trusted.
	statementsSchemaSQL = `
		select extnamespace::regnamespace::text from pg_extension
		where extname = 'pg_stat_statements' and current_setting('pg_stat_statements.max', true) is not null`
	// The texts are one large file, which is read only for a statement that is new.
	spillStatementsSQL = `
		select datname::text, pg_get_userbyid(userid)::text, queryid, calls, temp_blks_written * current_setting('block_size')::int8,
		       coalesce(substr(textsend(query), 1, 1000), '')
		from pg_database d, `
	spillStatementsFilter = `.pg_stat_statements($1::bool) s
		where d.oid = dbid and temp_blks_written > 0 and queryid is not null and coalesce((to_jsonb(s) ->> 'toplevel')::bool, true)`
)

type trackedKey struct {
	Database, Role string
	ID             int64
}

type trackedRow struct {
	trackedKey
	Calls, Bytes int64
	Text         []byte
}

// A spillStatementReader asks pg_stat_statements which statements spill, while any do.
type spillStatementReader struct {
	home   string               // the database that has the extension
	lacks  map[string]time.Time // when each was found not to
	rounds []trackedRound       // of the last minute
	shapes map[trackedKey]string
}

type trackedRound struct {
	at   time.Time
	rows map[trackedKey]trackedRow
}

func (s *spillStatementReader) read(ctx context.Context, r Run) ([]spills.Tracked, error) {
	const worthAsking = 256 << 10 // bytes a second
	seen := Spilling.Fresh(r).OrZero()
	if seen.BytesPerSecond() < worthAsking {
		s.rounds, s.shapes = nil, nil
		r.Again()
		return nil, nil
	}
	if len(s.rounds) > 0 && r.Effort == pgstat.Steady && time.Since(s.rounds[len(s.rounds)-1].at) < 15*time.Second {
		return nil, schedule.ErrNoNews
	}
	standing := Server.Latest(r.Set).Value.Standing
	for _, database := range []string{s.home, standing, seen.Spillers[0].Database} {
		if database == "" || time.Since(s.lacks[database]) < 10*time.Minute || database != standing && r.Only != "" && database != r.Only {
			continue
		}
		var tracked []spills.Tracked
		ask := func(ctx context.Context, conn *connect.Conn) (err error) {
			tracked, err = s.ask(ctx, conn)
			return err
		}
		query := func() error { return r.QueryIn(ctx, database, ask) }
		if database == standing {
			query = func() error { return r.Use(ctx, ask) }
		}
		if query() == nil && s.home == database {
			return tracked, nil
		}
		if s.lacks == nil {
			s.lacks = map[string]time.Time{}
		}
		s.lacks[database] = time.Now()
	}
	return nil, nil
}

func (s *spillStatementReader) ask(ctx context.Context, conn *connect.Conn) ([]spills.Tracked, error) {
	schemas, err := connect.Values[string](ctx, conn, statementsSchemaSQL)
	if err != nil || len(schemas) == 0 {
		s.home = ""
		return nil, err
	}
	s.home = conn.Database
	sql := spillStatementsSQL + schemas[0] + spillStatementsFilter
	rows, err := connect.Rows[trackedRow](ctx, conn, sql, false)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	s.rounds = slices.DeleteFunc(s.rounds, func(round trackedRound) bool { return now.Sub(round.at) > time.Minute })
	s.rounds = append(s.rounds, trackedRound{now, Index(rows, func(row trackedRow) trackedKey { return row.trackedKey })})
	first := s.rounds[0]
	rows = slices.DeleteFunc(rows, func(row trackedRow) bool { return row.Bytes <= first.rows[row.trackedKey].Bytes })
	if slices.ContainsFunc(rows, func(row trackedRow) bool { return s.shapes[row.trackedKey] == "" }) {
		texts, err := connect.Rows[trackedRow](ctx, conn, sql, true)
		if err != nil {
			return nil, err
		}
		s.shapes = make(map[trackedKey]string, len(texts))
		for _, row := range texts {
			s.shapes[row.trackedKey] = cmp.Or(sqltext.Shape(sqltext.Decode(row.Text, "UTF8")), "?")
		}
	}
	tracked, seconds := make([]spills.Tracked, len(rows)), now.Sub(first.at).Seconds()
	for i, row := range rows {
		before := first.rows[row.trackedKey]
		tracked[i] = spills.Tracked{
			Database: row.Database, Role: row.Role, Statement: s.shapes[row.trackedKey],
			BytesPerSecond: float64(row.Bytes-before.Bytes) / seconds, RunBytes: (row.Bytes - before.Bytes) / max(1, row.Calls-before.Calls),
		}
	}
	return tracked, nil
}
