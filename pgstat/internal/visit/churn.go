package visit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/churn"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

// estimatedChurn stands in where the files cannot be watched.
var estimatedChurn = register(schedule.Tick, (*churnEstimator).read).
	publish(func(a *collect.Assembly, to *pgstat.Database, r pgstat.Reading[estimate]) {
		if noEvents := collect.FileChurn.Latest(a.Set).Missing; noEvents != nil {
			to.Churn, to.ChurnLog = pgstat.Derive(r, r.Value.Churn), pgstat.Derive(r, r.Value.log)
			to.EmptyingMissed = &pgstat.Reason{Text: "only file events show emptying in place, and " + noEvents.Error()}
			to.SampledChurn = pgstat.Derive(r, r.Value.caught)
		}
	})

type estimate struct {
	pgstat.Churn
	log    pgstat.ChurnLog
	caught []pgstat.ChurnStatement
}

// churn is the database's churn, from the files or else from the counters.
func (v Visit) churn() pgstat.Churn {
	if rates := collect.FileChurn.Latest(v.set); rates.Missing == nil {
		return rates.Value.ByDatabase[v.OID]
	}
	return estimatedChurn.latest(v.database).OrZero().Churn
}

// churnBetweenVisits ages an estimate. A database in which no row was written has no churn.
func churnBetweenVisits(
	estimate pgstat.Reading[pgstat.Churn], write pgstat.Reading[collect.LastWrite], now time.Time,
) pgstat.Reading[pgstat.Churn] {
	switch {
	case estimate.Missing != nil:
	case write.Known() && write.Value.Compared && now.Sub(write.Value.At) > recentWork:
		return pgstat.Derive(write, pgstat.Churn{})
	case now.Sub(estimate.At) > time.Minute:
		return pgstat.Reading[pgstat.Churn]{}
	}
	return estimate
}

const churnSQL = `
	select pg_stat_get_tuples_inserted('pg_class'::regclass), pg_stat_get_tuples_updated('pg_class'::regclass),
	       pg_stat_get_tuples_deleted('pg_class'::regclass), pg_stat_get_tuples_inserted('pg_index'::regclass),
	       pg_stat_get_tuples_inserted('pg_type'::regclass), pg_stat_get_tuples_inserted('pg_constraint'::regclass),
	       txid_snapshot_xmax(txid_current_snapshot()), current_setting('track_counts')::bool`

type churnCounters struct {
	ClassInserts, ClassUpdates, ClassDeletes, IndexInserts, TypeInserts, ConstraintInserts int64
	NextXID                                                                                int64
	Tracked                                                                                bool
}

// truncations estimates how many relations got a new file. Each of those updates pg_class.
// So does giving a new table a TOAST table or CHECK constraints, and dropping each of those constraints: these are subtracted.
// ANALYZE writes in place and is not counted. The number of TOAST tables follows from the new types: an
// ordinary table adds two, and a TOAST table none, or one on PostgreSQL 13.
func (c churnCounters) truncations(versionNum int) int64 {
	heaps := c.ClassInserts - c.IndexInserts
	toasts := heaps - c.TypeInserts/2
	if versionNum < 140000 {
		toasts = 2*heaps - c.TypeInserts
	}
	keys := c.IndexInserts - toasts
	if versionNum >= 180000 {
		keys *= 2 // a key's NOT NULL is a constraint too
	}
	checks := max(0, c.ConstraintInserts-keys)
	droppedChecks := checks * min(c.ClassDeletes, c.ClassInserts) / max(1, c.ClassInserts)
	return c.ClassUpdates - toasts - min(checks, heaps-toasts) - droppedChecks
}

func (c churnCounters) since(first churnCounters) churnCounters {
	return churnCounters{
		ClassInserts: c.ClassInserts - first.ClassInserts, ClassUpdates: c.ClassUpdates - first.ClassUpdates,
		ClassDeletes: c.ClassDeletes - first.ClassDeletes, IndexInserts: c.IndexInserts - first.IndexInserts,
		TypeInserts: c.TypeInserts - first.TypeInserts, ConstraintInserts: c.ConstraintInserts - first.ConstraintInserts,
	}
}

