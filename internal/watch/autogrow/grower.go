// Package autogrow grows RAM disks ahead of their load, and takes them back to
// their set size afterwards. It changes only the limits of a tmpfs that setup
// recorded, and it needs no connection to the server.
//
// The goroutine that measures and remounts does no disk I/O. Other goroutines read the
// state directory and write the journal, so a full or stalled disk cannot delay growth.
package autogrow

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// Config says what to protect.
type Config struct {
	StateDir state.Dir
	Ceiling  Ceiling
	// Port, unless zero, limits protection to the RAM disks of the server on that port.
	Port uint16
	// Log gets a sentence for each action. It may block.
	Log func(string)

	readMemory func(postmaster.Process) (memory.Reading, error) // nil, except in tests
}

// A Grower protects RAM disks in the background.
type Grower struct {
	config    Config
	port      atomic.Uint32
	protected atomic.Pointer[[]protectedDisk] // from the diskFinder
	report    *reporter
	stop      context.CancelFunc
	done      chan struct{}

	mounted map[string]*mountedDisk // by path; only run's goroutine uses it

	mu      sync.Mutex
	growths map[string]int64
}

// Start starts a grower. It follows setup and undo as they add, resize and remove RAM disks.
func Start(config Config) *Grower {
	g := newGrower(config)
	var ctx context.Context
	ctx, g.stop = context.WithCancel(context.Background())
	go newDiskFinder(g).run(ctx)
	go g.run(ctx)
	return g
}

func newGrower(config Config) *Grower {
	if config.readMemory == nil {
		config.readMemory = readMemory
	}
	g := &Grower{
		config: config, report: newReporter(config.StateDir, config.Log), done: make(chan struct{}),
		mounted: map[string]*mountedDisk{}, growths: map[string]int64{},
	}
	g.SetPort(config.Port)
	g.protected.Store(&[]protectedDisk{})
	return g
}

// SetPort sets [Config.Port], once it is known.
func (g *Grower) SetPort(port uint16) { g.port.Store(uint32(port)) }

// Growths tells how often each protected RAM disk has been grown, by its path.
func (g *Grower) Growths() map[string]int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return maps.Clone(g.growths)
}

func (g *Grower) addGrowths(path string, n int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.growths[path] += n
}

// Close ends the protection. A disk that has grown keeps its size, since its load may not be over.
func (g *Grower) Close() {
	g.stop()
	<-g.done
	g.report.close()
}

func (g *Grower) run(ctx context.Context) {
	defer close(g.done)
	timer := time.NewTimer(shortestPause)
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			timer.Reset(g.adjustAll(time.Now()))
		}
	}
}

// adjustAll measures and adjusts every disk, and returns how soon to do so again.
func (g *Grower) adjustAll(now time.Time) time.Duration {
	protected, pause := *g.protected.Load(), longestPause
	for path := range g.mounted {
		if !hasPath(protected, path) {
			g.forget(path)
		}
	}
	for _, p := range protected {
		tmpfs, err := safedir.StatTmpfs(p.path)
		if err != nil || tmpfs.Size == 0 || tmpfs.Inodes == 0 { // zero means no limit
			g.forget(p.path)
			continue
		}
		d := g.mounted[p.path]
		if d == nil {
			d = &mountedDisk{}
			g.mounted[p.path] = d
			g.addGrowths(p.path, 0)
		}
		d.protectedDisk, d.sizing = p, p.allowed
		d.observe(tmpfs, now)
		if now.After(d.retryAt) {
			g.adjustSize(d, now)
			pause = min(pause, d.pause())
		}
	}
	return pause
}

func (g *Grower) forget(path string) {
	delete(g.mounted, path)
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.growths, path)
}

func hasPath(disks []protectedDisk, path string) bool {
	return slices.ContainsFunc(disks, func(d protectedDisk) bool { return d.path == path })
}
