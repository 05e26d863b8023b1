// Package overflow grows RAM disks ahead of their load, and takes them back to
// their set size afterwards. All that it ever changes is the limits of a tmpfs
// that setup recorded, and it needs no connection to the server.
//
// One goroutine looks and remounts, and touches no disk. Others read the state
// directory and write the journal, so a disk that is full or stalled delays
// only them.
package overflow

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/postmaster"
	"github.com/pgtempest/pgtempest/internal/safedir"
	"github.com/pgtempest/pgtempest/internal/state"
)

// Config says what to protect.
type Config struct {
	StateDir state.Dir
	// Ceiling is the most that each RAM disk may grow to.
	Ceiling int64
	// Port, unless zero, leaves alone the RAM disks of servers that run on other ports.
	Port uint16
	// Log gets a sentence for each action. It may block.
	Log func(string)

	spare func(postmaster.Process) (spare, error) // nil for the real memory
}

// A Protection is how far a protected RAM disk can grow.
type Protection struct {
	Path         string
	Set, Ceiling int64
	// Reach is the ceiling, or less if memory is short.
	Reach safedir.Limits
	// Growths counts since the guard began.
	Growths int64
}

// A Guard protects RAM disks in the background.
type Guard struct {
	config Config
	port   atomic.Uint32
	wards  atomic.Pointer[[]ward]
	report *reporter
	stop   context.CancelFunc
	done   chan struct{}

	disks map[string]*disk // the looking goroutine's own

	mu          sync.Mutex
	protections map[string]Protection
}

// Start starts a guard. It follows setup and undo as they add, resize and remove RAM disks.
func Start(config Config) *Guard {
	g := newGuard(config)
	var ctx context.Context
	ctx, g.stop = context.WithCancel(context.Background())
	go newSurveyor(g).run(ctx)
	go g.run(ctx)
	return g
}

func newGuard(config Config) *Guard {
	if config.spare == nil {
		config.spare = spareFor
	}
	g := &Guard{
		config: config, report: newReporter(config.StateDir, config.Log), done: make(chan struct{}),
		disks: map[string]*disk{}, protections: map[string]Protection{},
	}
	g.Narrow(config.Port)
	g.wards.Store(&[]ward{})
	return g
}

// Narrow sets [Config.Port], once it is known.
func (g *Guard) Narrow(port uint16) { g.port.Store(uint32(port)) }

// Protections lists the RAM disks that are mounted and protected.
func (g *Guard) Protections() []Protection {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.protections))
}

// Close ends the protection. A disk that has grown stays so, since its load may not be over.
func (g *Guard) Close() {
	g.stop()
	<-g.done
	g.report.close()
}

func (g *Guard) run(ctx context.Context) {
	defer close(g.done)
	timer := time.NewTimer(shortestPause)
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			timer.Reset(g.round(time.Now()))
		}
	}
}

// round tends every disk, and returns how soon to do so again.
func (g *Guard) round(now time.Time) time.Duration {
	wards, pause := *g.wards.Load(), longestPause
	for path := range g.disks {
		if !slices.ContainsFunc(wards, func(w ward) bool { return w.path == path }) {
			g.forget(path)
		}
	}
	for _, w := range wards {
		mounted, ok := glance(w.path)
		if !ok {
			g.forget(w.path)
			continue
		}
		d := g.disks[w.path]
		if d == nil {
			d = &disk{}
			g.disks[w.path] = d
		}
		d.ward, d.set, d.ceiling = w, w.wanted, g.config.Ceiling
		d.observe(mounted, now)
		if now.After(d.resume) {
			g.tend(d, now)
			pause = min(pause, d.pause())
		}
	}
	return pause
}

// glance opens nothing, so it does not keep the mount busy. It may be fooled by
// a symlink, but remounting is not.
func glance(path string) (safedir.Tmpfs, bool) {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil || stat.Type != unix.TMPFS_MAGIC || stat.Blocks == 0 || stat.Files == 0 {
		return safedir.Tmpfs{}, false
	}
	return safedir.Tmpfs{
		Limits: safedir.Limits{Size: int64(stat.Blocks) * stat.Bsize, Inodes: int64(stat.Files)},
		Used:   safedir.Limits{Size: int64(stat.Blocks-stat.Bfree) * stat.Bsize, Inodes: int64(stat.Files - stat.Ffree)},
	}, true
}

func (g *Guard) forget(path string) {
	delete(g.disks, path)
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.protections, path)
}