// A churnEstimator works churn out from the catalog's counters, where the files cannot be watched.
// The counters include permanent tables, so it takes only the share that is seen to be temporary.
type churnEstimator struct {
	first, last                 churnCounters
	created, truncated, dropped window.Series
	began                       time.Time

	log               pgstat.ChurnLog
	logged            churnCounters
	loggedAt          time.Time
	caught            []pgstat.ChurnStatement
	caughtAt, catchAt time.Time // when that was, and when pg_locks may be sampled again

	ofNew, ofReplaced tempShare
	sawNew            bool      // in the last scan of pg_class
	lookAt            time.Time // when it may be scanned again

	oldestBlock, blockEnded time.Time
	blockLasted             time.Duration
}

func (e *churnEstimator) read(ctx context.Context, v Visit) (estimate, error) {
	rates, err := e.estimate(ctx, v)
	if time.Since(e.caughtAt) > time.Minute {
		e.caught = nil
	}
	return estimate{rates, e.log, e.caught}, err
}

func (e *churnEstimator) estimate(ctx context.Context, v Visit) (pgstat.Churn, error) {
	noEvents := collect.FileChurn.Fresh(v.Run).Missing
	if noEvents == nil {
		*e = churnEstimator{}
		return pgstat.Churn{}, schedule.ErrNoNews
	}
	counters, err := connect.Row[churnCounters](ctx, v, churnSQL)
	if err == nil && !counters.Tracked {
		err = errors.New("needs track_counts = on")
	}
	if err != nil || !e.first.Tracked || counters.ClassInserts < e.last.ClassInserts || counters.ClassUpdates < e.last.ClassUpdates {
		// The counters were reset, or may have been. What was seen before still holds.
		*e = churnEstimator{
			first: counters, logged: counters, began: time.Now(), loggedAt: time.Now(), log: e.log, caught: e.caught, caughtAt: e.caughtAt,
		}
	}
	if err != nil {
		return pgstat.Churn{}, err
	}
	now, counted, list := time.Now(), counters.since(e.first), collect.Sessions.Fresh(v.Run).Value
	e.last = counters
	e.created.Add(now, float64(counted.ClassInserts), churn.Span)
	e.truncated.Add(now, float64(counted.truncations(v.conn.VersionNum)), churn.Span)
	e.dropped.Add(now, float64(counted.ClassDeletes), churn.Span)
	believed := e.noteBlocks(list, v.OID)
	if !e.created.Rate(churn.LeastSpan).Known {
		return pgstat.Churn{}, schedule.ErrNoNews
	}
	rate := func(s *window.Series) float64 { return believed * max(0, s.Rate(0).PerSecond) }
	all := pgstat.Churn{Created: rate(&e.created), Truncated: rate(&e.truncated), Dropped: rate(&e.dropped)}
	if all != (pgstat.Churn{}) {
		if err := errors.Join(e.findTempShares(ctx, v, list), e.catch(ctx, v, all)); err != nil {
			return pgstat.Churn{}, err
		}
	}
	// Updates that replace no file, such as those of GRANT, count as the relations that they leave changed.
	ofNew, ofReplaced := e.ofNew, e.ofReplaced
	if !ofReplaced.known() {
		ofReplaced = ofNew
	}
	const negligible = 5 // relations a second
	if !ofNew.known() && max(all.Created, all.Dropped) >= negligible || !ofReplaced.known() && all.Truncated >= negligible {
		return pgstat.Churn{}, fmt.Errorf("tables come and go, but only their files show whether they are temporary, and %w", noEvents)
	}
	temp := func(c pgstat.Churn) pgstat.Churn {
		return pgstat.Churn{Created: c.Created * ofNew.part, Truncated: c.Truncated * ofReplaced.part, Dropped: c.Dropped * ofNew.part}
	}
	if length := now.Sub(e.loggedAt); length >= churn.LeastSpan {
		n := counters.since(e.logged)
		counts := pgstat.Churn{
			Created: float64(n.ClassInserts), Truncated: float64(max(0, n.truncations(v.conn.VersionNum))), Dropped: float64(n.ClassDeletes),
		}
		e.log = e.log.With(pgstat.ChurnSpan{From: e.loggedAt, To: now, Churn: temp(counts.Times(believed / length.Seconds()))})
		e.logged, e.loggedAt = counters, now
	}
	return temp(all), nil
}

