// Package follow keeps a server's RAM disks mounted only while it runs, so that
// Patroni, pg_rewind and backup tools never meet a mount point. It needs no
// connection: the kernel tells it when a server ends or writes its pid file.
package follow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/lease"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/output/metrics"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/watch/job"
)

// A Follower is the job that follows every server that its watch serves.
type Follower struct {
	env     job.Env
	fstab   string
	awaited func() []string
	events  *events
	setups  []state.Setup
	entries []fstab.Entry
	servers map[string]*server            // by location
	markers map[string]*protection.Marker // by data directory
	due     time.Time                     // the next pass, if no event comes
}

// How long to wait when no event comes.
const (
	soon    = 10 * time.Millisecond  // something is about to change
	whileUp = 5 * time.Second        // all is as it should be
	often   = 250 * time.Millisecond // otherwise
)

const markEvery = time.Second

// ErrSandboxed means that systemd has given this process mounts of its own.
var ErrSandboxed = errors.New("this service has a mount namespace of its own, so the server would not see its mounts: " +
	"run pgtempest watch --enable, and keep ProtectSystem= and its kind out of the unit")

// New returns once the disks of stopped servers are unmounted, and a server that starts will be noticed.
// Awaited gives the data directories of the servers that it will follow as soon as they are set up.
func New(ctx context.Context, env job.Env, fstab string, awaited func() []string) (*Follower, error) {
	if os.Getppid() == 1 && os.Getenv("INVOCATION_ID") != "" && !postmaster.SameFile("/proc/self/ns/mnt", "/proc/1/ns/mnt") {
		return nil, ErrSandboxed
	}
	events, err := openEvents()
	if err != nil {
		return nil, fmt.Errorf("cannot follow the server: %w", err)
	}
	f := &Follower{env: env, fstab: fstab, awaited: awaited, events: events, markers: map[string]*protection.Marker{}}
	f.mark() // which also makes the state directory, so that a first record is noticed
	f.pass(ctx)
	f.mark()
	return f, nil
}

// Note does nothing: following needs no connection.
func (*Follower) Note(*metrics.Reading) {}

// Run follows until ctx ends. The disks then stay as they are.
func (f *Follower) Run(ctx context.Context) {
	defer f.close()
	for {
		woken := f.events.wait(ctx, min(time.Until(f.due), markEvery), f.servers)
		if ctx.Err() != nil {
			return
		}
		if woken || !time.Now().Before(f.due) {
			f.pass(ctx)
		}
		f.mark()
	}
}

func (f *Follower) close() {
	for _, s := range f.servers {
		if s.followed && s.now.PID == 0 {
			f.env.Logf("No longer following the server in %s, which is down: run pgtempest mount before it starts", s.setup.DataDir)
		}
		s.forgetProcess()
	}
	for _, marker := range f.markers {
		marker.Close()
	}
	f.events.close()
}

// pass brings every disk in line with its server.
func (f *Follower) pass(ctx context.Context) {
	f.readHost()
	pause := whileUp
	servers := map[string]*server{}
	for _, setup := range f.setups {
		s := f.servers[setup.Location]
		if s == nil {
			s = &server{Env: f.env, fstab: f.fstab, exit: noDescriptor, disks: map[string]*disk{}}
		}
		s.setup, servers[setup.Location] = setup, s
		f.events.watchDataDir(setup.DataDir) // before looking, so that no start is missed
		pause = min(pause, s.follow(ctx, f.entries))
	}
	for location, s := range f.servers {
		if servers[location] == nil {
			s.forgetProcess()
			s.logChange("")
		}
	}
	f.servers, f.due = servers, time.Now().Add(pause)
}

// mark shows other processes which servers are followed. It runs between passes, so that a pass that hangs lets the marks run out.
func (f *Follower) mark() {
	dataDirs := f.awaited()
	for _, s := range f.servers {
		if s.followed {
			dataDirs = append(dataDirs, s.setup.DataDir)
		}
	}
	trouble := ""
	for _, dataDir := range dataDirs {
		if err := f.renew(dataDir); err != nil {
			trouble = "Doctor and setup cannot see that this watch runs: " + err.Error()
		}
	}
	f.env.LogChange("follow: marks", trouble)
}

func (f *Follower) renew(dataDir string) error {
	if f.markers[dataDir] == nil {
		marker, err := protection.Mark(f.env.StateDir, dataDir)
		if err != nil {
			return err
		}
		f.markers[dataDir] = marker
	}
	return f.markers[dataDir].Renew(lease.Term)
}

// readHost keeps what it last knew if a file cannot be read: the protection must go on.
func (f *Follower) readHost() {
	f.events.watchStateDir(string(f.env.StateDir))
	setups, setupsErr := f.env.StateDir.Setups()
	if setupsErr == nil {
		f.setups = setups
	}
	table, fstabErr := fstab.Read(f.fstab)
	if fstabErr == nil {
		f.entries = table.Entries()
	}
	line := ""
	if err := errors.Join(setupsErr, fstabErr); err != nil {
		line = fmt.Sprintf("Following only the RAM disks that are known so far: %v", err)
	}
	f.env.LogChange("follow: host", line)
}
