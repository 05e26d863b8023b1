package conns

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// A Querier lends a connection.
type Querier interface {
	Query(context.Context, connect.Func) error
}

// Ask calls a function that needs a connection.
func Ask[T any](ctx context.Context, q Querier, ask func(context.Context, *connect.Conn) (T, error)) (answer T, err error) {
	err = q.Query(ctx, func(ctx context.Context, conn *connect.Conn) (err error) {
		answer, err = ask(ctx, conn)
		return err
	})
	return answer, err
}

// Rows is [connect.Rows] on a lent connection.
func Rows[T any](ctx context.Context, q Querier, sql string, args ...any) ([]T, error) {
	return Ask(ctx, q, func(ctx context.Context, conn *connect.Conn) ([]T, error) {
		return connect.Rows[T](ctx, conn, sql, args...)
	})
}

// Row is [connect.Row] on a lent connection.
func Row[T any](ctx context.Context, q Querier, sql string, args ...any) (T, error) {
	return Ask(ctx, q, func(ctx context.Context, conn *connect.Conn) (T, error) {
		return connect.Row[T](ctx, conn, sql, args...)
	})
}

// Value is [connect.Value] on a lent connection.
func Value[T any](ctx context.Context, q Querier, sql string, args ...any) (T, error) {
	return Ask(ctx, q, func(ctx context.Context, conn *connect.Conn) (T, error) {
		return connect.Value[T](ctx, conn, sql, args...)
	})
}
