package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/metrics"
	"github.com/pgtempest/pgtempest/internal/watch/history"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
)

var errMoved = errors.New("the server must be found again")

func (s *service) note(reading metrics.Reading) {
	for _, j := range s.jobs {
		j.Note(&reading)
	}
}

func (s *service) noteNothingKnown() {
	s.note(metrics.Reading{Snapshot: pgstat.Snapshot{TakenAt: time.Now()}})
}

// waitForServer tries less and less often, since each refused login is a line in the server's log.
func (s *service) waitForServer(ctx context.Context) (server target, found bool) {
	for wait := retryEvery / 4; ; wait = min(wait*3/2, 5*retryEvery) {
		server, err := s.scope.find(ctx)
		if err == nil || ctx.Err() != nil {
			return server, ctx.Err() == nil
		}
		s.env.LogChange("server", fmt.Sprint("Waiting for the server: ", err))
		s.noteNothingKnown()
		if !sleep(ctx, wait) {
			return server, false
		}
	}
}

func (s *service) record(ctx context.Context, server target) error {
	s.server.Store(new(server.Config))
	s.Monitor.Server, s.Monitor.Only = server.Config, server.Database
	if server.allDatabases {
		s.Monitor.Only = ""
	}
	readings := monitor.Watch(ctx, s.Monitor)
	defer readings.Close()
	return s.recordEach(ctx, server, readings.Snapshots(), readings.Profile)
}

// recordEach fails if the snapshots end before ctx does, so that a service manager starts the service again.
func (s *service) recordEach(ctx context.Context, server target, snapshots <-chan pgstat.Snapshot, profile func()) error {
	place := history.PlaceOf(ctx, string(s.env.StateDir), server.Config, s.Monitor.Only)
	loss := history.Loss(place.Dir(), s.Retention)
	if loss != "" && s.ConfirmLoss != nil {
		if err := s.ConfirmLoss(loss); err != nil {
			return err
		}
	}
	recorder := place.Record(history.Options{Retention: s.Retention, Interval: s.Monitor.Interval, KeepShapes: s.KeepShapes})
	defer recorder.Close()

	changes := changeLog{Reporter: s.env.Reporter}
	var steady diagnose.Steady
	var snapshot pgstat.Snapshot
	for snapshot = range snapshots {
		if snapshot.Server.At.IsZero() && snapshot.Server.Missing == nil {
			continue // the first answer is still to come
		}
		if server.moved() {
			return errMoved
		}
		findings := steady.Findings(snapshot)
		if slices.ContainsFunc(findings, func(f diagnose.Finding) bool { return f.Severity >= diagnose.Warning && f.Estimated }) {
			profile()
		}
		recorder.Add(history.Sample{Snapshot: snapshot, Findings: findings})
		recording, whyNot := recorder.Status()
		s.note(metrics.Reading{Snapshot: snapshot, Findings: findings, Recording: recording})

		changes.logServer(snapshot)
		changes.logRecording(place, recording, whyNot)
		changes.logLocks(snapshot)
		changes.logFindings(findings)
	}
	if ctx.Err() == nil {
		return errors.New("the server is no longer read: " + cmp.Or(snapshot.Server.Missing.Error(), "the cause is not known"))
	}
	return nil
}
