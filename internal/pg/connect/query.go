package connect

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// A Querier has a connection, or makes one when it is used.
type Querier interface {
	Use(context.Context, Func) error
}

// Use runs f.
func (c *Conn) Use(ctx context.Context, f Func) error { return f(ctx, c) }

// Ask returns the answer of a function that needs the connection itself.
func Ask[T any](ctx context.Context, q Querier, ask func(context.Context, *Conn) (T, error)) (answer T, err error) {
	err = q.Use(ctx, func(ctx context.Context, c *Conn) error {
		answer, err = ask(ctx, c)
		return err
	})
	return answer, err
}

// Rows runs a query and scans each row into the fields of a T, by position.
func Rows[T any](ctx context.Context, q Querier, sql string, args ...any) ([]T, error) {
	return Collect(ctx, q, pgx.RowToStructByPos[T], sql, args...)
}

// Row is [Rows] for a query that gives one row; it fails with pgx.ErrNoRows on none.
func Row[T any](ctx context.Context, q Querier, sql string, args ...any) (T, error) {
	return first(Rows[T](ctx, q, sql, args...))
}

// Values runs a query of one column.
func Values[T any](ctx context.Context, q Querier, sql string, args ...any) ([]T, error) {
	return Collect(ctx, q, pgx.RowTo[T], sql, args...)
}

// Value is [Values] for a query that gives one row; it fails with pgx.ErrNoRows on none.
func Value[T any](ctx context.Context, q Querier, sql string, args ...any) (T, error) {
	return first(Values[T](ctx, q, sql, args...))
}

func first[T any](rows []T, err error) (T, error) {
	var none T
	if err != nil {
		return none, err
	}
	if len(rows) == 0 {
		return none, pgx.ErrNoRows
	}
	return rows[0], nil
}

// Collect runs a query and turns each row into a T with scan.
func Collect[T any](ctx context.Context, q Querier, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	rows, err := Ask(ctx, q, func(ctx context.Context, c *Conn) ([]T, error) { return collect(ctx, c, scan, sql, args) })
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx) // not the server's word for the cancel request
	}
	return rows, err
}

func collect[T any](ctx context.Context, c *Conn, scan pgx.RowToFunc[T], sql string, args []any) ([]T, error) {
	if c.Pooled {
		return collectPooled(ctx, c, scan, sql, args)
	}
	mode := pgx.QueryExecModeCacheStatement
	if c.Brief {
		mode = pgx.QueryExecModeExec
	}
	rows, err := c.Query(ctx, sql, append([]any{mode}, args...)...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, scan)
}

// collectPooled sends the settings and the query in one message exchange, so
// they share a transaction and a server connection, and both end with it.
func collectPooled[T any](ctx context.Context, c *Conn, scan pgx.RowToFunc[T], sql string, args []any) ([]T, error) {
	var collected []T
	var batch pgx.Batch
	c.queueSettings(&batch)
	batch.Queue(sql, args...).Query(func(rows pgx.Rows) (err error) {
		collected, err = pgx.CollectRows(rows, scan)
		return err
	})
	err := c.SendBatch(ctx, &batch).Close()
	return collected, err
}
