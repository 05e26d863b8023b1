// Package follow keeps a server's RAM disks mounted only while it runs, so that
// Patroni, pg_rewind and backup tools never meet a mount point. It needs no
// connection: the kernel tells it when a server ends or writes its pid file.
package follow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// Config says which servers to follow.
type Config struct {
	StateDir state.Dir
	Fstab    string
	Port     uint16 // zero for every recorded server
	// Log gets one line at a time. It may be slow.
	Log func(string)
}

// A Follower follows until it is closed.
type Follower struct {
	config  Config
	events  *events
	report  *reporter
	setups  []state.Setup
	entries []fstab.Entry
	servers map[string]*server // by location
	unmark  func()             // nil until others can see that the servers are followed

	stop context.CancelFunc
	done chan struct{}
}

// How long to wait when no event comes.
const (
	soon    = 10 * time.Millisecond  // something is about to change
	whileUp = 5 * time.Second        // all is as it should be
	often   = 250 * time.Millisecond // otherwise
)

// ErrSandboxed means that systemd has given this process mounts of its own.
var ErrSandboxed = errors.New("this service has a mount namespace of its own, so the server would not see its mounts: " +
	"run pgtempest watch --follow-server --enable, which sets the unit up for that")

// Start returns once the disks of stopped servers are unmounted, and a server that starts will be noticed.
func Start(ctx context.Context, config Config) (*Follower, error) {
	if os.Getppid() == 1 && os.Getenv("INVOCATION_ID") != "" && !postmaster.SameFile("/proc/self/ns/mnt", "/proc/1/ns/mnt") {
		return nil, ErrSandboxed
	}
	events, err := openEvents()
	if err != nil {
		return nil, fmt.Errorf("cannot follow the server: %w", err)
	}
	ctx, stop := context.WithCancel(ctx)
	f := &Follower{config: config, events: events, report: startReporter(config), servers: map[string]*server{}, stop: stop, done: make(chan struct{})}
	pause := f.pass(ctx)
	go func() {
		defer close(f.done)
		for f.events.wait(ctx, pause, slices.Collect(maps.Values(f.servers))) {
			pause = f.pass(ctx)
		}
	}()
	return f, nil
}

// Close stops following. The disks stay as they are.
func (f *Follower) Close() {
	f.stop()
	<-f.done
	for _, s := range f.servers {
		if s.followed && s.now.PID == 0 {
			f.report.log(fmt.Sprintf("No longer following the server in %s, which is down: run pgtempest mount before it starts", s.setup.DataDir))
		}
		s.forgetProcess()
	}
	if f.unmark != nil {
		f.unmark()
	}
	f.events.close()
	f.report.close()
}

// pass brings every disk in line with its server, and returns how long it may wait until the next pass.
func (f *Follower) pass(ctx context.Context) time.Duration {
	f.readHost()
	pause := whileUp
	servers := map[string]*server{}
	for _, setup := range f.setups {
		s := f.servers[setup.Location]
		if s == nil {
			s = &server{Config: f.config, report: f.report, exit: noDescriptor, disks: map[string]*disk{}}
		}
		s.setup, servers[setup.Location] = setup, s
		f.events.watchDataDir(setup.DataDir) // before looking, so that no start is missed
		pause = min(pause, s.follow(ctx, f.entries))
	}
	for location, s := range f.servers {
		if servers[location] == nil {
			s.forgetProcess()
			f.report.forget(location)
		}
	}
	f.servers = servers
	return pause
}

// readHost keeps what it last knew if a file cannot be read: the protection must go on.
func (f *Follower) readHost() {
	var markErr error
	if f.unmark == nil {
		f.unmark, markErr = protection.MarkFollowed(f.config.StateDir, f.config.Port)
	}
	f.events.watchStateDir(string(f.config.StateDir))
	setups, setupsErr := f.config.StateDir.Setups()
	if setupsErr == nil {
		f.setups = setups
	}
	table, fstabErr := fstab.Read(f.config.Fstab)
	if fstabErr == nil {
		f.entries = table.Entries()
	}
	switch err := errors.Join(markErr, setupsErr, fstabErr); {
	case err != nil:
		f.report.logIfChanged("host", fmt.Sprintf("Following only the RAM disks that are known so far: %v", err))
	case len(f.setups) == 0:
		f.report.logIfChanged("host", fmt.Sprintf("No RAM disk is set up in %s: following begins once pgtempest setup has made one", f.config.StateDir))
	default:
		f.report.forget("host")
	}
}
