// Package collect has the readings of the whole cluster. Each is one file that registers itself with its cadence.
//
// They read the server's host, and the server through its standing connection. What must be read
// inside each database is in package visit.
package collect

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A Collector stands for one reading. Other readers use it to get at that reading in their own [Set].
type Collector[T any] struct{ index int }

var (
	starters   []func(*Set) source
	publishers []func(*Assembly)
)

// register declares a reading. Each monitor has a reader of its own, which starts as a zero R.
func register[R, T any](cadence schedule.Cadence, read func(*R, context.Context, Run) (T, error)) Collector[T] {
	starters = append(starters, func(set *Set) source {
		reader := new(R)
		s := schedule.NewSource(set.Schedule, cadence, set.NewAccount(), func(ctx context.Context, meter *schedule.Meter) (T, error) {
			return read(reader, ctx, Run{set, meter})
		})
		set.Add(&s.Job)
		if closer, ok := any(reader).(interface{ close() }); ok {
			set.closers = append(set.closers, closer.close)
		}
		return s
	})
	return Collector[T]{len(starters) - 1}
}

// stateless is for a reader that remembers nothing.
func stateless[T any](read func(context.Context, Run) (T, error)) func(*struct{}, context.Context, Run) (T, error) {
	return func(_ *struct{}, ctx context.Context, r Run) (T, error) { return read(ctx, r) }
}

// publish says where the reading goes in each snapshot. The function must do no I/O.
func (c Collector[T]) publish(to func(*Assembly, pgstat.Reading[T])) Collector[T] {
	publishers = append(publishers, func(a *Assembly) { to(a, c.Latest(a.Set)) })
	return c
}

// In returns the reading's source in a set.
func (c Collector[T]) In(set *Set) *schedule.Source[T] {
	return set.sources[c.index].(*schedule.Source[T]) // register made it
}

// Latest is [schedule.Source.Latest].
func (c Collector[T]) Latest(set *Set) pgstat.Reading[T] { return c.In(set).Latest() }

// Fresh is [schedule.Source.Fresh].
func (c Collector[T]) Fresh(r Run) pgstat.Reading[T] { return c.In(r.Set).Fresh() }

// Require is [schedule.Source.Require].
func (c Collector[T]) Require(ctx context.Context, r Run) (T, error) {
	r.Allow(time.Hour) // if that reading is stuck, it says so itself
	defer r.Progress()
	return c.In(r.Set).Require(ctx)
}

// A Run is one reading that is under way.
type Run struct {
	*Set
	*schedule.Meter
}

// Use runs quick queries that give the same answer in any database.
func (r Run) Use(ctx context.Context, queries connect.Func) error {
	return r.Conns.Use(ctx, r.Meter, queries)
}

// QueryIn enters a database for some queries, which may be slow.
func (r Run) QueryIn(ctx context.Context, database string, queries connect.Func) error {
	return r.Conns.Visit(ctx, r.Meter, database, func(ctx context.Context, conn *connect.Conn) error {
		return r.Conns.During(ctx, r.Meter, conn, queries)
	})
}

// Index makes a map of values by their keys.
func Index[K comparable, V any](values []V, key func(V) K) map[K]V {
	indexed := make(map[K]V, len(values))
	for _, value := range values {
		indexed[key(value)] = value
	}
	return indexed
}
