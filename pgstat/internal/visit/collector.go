// Package visit has the readings that must be made inside a database, and decides which database to enter when.
// Each reading is one file that registers itself with its cadence.
package visit

import (
	"cmp"
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A collector stands for one reading. Other readers use it to get at that reading of their own database.
type collector[T any] struct{ index int }

// A source is a *[schedule.Source] of some type, which its [collector] knows.
type source interface {
	ReadIfDue(context.Context)
	Urge(pgstat.Effort)
}

var (
	starters   []func(*database, *schedule.Account) source
	publishers []func(*collect.Assembly, *database, *pgstat.Database)
)

// warmUp is left to the first frame, and to what is cheap.
const warmUp = 3 * time.Second

// register declares a reading. Tick means at every visit, and the other cadences are
// ten times as long as for the cluster. Each database has a reader of its own, which starts as a zero R.
func register[R, T any](cadence schedule.Cadence, read func(*R, context.Context, Visit) (T, error)) collector[T] {
	if cadence != schedule.Tick {
		cadence *= 10
	}
	starters = append(starters, func(d *database, account *schedule.Account) (own source) {
		reader := new(R)
		own = schedule.NewSource(d.set.Schedule, cadence, account, func(ctx context.Context, meter *schedule.Meter) (none T, _ error) {
			mustWait := meter.Effort == pgstat.Quick || meter.Effort == pgstat.Steady && d.set.Age() < warmUp
			if cadence != schedule.Tick && mustWait {
				return none, schedule.ErrNoNews
			}
			return read(reader, ctx, Visit{collect.Run{Set: d.set, Meter: meter}, d, own})
		})
		return own
	})
	return collector[T]{len(starters) - 1}
}

// stateless is for a reader that remembers nothing.
func stateless[T any](read func(context.Context, Visit) (T, error)) func(*struct{}, context.Context, Visit) (T, error) {
	return func(_ *struct{}, ctx context.Context, v Visit) (T, error) { return read(ctx, v) }
}

// publish says where the reading goes in each snapshot. The function must do no I/O.
func (c collector[T]) publish(to func(*collect.Assembly, *pgstat.Database, pgstat.Reading[T])) collector[T] {
	publishers = append(publishers, func(a *collect.Assembly, from *database, d *pgstat.Database) {
		reading := c.latest(from)
		reading.Missing = cmp.Or(a.Server.Missing, reading.Missing) // no visit is tried while the server is down
		to(a, d, reading)
	})
	return c
}

// latest is of this visit, if that reading was due: they are made in the order in which they depend on each other.
func (c collector[T]) latest(d *database) pgstat.Reading[T] {
	return d.sources[c.index].(*schedule.Source[T]).Latest() // register made it
}

// A Visit is one reading that is under way in a database. It must not wait long for another: the server ends an idle visit.
type Visit struct {
	collect.Run
	*database
	own source // of this reading
}

// Use runs queries in the database. They may take many seconds.
func (v Visit) Use(ctx context.Context, queries connect.Func) error {
	if v.notEntered != nil {
		return v.notEntered
	}
	err := v.Conns.During(ctx, v.Meter, v.conn, queries)
	if connect.HasCode(err, connect.LockNotAvailable) {
		locks, _ := connect.Ask(ctx, v.Run, connect.CatalogLocks) // without the holder's name, the error stays as it is
		if lock := locks[v.Name]; lock != nil {
			v.notEntered = lock // so that the next readings do not wait too
			return lock
		}
	}
	return err
}
