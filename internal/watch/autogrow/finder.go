package autogrow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/lease"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// refreshEvery is how often the setup records and the memory are read.
const refreshEvery = time.Second

// A finder keeps a grower's list of disks up to date. It holds their locks, and starts and ends their goroutines.
type finder struct {
	*Grower
	held     map[string]*heldDisk    // by mount path
	servers  map[string]*knownServer // by data directory
	rescuers sync.WaitGroup
}

type heldDisk struct {
	*disk
	lock *protection.Lock // nil if the state directory is full or read-only, which must not stop the protection
	stop context.CancelFunc
}

type knownServer struct {
	process        postmaster.Process // zero while it is down
	pidFileWritten time.Time
	totalMemory    int64 // as it last was, or the host's if the server has not run yet
}

func newFinder(g *Grower) *finder {
	return &finder{Grower: g, held: map[string]*heldDisk{}, servers: map[string]*knownServer{}}
}

func (f *finder) run(ctx context.Context) {
	defer f.close()
	for tick := time.Tick(refreshEvery); ; {
		if time.Since(*f.measuredAt.Load()) < refreshEvery { // otherwise the locks must run out
			f.refresh(ctx)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		case <-f.wakeFinder:
		}
	}
}

func (f *finder) close() {
	f.keepOnly(nil)
	f.rescuers.Wait()
}

func (f *finder) refresh(ctx context.Context) {
	setups, err := f.StateDir.Setups()
	if err != nil {
		f.LogChange("RAM disks", fmt.Sprint("Cannot read which RAM disks to protect, so those known so far stay protected: ", err))
		f.keepOnly(slices.DeleteFunc(slices.Clone(*f.disks.Load()), func(d *disk) bool { return !f.hold(ctx, d.path, *d.wanted.Load()) }))
		return
	}
	f.recorded.Store(new(recordedDisks(setups)))
	var disks []*disk
	none := fmt.Sprintf("No RAM disk is set up in %s: protection begins once pgtempest setup has made one or taken one over", f.StateDir)
	for _, setup := range setups {
		if !f.Serves(setup) {
			continue
		}
		none = ""
		server := f.findServer(setup.DataDir)
		r := record{tablespace: setup.Name, dataDir: setup.DataDir, server: server.process, setupRunning: setup.Unfinished != nil}
		r.serverIsOpen = r.server.PID != 0 && r.server.Phase() == postmaster.Open
		for _, database := range setup.Databases {
			r.database, r.set = database.Name, safedir.Limits{Size: database.Size, Inodes: database.Inodes}
			r.ceiling, r.sharesCeiling = f.growTo.of(database, server.totalMemory)
			if f.hold(ctx, database.MountPath, r) {
				disks = append(disks, f.held[database.MountPath].disk)
			}
		}
	}
	f.LogChange("RAM disks", none)
	f.keepOnly(disks)
}

func recordedDisks(setups []state.Setup) (disks []recordedDisk) {
	for _, setup := range setups {
		for _, d := range setup.Databases {
			disks = append(disks, recordedDisk{d.MountPath, setup.DataDir, safedir.Limits{Size: d.Size, Inodes: d.Inodes}})
		}
	}
	return disks
}

// hold takes or renews the lock of a disk. It returns false if the disk must be left alone.
func (f *finder) hold(ctx context.Context, path string, r record) bool {
	name := fmt.Sprintf("the RAM disk of %s (%s)", r.database, path)
	if r.set.Size <= 0 || r.set.Inodes <= 0 {
		f.LogChange(path, "Leaving "+name+" alone: it has no set size, so run pgtempest setup")
		return false
	}
	h := f.held[path]
	if h == nil {
		h = &heldDisk{disk: newDisk(path)}
		f.held[path] = h
	}
	if h.lock == nil {
		h.lock, _ = protection.OpenLock(f.StateDir, path)
	}
	if h.lock != nil && errors.Is(h.lock.Take(), lease.ErrTaken) {
		f.LogChange(path, "Leaving "+name+" to another pgtempest watch, for as long as that works")
		return false
	}
	h.wanted.Store(&r)
	if h.stop == nil {
		ctx, h.stop = context.WithCancel(ctx)
		f.rescuers.Go(func() { f.cancelRunaways(ctx, h.disk) })
		f.rescuers.Go(func() { f.keepDetour(ctx, h.disk) })
	}
	if h.lock != nil {
		h.publish(r)
	}
	f.LogChange(path, "Protecting "+name+": "+r.outlook())
	return true
}

// publish goes on from what an earlier watch published, so that a finding outlasts a restart.
func (h *heldDisk) publish(r record) {
	before := h.lock.Read()
	rescues := h.changeRescues(func(now *protection.Rescues) {
		if before.Path != "" && before.Set != r.set {
			*now = protection.Rescues{}
		} else if *now == (protection.Rescues{}) {
			*now = before.Rescues
		}
	})
	ceiling := protection.CeilingLimits(r.set, r.ceiling-h.taken.Load())
	h.lock.Publish(protection.Protection{Path: h.path, Set: r.set, Ceiling: ceiling, Rescues: rescues})
}

func (r record) outlook() string {
	set, ceiling := units.Bytes(r.set.Size), units.Bytes(r.ceiling)
	switch {
	case r.ceiling <= r.set.Size:
		return "it stays at its set size of " + set + ", unless watch gets a larger --grow-to"
	case r.sharesCeiling:
		return "it may grow from " + set + ", until all RAM disks together take " + ceiling
	}
	return "it may grow from " + set + " to " + ceiling
}

func (f *finder) keepOnly(disks []*disk) {
	f.disks.Store(&disks)
	for path, h := range f.held {
		if slices.Contains(disks, h.disk) {
			continue
		}
		delete(f.held, path)
		if h.stop != nil {
			h.stop()
		}
		if h.lock != nil {
			h.lock.Close()
		}
	}
}

// findServer searches all processes only when the server's pid file has changed.
func (f *finder) findServer(dataDir string) *knownServer {
	server := f.servers[dataDir]
	if server == nil {
		server = &knownServer{}
		f.servers[dataDir] = server
	}
	if server.process.PID == 0 || !server.process.Running() {
		server.process = postmaster.Process{}
		info, err := os.Lstat(filepath.Join(dataDir, "postmaster.pid"))
		if err == nil && !info.ModTime().Equal(server.pidFileWritten) {
			server.pidFileWritten = info.ModTime()
			for _, process := range postmaster.All() {
				if process.DataDir == dataDir {
					server.process = process
				}
			}
		}
	}
	if server.process.PID != 0 || server.totalMemory == 0 {
		if memory, err := f.readMemory(server.process); err == nil {
			server.totalMemory = memory.Total
		}
	}
	return server
}
