package collect

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/serverlog"
	"github.com/pgtempest/pgtempest/pgstat/internal/spills"
)

var _ = register(schedule.Slow, (*failureReader).read).
	publish(func(to *Assembly, r pgstat.Reading[[]pgstat.TempFailure]) { to.TempFailures = r })

// tempFileLimitsSQL lists the limits that are set for anybody, in bytes. A bare number is in kB.
const tempFileLimitsSQL = `
	select pg_size_bytes(case when value ~ 'B$' then value else value || 'kB' end)
	from (select reset_val as value from pg_settings where name = 'temp_file_limit'
	      union
	      select substr(setting, length('temp_file_limit=') + 1) from pg_db_role_setting, unnest(setconfig) setting
	      where starts_with(setting, 'temp_file_limit=')) limits
	where value ~ '^[1-9]\d{0,9} *([kMGT]B)?$'`

// A failureReader reads the server's log. That may be out of reach, or on the disk that is full, so it also looks at the counters.
type failureReader struct {
	log      serverlog.Follower
	failures []pgstat.TempFailure
	judged   time.Time // the latest abort that was looked at
	limits   []int64
	limitsAt time.Time
}

func (f *failureReader) read(ctx context.Context, r Run) ([]pgstat.TempFailure, error) {
	var logged []serverlog.Failure
	layout, errLog := reachableLayout(ctx, r)
	if errLog == nil {
		r.OnThread(func() { logged, errLog = f.log.Next(layout.Process) })
	}
	facts, list := Server.Latest(r.Set).Value, Sessions.Fresh(r).Value
	for _, failure := range logged {
		failure.Database = cmp.Or(facts.byOID[failure.DatabaseOID].Name, failure.Database)
		b := list.Find(failure.PID)
		if b != nil && b.Started.Before(failure.At.Add(time.Second)) {
			failure.Database, failure.Client = b.Database, b.Who()
		} else {
			failure.PID = 0
		}
		f.failures = append(f.failures, failure.TempFailure)
	}
	seen := Spilling.Fresh(r)
	if !seen.Known() {
		r.Again()
		if errLog != nil {
			return nil, cmp.Or(seen.Missing.Err(), schedule.ErrNoNews)
		}
	}
	if err := f.infer(ctx, r, seen.OrZero().aborts); err != nil {
		return nil, err
	}
	const mostKept = 1000
	f.failures = slices.DeleteFunc(f.failures, func(one pgstat.TempFailure) bool { return time.Since(one.At) > pgstat.FailuresLast })
	slices.SortStableFunc(f.failures, func(a, b pgstat.TempFailure) int { return b.At.Compare(a.At) })
	f.failures = f.failures[:min(len(f.failures), mostKept)]
	return slices.Clone(f.failures), nil
}

// infer adds the aborts whose spills ended just at a limit, unless the log has told of such failures.
func (f *failureReader) infer(ctx context.Context, r Run, aborts []spills.Abort) (err error) {
	aborts = slices.DeleteFunc(slices.Clone(aborts), func(a spills.Abort) bool { return !a.At.After(f.judged) })
	if len(aborts) == 0 {
		return nil
	}
	if time.Since(f.limitsAt) > 20*time.Second {
		limits, err := connect.Rows[struct{ Bytes int64 }](ctx, r, tempFileLimitsSQL)
		if err != nil {
			return err
		}
		f.limits, f.limitsAt = nil, time.Now()
		for _, limit := range limits {
			f.limits = append(f.limits, limit.Bytes)
		}
	}
	var rooms []int64
	for _, disk := range disks.Fresh(r).OrZero() {
		rooms = append(rooms, disk.Bytes.Size-disk.Bytes.Used+disk.Spills.Bytes)
	}
	for _, abort := range aborts {
		f.judged = abort.At
		failure := pgstat.TempFailure{At: abort.At, Database: abort.Database, Inferred: true}
		switch {
		case endedAt(abort, f.limits, 0.02):
			failure.Limit = pgstat.TempFileLimit
		case !endedAt(abort, rooms, 0.1):
			continue
		}
		isLogged := func(other pgstat.TempFailure) bool {
			return !other.Inferred && other.Limit == failure.Limit && other.At.Sub(abort.At).Abs() < 15*time.Second
		}
		if !slices.ContainsFunc(f.failures, isLogged) {
			f.failures = append(f.failures, failure)
		}
	}
	return nil
}

// endedAt reports whether each file, or the files of each transaction that was rolled back, came to one of some sizes.
func endedAt(abort spills.Abort, sizes []int64, tolerance float64) bool {
	return slices.ContainsFunc(sizes, func(size int64) bool {
		near := func(parts int64) bool { return math.Abs(float64(abort.Bytes/parts-size)) <= tolerance*float64(size) }
		return near(abort.Files) || near(abort.Rollbacks)
	})
}
