// Package autogrow keeps RAM disks from filling. It has three means, in this order:
//
//   - It grows a disk ahead of its load, and takes it back to its set size afterwards (resize.go).
//   - When a disk can grow no further, it cancels the statement that is filling it (runaway.go).
//   - While such a disk is nearly full, it sends new temp tables to disk (detour.go).
//
// One goroutine measures and resizes all disks. It needs neither a connection nor the state directory,
// so a full server or a stalled disk cannot delay it. Other goroutines do everything else.
package autogrow

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/output/metrics"
	"github.com/pgtempest/pgtempest/internal/watch/job"
)

// A Grower is the job that protects the RAM disks that setup recorded.
type Grower struct {
	job.Env
	growTo Ceiling

	disks      atomic.Pointer[[]*disk]        // those that this watch has the lock of
	recorded   atomic.Pointer[[]recordedDisk] // of all servers on the host
	measuredAt atomic.Pointer[time.Time]
	wakeFinder chan struct{} // when there is something to publish
	leftovers  sync.Mutex    // one database at a time is searched for a detour that was left behind

	// Tests replace these.
	readMemory  func(postmaster.Process) (memory.Reading, error)
	detourDelay time.Duration // for which a disk must have had room before its detour ends
}

type recordedDisk struct {
	path, dataDir string
	set           safedir.Limits
}

// New returns a grower. With an empty growTo, only the disks that have a default size grow.
func New(env job.Env, growTo Ceiling) *Grower {
	g := &Grower{Env: env, growTo: growTo, readMemory: readMemory, detourDelay: 30 * time.Second, wakeFinder: make(chan struct{}, 1)}
	g.disks.Store(&[]*disk{})
	g.measuredAt.Store(new(time.Now()))
	return g
}

// Run protects until ctx ends. A disk that has grown keeps its size then, since its load may not be over.
func (g *Grower) Run(ctx context.Context) {
	var finding sync.WaitGroup
	defer finding.Wait()
	finding.Go(func() { newFinder(g).run(ctx) })
	for pause := shortestPause; ctx.Err() == nil; pause = g.measureAll(time.Now()) {
		// A timer would wake several of the runtime's threads each time, which costs more than the measuring.
		_ = unix.Nanosleep(new(unix.NsecToTimespec(pause.Nanoseconds())), nil) // a signal only brings the next one forward
	}
}

// Note adds how often each protected RAM disk has been grown.
func (g *Grower) Note(reading *metrics.Reading) {
	reading.Growths = map[string]int64{}
	for _, d := range *g.disks.Load() {
		if d.latest.Load().isMounted() {
			reading.Growths[d.path] = d.growths.Load()
		}
	}
}

// measureAll measures and resizes every disk, and returns how soon to do so again.
func (g *Grower) measureAll(now time.Time) time.Duration {
	pause := quietPause
	for _, d := range *g.disks.Load() {
		if !d.measure(now) {
			continue
		}
		if now.After(d.retryAt) {
			g.resize(d)
		}
		d.announce(g.detourDelay)
		pause = min(pause, d.pause())
	}
	g.measuredAt.Store(new(time.Now()))
	return pause
}
