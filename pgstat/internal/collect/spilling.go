package collect

import (
	"context"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/spills"
)

// Spilling is the rates. It is published with the statements of pg_stat_statements.
var Spilling = register(schedule.Tick, (*spillingReader).read)

type spillHistory struct {
	pgstat.Spilling
	aborts []spills.Abort
}

const (
	spillCountersSQL = `
		select datname::text, '', 0, pg_stat_get_db_temp_files(oid), pg_stat_get_db_temp_bytes(oid), pg_stat_get_db_xact_rollback(oid)
		from pg_database
		union all
		select database::text, slot_name::text, coalesce(active_pid, 0), `
	slotCountersSQL = `spill_count, spill_bytes, 0 from pg_replication_slots join pg_stat_replication_slots using (slot_name)`
	// Before PostgreSQL 14, only the listings tell what a slot spills.
	uncountedSlotsSQL = `0, 0, 0 from pg_replication_slots where database is not null`
)

type spillingReader struct {
	mu      sync.Mutex
	events  spills.Events
	ledger  spills.Ledger
	counted time.Time
}

func (s *spillingReader) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events.Close()
}

func (s *spillingReader) read(ctx context.Context, r Run) (_ spillHistory, err error) {
	list, err := Sessions.Require(ctx, r)
	if err != nil {
		return spillHistory{}, err
	}
	// The listing and the events are optional: without them, the counters still give each database's total.
	listed, _ := spillFiles.Require(ctx, r)
	sample := spills.Sample{Sessions: list, Files: listed.Each}
	if layout, err := reachableLayout(ctx, r); err == nil {
		s.mu.Lock()
		if ctx.Err() == nil {
			r.OnThread(func() { sample.Made, _ = s.events.Drain(layout) })
		}
		s.mu.Unlock()
	}
	every := 900 * time.Millisecond
	if s.ledger.Quiet(time.Now()) && len(sample.Made) == 0 {
		every = 10 * time.Second
	}
	if time.Since(s.counted) > every || r.Effort > pgstat.Steady {
		if sample.Counters, err = connect.Ask(ctx, r, askForSpillCounters); err != nil {
			s.ledger, s.counted = spills.Ledger{}, time.Time{}
			return spillHistory{}, err
		}
		s.counted = time.Now()
	}
	sample.At = time.Now()
	s.ledger.Add(sample)
	history := spillHistory{s.ledger.Spilling(sample.At), s.ledger.Aborts()}
	if history.Over < 900*time.Millisecond {
		r.Again()
		return spillHistory{}, schedule.ErrNoNews
	}
	return history, nil
}

func askForSpillCounters(ctx context.Context, conn *connect.Conn) ([]spills.Counter, error) {
	if conn.VersionNum < 140000 {
		return connect.Rows[spills.Counter](ctx, conn, spillCountersSQL+uncountedSlotsSQL)
	}
	return connect.Rows[spills.Counter](ctx, conn, spillCountersSQL+slotCountersSQL)
}
