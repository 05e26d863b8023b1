// Package watch is the unattended service. It starts its jobs, finds the server, and hands each
// reading to history, the log and the jobs. Those that work on the host need no connection.
package watch

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/watch/autogrow"
	"github.com/pgtempest/pgtempest/internal/watch/follow"
	"github.com/pgtempest/pgtempest/internal/watch/job"
	"github.com/pgtempest/pgtempest/internal/watch/relocate"
	"github.com/pgtempest/pgtempest/internal/watch/vacuum"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
)

// Config says what the service does.
type Config struct {
	Connection connect.Flags
	DataDir    string // names the server, whatever its port; it may be empty
	// Monitor gets its Server and its filter once the server is found.
	Monitor monitor.Config

	Protect        bool             // keep the RAM disks from filling, and permanent objects off them
	GrowTo         autogrow.Ceiling // empty for the default
	Follow         bool             // unmount the RAM disks while the server is down
	MustFollow     bool             // fail rather than go on without that
	VacuumCatalogs bool             // vacuum the catalogs that churn is filling
	KeepShapes     bool             // record the statements of findings, which have no literals
	Listen         string           // the address for metrics, or empty for none
	Retention      time.Duration    // of history; zero keeps the stored one
	// ConfirmLoss, if set, is asked before a shorter Retention deletes history. Its error ends the service.
	ConfirmLoss func(loss string) error

	// Greeting, unless it is empty, is the first line of the log.
	Greeting string
	// Log gets one line at a time, and may block. Lines may hold text from the server.
	Log func(string)
}

type service struct {
	Config
	env    job.Env
	scope  *scope
	jobs   []job.Job
	server atomic.Pointer[connect.Config]
}

const retryEvery = 2 * time.Second

// Run runs the service until ctx ends.
func Run(ctx context.Context, config Config) error {
	named, err := config.Connection.Parse()
	if err != nil {
		return err
	}
	s, stateDir := &service{Config: config}, state.Dir(config.Monitor.StateDir)
	s.scope = &scope{stateDir: stateDir, flags: s.Connection, named: named, dataDir: s.DataDir, askAgain: map[string]time.Time{}}
	s.env = job.Env{
		Reporter: job.NewReporter(stateDir, s.Log), StateDir: stateDir,
		Serves: s.scope.serves, ServesAll: s.DataDir == "" && !named.NamesServer(), Server: s.server.Load,
	}
	defer s.env.Close()
	s.env.LogChange("greeting", s.Greeting)
	if err := s.makeJobs(ctx); err != nil {
		return err
	}
	s.noteNothingKnown()
	defer s.startJobs(ctx)()
	// At boot, the server's unit waits for this. Outside systemd it does nothing.
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		s.env.Logf("Cannot tell systemd that the service is ready: %v", err)
	}
	for {
		server, found := s.waitForServer(ctx)
		if !found {
			return nil
		}
		if err := s.record(ctx, server); !errors.Is(err, errMoved) {
			return err
		}
	}
}

// makeJobs lists them in the order in which they are given a reading.
func (s *service) makeJobs(ctx context.Context) error {
	if s.Follow {
		s.scope.learn() // so that a setup which comes next finds it protected
		switch follower, err := follow.New(ctx, s.env, s.Monitor.Fstab, s.scope.awaited); {
		case err == nil:
			s.jobs = append(s.jobs, follower)
		case s.MustFollow:
			return err
		default:
			s.env.Logf("Not following the server: %v", err)
		}
	}
	if s.Protect {
		s.jobs = append(s.jobs, autogrow.New(s.env, s.GrowTo), relocate.New(s.env))
	}
	if s.VacuumCatalogs {
		s.jobs = append(s.jobs, vacuum.New(s.env))
	}
	if s.Listen != "" {
		server := &metricsServer{Reporter: s.env.Reporter, address: s.Listen}
		err := server.listen()
		if err != nil && !s.Protect {
			return err
		}
		s.jobs = append(s.jobs, server)
	}
	return nil
}

// startJobs returns the function that stops them. That does not wait for ever, since a job may be stuck on a disk.
func (s *service) startJobs(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, j := range s.jobs {
		running.Go(func() { j.Run(ctx) })
	}
	return func() {
		cancel()
		waiting, ended := context.WithCancel(context.Background())
		go func() { running.Wait(); ended() }()
		sleep(waiting, 5*time.Second)
	}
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
