package autogrow

import (
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A disk is one RAM disk, from the moment that this watch takes its lock until it gives that up.
type disk struct {
	path    string
	wanted  atomic.Pointer[record] // from the finder
	latest  atomic.Pointer[reading]
	growths atomic.Int64
	taken   atomic.Int64 // the bytes of a shared ceiling that other disks have

	// These wake the goroutines of the same names, which then load the latest reading.
	wakeCanceller, wakeDetour chan struct{}

	mu      sync.Mutex
	rescues protection.Rescues

	// Only the measuring goroutine uses the rest.
	record
	policy
	limitedSince time.Time      // when it began to need room that it cannot get
	shortAt      time.Time      // when it last did
	lastRemount  safedir.Limits // the limits that this grower last gave it
	memoryReadAt time.Time
	retryAt      time.Time // no resizing is tried before this
	lastFailure  string    // is not reported twice in a row
}

// A record is what the state directory and the command line say of a disk.
type record struct {
	database, tablespace, dataDir string

	set           safedir.Limits
	ceiling       int64
	sharesCeiling bool               // with all other disks
	server        postmaster.Process // zero while it is down
	serverIsOpen  bool               // so that it can have temp tables
	setupRunning  bool               // or undo, so that the set size may still change
}

// A reading is a disk at one moment.
type reading struct {
	record
	bytes, inodes gauge
	limitedSince  time.Time // zero while it has room, or can grow
	needsDetour   bool
}

func (r *reading) isMounted() bool { return r.bytes.limit > 0 }

func (r *reading) isLimited() bool { return !r.limitedSince.IsZero() }

func newDisk(path string) *disk {
	d := &disk{path: path, wakeCanceller: make(chan struct{}, 1), wakeDetour: make(chan struct{}, 1)}
	d.latest.Store(&reading{})
	return d
}

// measure returns false if no tmpfs with limits is mounted.
func (d *disk) measure(now time.Time) bool {
	d.record = *d.wanted.Load()
	tmpfs, err := safedir.StatTmpfs(d.path)
	if err != nil || tmpfs.Size == 0 || tmpfs.Inodes == 0 {
		d.policy, d.limitedSince = policy{}, time.Time{}
		d.latest.Store(&reading{})
		return false
	}
	d.observe(tmpfs, d.set, now)
	if !d.needsRoom() {
		d.limitedSince = time.Time{}
	}
	return true
}

// announce hands the measurement to the other goroutines, and wakes those that it concerns.
func (d *disk) announce(detourDelay time.Duration) {
	before, now := d.latest.Load(), &reading{record: d.record, bytes: d.bytes, inodes: d.inodes, limitedSince: d.limitedSince}
	if now.isLimited() {
		d.shortAt = d.observedAt
	}
	nearlyFull := now.isLimited() && (d.bytes.isNearlyFull() || d.inodes.isNearlyFull())
	hasGrown := d.bytes.limit > before.bytes.limit || d.inodes.limit > before.inodes.limit
	now.needsDetour = nearlyFull || before.needsDetour && !hasGrown && d.observedAt.Sub(d.shortAt) < detourDelay
	d.latest.Store(now)
	if now.isLimited() {
		wake(d.wakeCanceller)
	}
	if now.needsDetour != before.needsDetour || now.record != before.record {
		wake(d.wakeDetour)
	}
}

func wake(goroutine chan<- struct{}) {
	select {
	case goroutine <- struct{}{}:
	default:
	}
}

func (d *disk) changeRescues(change func(*protection.Rescues)) protection.Rescues {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.rescues)
	return d.rescues
}

// mayBeRecovering reports whether the server may be replaying its WAL, which stops for good if a disk is full.
func (r record) mayBeRecovering() bool {
	if r.server.PID != 0 && r.server.Running() {
		return r.server.Phase() != postmaster.Open
	}
	_, err := os.Lstat(filepath.Join(r.dataDir, "postmaster.pid")) // it may have started since the finder looked
	return err == nil
}

func (r record) isStarting() bool {
	return r.server.PID != 0 && r.server.Phase() == postmaster.Starting
}

func (r record) event(step string, outcome state.Outcome, title string, commands ...string) state.Event {
	return state.Event{DataDir: r.dataDir, Port: r.server.Port, Step: step, Outcome: outcome, Title: title, Commands: commands}
}
