package collect

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/conns"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/servertime"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

// ServerTime takes each list of sessions as a sample. The causes of its time on CPU are added once the churn is known.
var ServerTime = register(schedule.Tick, (*timeReader).read).publish(publishServerTime)

// TimeSpent is the server time, and the CPU of each pool.
type TimeSpent struct {
	Work     pgstat.ServerTime
	Cores    map[servertime.Pool]float64 // nil unless it is known
	whyNoCPU *pgstat.Reason
	totals   map[string]pgstat.Totals

	postmaster  int
	latestCores float64
}

type timeReader struct {
	ledger           servertime.Ledger
	clocks           servertime.Clocks
	listed, summed   time.Time
	spent            TimeSpent
	connects, active map[string]*window.Series
}

func (t *timeReader) read(ctx context.Context, r Run) (TimeSpent, error) {
	list, err := Sessions.Require(ctx, r)
	now := time.Now()
	switch {
	case err != nil:
		return TimeSpent{}, err
	case list.Hidden:
		return TimeSpent{}, conns.MissingGrant(r.Address.User, "pg_monitor")
	case list.All.At.Equal(t.listed):
		return TimeSpent{}, schedule.ErrNoNews
	}
	t.listed = list.All.At
	// Summing costs more than sampling, and a mean over a minute changes slowly.
	sum := r.Effort > pgstat.Steady || r.Age() < r.Period(schedule.Slow) || now.Sub(t.summed) >= r.Period(schedule.Slow)
	r.OnThread(func() {
		t.ledger.Sample(list, now)
		t.clocks.Sample(list, now)
		if !sum {
			return
		}
		t.summed, t.spent = now, TimeSpent{whyNoCPU: pgstat.ErrRemote}
		if facts := Server.Latest(r.Set); !facts.At.IsZero() && !facts.Value.Elsewhere() {
			t.spent.whyNoCPU = nil
			if t.clocks.Read(list, r.Conns.VisitsCost(), now) != nil {
				t.spent.whyNoCPU = pgstat.ErrNoAccess
			}
		}
		if t.spent.whyNoCPU == nil {
			t.spent.Cores = t.clocks.Cores(func() map[string]servertime.Traffic { return t.traffic(ctx, r) })
			t.spent.postmaster, t.spent.latestCores = t.clocks.Postmaster, t.clocks.LatestCores
			t.spent.totals = t.totals(ctx, r, now)
		}
		t.spent.Work = t.ledger.Sum(now, t.spent.Cores)
	})
	return t.spent, nil
}

const workDoneSQL = `
	select datname::text, (pg_stat_get_db_xact_commit(oid) + pg_stat_get_db_xact_rollback(oid))::float8,
	       pg_stat_get_db_tuples_returned(oid)::float8,
	       (pg_stat_get_db_tuples_inserted(oid) + pg_stat_get_db_tuples_updated(oid) + pg_stat_get_db_tuples_deleted(oid))::float8
	from pg_database where datname = any($1::text[])`

// totals leaves out the databases that have used no time.
func (t *timeReader) totals(ctx context.Context, r Run, now time.Time) map[string]pgstat.Totals {
	if len(t.clocks.Used) == 0 {
		return nil
	}
	rows, _ := connect.Rows[struct { // the next reading makes up for it
		Database string
		pgstat.WorkDone
	}](ctx, r, workDoneSQL, slices.Collect(maps.Keys(t.clocks.Used)))
	totals := make(map[string]pgstat.Totals, len(rows))
	for _, row := range rows {
		totals[row.Database] = pgstat.Totals{Since: t.clocks.Since, At: now, Time: t.clocks.Used[row.Database], Done: row.WorkDone}
	}
	return totals
}

const trafficSQL = `
	select datname::text, pg_stat_get_db_sessions(oid)::float8, pg_stat_get_db_active_time(oid) / 1000
	from pg_database where pg_stat_get_db_sessions(oid) > 0`

// traffic gives nothing on PostgreSQL 13, which lacks the counters.
func (t *timeReader) traffic(ctx context.Context, r Run) map[string]servertime.Traffic {
	if Server.Latest(r.Set).Value.VersionNum < 140000 {
		return nil
	}
	rows, _ := connect.Rows[struct { // without them, the samples do
		Database         string
		Connects, Active float64
	}](ctx, r, trafficSQL)
	now, traffic := time.Now(), map[string]servertime.Traffic{}
	rate := func(last, next map[string]*window.Series, database string, count float64) float64 {
		next[database] = cmp.Or(last[database], &window.Series{})
		next[database].Count(now, count, time.Minute)
		return next[database].Rate(0).PerSecond
	}
	connects, active := map[string]*window.Series{}, map[string]*window.Series{}
	for _, row := range rows {
		traffic[row.Database] = servertime.Traffic{
			Connects: rate(t.connects, connects, row.Database, row.Connects), Active: rate(t.active, active, row.Database, row.Active),
		}
	}
	t.connects, t.active = connects, active
	return traffic
}

func publishServerTime(to *Assembly, spent pgstat.Reading[TimeSpent]) {
	to.ServerTime = pgstat.Derive(spent, spent.Value.Work)
	busy, cores := map[string]float64{}, map[string]float64{}
	for i := range spent.Value.Work {
		busy[spent.Value.Work[i].Database] += spent.Value.Work[i].Sessions
	}
	for pool, used := range spent.Value.Cores {
		cores[pool.Database] += used
	}
	for _, d := range to.EachDatabase() {
		d.Busy, d.CPU = pgstat.Derive(spent, busy[d.Name]), pgstat.Derive(spent, cores[d.Name])
		d.Totals = pgstat.Derive(spent, spent.Value.totals[d.Name])
		if spent.Value.Cores == nil {
			d.CPU = pgstat.Reading[float64]{Missing: cmp.Or(spent.Missing, spent.Value.whyNoCPU)}
			d.Totals.Missing = d.CPU.Missing
		}
	}
}