// catch looks for who causes the churn. Each sample of pg_locks stops all locking for a moment, so it rests once it has found out.
func (e *churnEstimator) catch(ctx context.Context, v Visit, all pgstat.Churn) error {
	const worthCatching, enough, rest = 20, 3, 30 * time.Second
	if all.PerSecond() < worthCatching || time.Now().Before(e.catchAt) {
		return nil
	}
	caught, tempOfNew, err := catchByLocks(ctx, v)
	if !e.sawNew || tempOfNew != nil && *tempOfNew > e.ofNew.part {
		e.ofNew.note(tempOfNew)
	}
	if len(caught) > 0 {
		const most = 24
		all := slices.Concat(caught, e.caught)
		e.caught, e.caughtAt = all[:min(len(all), most)], time.Now()
	}
	if len(e.caught) >= enough || len(caught) == 0 && tempOfNew != nil || v.set.Age() > time.Minute {
		e.catchAt = time.Now().Add(rest)
	}
	return err
}

// noteBlocks follows the DO blocks and procedures. The server reports their commits only when they end,
// all at once. It returns the share of the series' rates that may be believed.
func (e *churnEstimator) noteBlocks(list sessions.List, database uint32) float64 {
	var oldest time.Time
	for _, b := range list.Sessions {
		inBlock := b.DatabaseOID == database && b.State == "active" && (b.Kind == "DO" || b.Kind == "CALL")
		if inBlock && (oldest.IsZero() || b.StateSince.Before(oldest)) {
			oldest = b.StateSince
		}
	}
	lasted := list.All.At.Sub(e.oldestBlock)
	if !e.oldestBlock.IsZero() && !oldest.Equal(e.oldestBlock) && lasted > 2*time.Second {
		e.blockLasted, e.blockEnded = lasted, time.Now()
	}
	const reportDelay = 2 * time.Second
	e.oldestBlock = oldest
	if time.Since(e.blockEnded) > churn.Span+reportDelay {
		return 1
	}
	return min(1, min(time.Since(e.began), churn.Span).Seconds()/e.blockLasted.Seconds())
}

// A relation that has been truncated no longer has the file that is named after its oid.
const changedRelationsSQL = `
	select avg(temp) filter (where relfilenode = oid)::float8, avg(temp) filter (where relfilenode <> oid)::float8
	from (select oid, relfilenode, (relpersistence = 't')::int4 as temp from pg_class where age(xmin) between 0 and $1::int8) changed`

// A tempShare is the part of some churn that was seen to be of temp relations.
type tempShare struct {
	part float64
	at   time.Time // zero while there is no evidence
}

func (s *tempShare) note(part *float64) {
	if part != nil {
		*s = tempShare{*part, time.Now()}
	}
}

func (s tempShare) known() bool { return time.Since(s.at) < time.Minute }

// findTempShares looks at the relations that have lately changed. Those that are dropped
// at once are seldom there to be seen, so a session that creates a temp table is evidence too.
func (e *churnEstimator) findTempShares(ctx context.Context, v Visit, list sessions.List) error {
	const lookEvery = 5 * time.Second
	if now := time.Now(); now.After(e.lookAt) || v.Effort >= pgstat.Complete {
		type shares struct{ New, Replaced *float64 }
		seen, err := connect.Row[shares](ctx, v, changedRelationsSQL, e.last.NextXID-e.first.NextXID)
		if err != nil {
			return err
		}
		e.ofNew.note(seen.New)
		e.ofReplaced.note(seen.Replaced)
		// On a bloated pg_class the scan is costly, so it may take only a thousandth of the time.
		e.lookAt, e.sawNew = now.Add(1000*time.Since(now)), seen.New != nil
		if seen != (shares{}) {
			e.first.NextXID, e.lookAt = e.last.NextXID, e.lookAt.Add(lookEvery)
		}
	}
	if !e.sawNew && createsTempTables(list, v.Name) {
		e.ofNew.note(new(1.0))
	}
	return nil
}

// createsTempTables does not count a session that has made one table, and rests.
func createsTempTables(list sessions.List, database string) bool {
	return slices.ContainsFunc(list.Sessions, func(b *sessions.Backend) bool {
		return b.Database == database && b.WorkedSince(list.All.At.Add(-time.Second)) && churn.CreatesTemp.MatchString(b.Statement)
	})
}
