// Package watch is the unattended service. It has two kinds of work, and none waits for another:
//
//   - Work on the host, growing RAM disks and following the server, starts at once and needs no connection.
//   - Recording waits for the server, and turns each snapshot into findings, history, metrics and log lines.
//     It also tells the vacuumer which catalogs are filling.
package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/metrics"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/watch/autogrow"
	"github.com/pgtempest/pgtempest/internal/watch/follow"
	"github.com/pgtempest/pgtempest/internal/watch/history"
	"github.com/pgtempest/pgtempest/internal/watch/vacuum"
	"github.com/pgtempest/pgtempest/pgstat"
)

// Config says what the service does.
type Config struct {
	Connection connect.Flags
	// Port is the one that the operator named, or zero. Work on the host uses it before any connection is made.
	Port uint16
	// Monitor gets its ConnString once the server is found.
	Monitor pgstat.Config

	GrowTo         autogrow.Ceiling // empty for no growth
	FollowServer   bool             // unmount the RAM disks while the server is down
	VacuumCatalogs bool             // vacuum the catalogs that churn is filling
	KeepShapes     bool             // record the statements of findings, which have no literals
	Listen         string           // the address for metrics, or empty for none
	Retention      time.Duration    // of history; zero keeps the stored one
	// ConfirmLoss, if set, is asked before a shorter Retention deletes history. Its error ends the service.
	ConfirmLoss func() error

	// Log gets one line at a time, from several goroutines. Lines may hold text from the server.
	Log func(string)
}

type service struct {
	Config
	stateDir state.Dir
	grower   *autogrow.Grower     // nil without GrowTo
	vacuumer *vacuum.Vacuumer     // nil without VacuumCatalogs, and until the server is found
	proof    *history.ProofKeeper // nil until the server is found
	latest   atomic.Pointer[metrics.Reading]
	changes  changeLog
}

const retryEvery = 2 * time.Second

// Run runs the service until ctx ends.
func Run(ctx context.Context, config Config) error {
	s := &service{Config: config, stateDir: state.Dir(config.Monitor.StateDir), changes: changeLog{log: config.Log}}
	s.publishNothingKnown()
	if s.FollowServer {
		follower, err := follow.Start(ctx, follow.Config{StateDir: s.stateDir, Fstab: s.Monitor.Fstab, Port: s.Port, Log: s.Log})
		if err != nil {
			return err
		}
		defer follower.Close()
	}
	// At boot, the server's unit waits for this. Outside systemd it does nothing.
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		s.Log("Cannot tell systemd that the service is ready: " + err.Error())
	}
	if s.GrowTo != "" {
		s.grower = autogrow.Start(autogrow.Config{StateDir: s.stateDir, Ceiling: s.GrowTo, Port: s.Port, Log: s.Log})
		defer s.grower.Close()
	}
	if s.Listen != "" {
		listener, err := s.listen()
		if err != nil && s.grower == nil && !s.FollowServer {
			return err
		}
		go s.serveMetrics(ctx, listener, err)
	}
	choice, found := s.waitForServer(ctx)
	if !found {
		return nil
	}
	if s.grower != nil {
		s.grower.SetPort(choice.Port)
	}
	return s.record(ctx, choice)
}

func (s *service) publishNothingKnown() {
	s.latest.Store(&metrics.Reading{Snapshot: pgstat.Snapshot{TakenAt: time.Now()}})
}

// waitForServer tries less and less often, since each refused login is a line in the server's log.
func (s *service) waitForServer(ctx context.Context) (choice connect.Choice, found bool) {
	for wait := retryEvery / 4; ; wait = min(wait*3/2, 5*retryEvery) {
		choices, err := connect.Resolve(ctx, s.Connection, 5*time.Second)
		if err == nil && choices.GuessedDatabase {
			err = choices.All[0].Trouble // which database takes connections is not known yet
		}
		if ctx.Err() != nil {
			return choice, false
		}
		if err == nil {
			s.Monitor.AllDatabases = choices.GuessedDatabase
			return s.chooseServer(choices), true
		}
		s.changes.logIfChanged("server", fmt.Sprint("Waiting for the server: ", err))
		s.publishNothingKnown()
		if !sleep(ctx, wait) {
			return choice, false
		}
	}
}

// chooseServer prefers the server of a database that has a RAM disk to the busiest, since just after a boot none is busy.
func (s *service) chooseServer(choices connect.Choices) connect.Choice {
	setups, _ := s.stateDir.Setups() // without them, the busiest will do
	for _, choice := range choices.All {
		if !choices.GuessedDatabase || slices.ContainsFunc(setups, func(setup state.Setup) bool {
			return slices.ContainsFunc(setup.Databases, func(d state.Database) bool { return d.Name == choice.Database })
		}) {
			return choice
		}
	}
	return choices.All[0]
}

func (s *service) record(ctx context.Context, choice connect.Choice) error {
	s.Monitor.ConnString = choice.ConnString
	monitor, err := pgstat.Watch(ctx, s.Monitor)
	if err != nil {
		return err
	}
	defer monitor.Close()
	s.proof = history.KeepProof(string(s.stateDir), choice.Address)
	defer s.proof.Close()
	if s.VacuumCatalogs {
		s.vacuumer = vacuum.Start(ctx, vacuum.Config{ConnString: choice.ConnString, StateDir: s.stateDir, Log: s.Log})
		defer s.vacuumer.Close()
	}
	if s.Monitor.AllDatabases {
		choice.Database = ""
	}
	dir := history.Dir(string(s.stateDir), choice.Address)
	if loss := history.Loss(dir, s.Retention); loss != "" {
		if s.Log(loss); s.ConfirmLoss != nil {
			if err := s.ConfirmLoss(); err != nil {
				return err
			}
		}
	}
	return s.recordEach(ctx, monitor.Snapshots(), dir)
}

// recordEach fails if the snapshots end before ctx does, so that a service manager starts the service again.
func (s *service) recordEach(ctx context.Context, snapshots <-chan pgstat.Snapshot, historyDir string) error {
	recorder := history.Record(historyDir, s.Retention)
	defer recorder.Close()
	recorder.KeepShapes = s.KeepShapes
	var steady diagnose.Steady
	var snapshot pgstat.Snapshot
	for snapshot = range snapshots {
		if snapshot.Server.At.IsZero() && snapshot.Server.Problem == "" {
			continue // the first answer is still to come
		}
		findings := steady.Findings(snapshot)
		recorder.Add(history.Sample{Snapshot: snapshot, Findings: findings})
		if s.proof != nil {
			s.proof.Add(&snapshot)
		}
		recordErr := recorder.Err()
		reading := metrics.Reading{Snapshot: snapshot, Findings: findings, Recording: recordErr == nil}
		if s.grower != nil {
			reading.Growths = s.grower.Growths()
		}
		if s.vacuumer != nil {
			s.vacuumer.Note(snapshot, findings)
			reading.Vacuums = new(s.vacuumer.Passes())
		}
		s.latest.Store(&reading)

		s.changes.logServer(snapshot)
		s.changes.logRecording(historyDir, recordErr)
		s.changes.logLocks(snapshot)
		s.changes.logFindings(findings)
	}
	if ctx.Err() == nil {
		return errors.New("the server is no longer read: " + cmp.Or(snapshot.Server.Problem, "the cause is not known"))
	}
	return nil
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
