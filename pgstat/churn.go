package pgstat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// churnSources measure the whole cluster's churn from the host, with no connection, and catch its statements.
type churnSources struct {
	rewritten source[*files.Rewritten]
	fileChurn source[files.Churn]
	sightings source[[]clue.Sighting]
}

func (s *sources) planChurn(to *schedule.Schedule, conns *monitorConns, config Config) {
	// While it looks for rewritten files, every write on their file systems costs a little more.
	looks, counts := cadence{Share: 0.04 * percent, Rest: 4 * time.Second, FirstIsFree: true}, cadence{Share: 0.15 * percent, FirstIsFree: true}
	if config.Thorough {
		looks, counts = cadence{Share: 5 * percent}, cadence{Share: 5 * percent}
	}
	var finder files.RewriteFinder
	s.rewritten.Add(to, looks, func(ctx context.Context, meter *pace.Meter) (*files.Rewritten, error) {
		layout, err := s.layout.Require(ctx)
		if err = cmp.Or(err, layout.Unreachable); err != nil {
			return nil, err
		}
		return finder.Find(ctx, meter, layout)
	})
	counter := &files.ChurnCounter{Thorough: config.Thorough}
	s.fileChurn.Add(to, counts, func(ctx context.Context, meter *pace.Meter) (files.Churn, error) {
		layout, err := s.layout.Require(ctx)
		if err = cmp.Or(err, layout.Unreachable); err != nil {
			counter.Close()
			return files.Churn{}, err
		}
		return counter.Count(ctx, meter, layout, s.rewritten.Latest().Value)
	})
	s.fileChurn.AtEnd(counter.Close)

	catcher := &sightingReader{conns: conns, server: &s.server, layout: &s.layout, sessions: &s.sessions, churn: &s.fileChurn, dearest: 4 * time.Millisecond}
	catches := cadence{Share: 0.02 * percent, Ticks: 2}
	if config.Thorough {
		catcher.dearest, catches = 50*time.Millisecond, cadence{Share: 10 * percent}
	}
	s.sightings.Add(to, catches, catcher.read)
}

// A churnReader gives one database's churn: from the files if it can, else from the catalog's counters.
type churnReader struct {
	conns    *monitorConns
	files    *source[files.Churn]
	server   *source[serverFacts]
	sessions *source[sessionList]
	counters churnEstimator
}

func (r *churnReader) read(ctx context.Context, meter *pace.Meter) (Churn, error) {
	churn := r.files.Fresh()
	if churn.Problem != "" {
		estimate, err := r.counters.read(ctx, meter, r.conns, r.sessions.Fresh().Value)
		if errors.Is(err, errWhoseChurn) {
			err = fmt.Errorf("%w, and %s", err, churn.Problem)
		}
		return estimate, err
	}
	r.counters = churnEstimator{}
	facts, err := r.server.Require(ctx)
	if err != nil {
		return Churn{}, err
	}
	for oid, database := range facts.databases {
		if database.Name == r.conns.database && churn.Known() {
			return Churn(churn.Value.Database(oid)), nil
		}
	}
	if churn.Known() {
		return Churn{}, errors.New("database " + r.conns.database + " does not exist")
	}
	return Churn{}, schedule.ErrNoNews
}

// chargeChurn gives each session the churn of its slot.
func chargeChurn(sessions []Session, list sessionList, churn schedule.Result[files.Churn]) {
	if !churn.Known() {
		return
	}
	type charge struct {
		rates files.Rates
		known bool
	}
	charges := map[int32]charge{}
	for _, index := range list.indexes {
		b := list.all.Backends[index]
		if _, churns := churn.Value.ByDatabase[b.Database]; !churns {
			continue
		}
		if slot, certain := b.Slot(); certain && !b.Started.IsZero() {
			rates, known := churn.Value.Session(files.Slot{Database: b.Database, Number: slot}, b.Started)
			charges[b.PID] = charge{rates, known}
			continue
		}
		for slot := range churn.Value.BySlot {
			if b.MayHold(slot.Database, slot.Number) {
				charges[b.PID] = charge{}
				break
			}
		}
	}
	for i := range sessions {
		c, charged := charges[sessions[i].PID]
		sessions[i].Churn, sessions[i].ChurnKnown = Churn(c.rates), c.known || !charged
	}
}
