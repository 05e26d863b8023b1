package autogrow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// refreshEvery is how often the setup records and the memory are read.
const refreshEvery = time.Second

// A protectedDisk is a RAM disk that this grower looks after.
type protectedDisk struct {
	path, database, dataDir string
	allowed                 sizing
	server                  postmaster.Process // zero while it is down
	// setupRunning is set while setup or undo is under way, when the set size may still change.
	setupRunning bool
}

// A diskFinder keeps a grower's list of disks up to date, and holds their locks.
type diskFinder struct {
	grower  *Grower
	locks   map[string]*protection.Lock // by mount path
	servers map[string]*knownServer     // by data directory
	logged  []string
}

type knownServer struct {
	process        postmaster.Process // zero while it is down
	pidFileWritten time.Time
	totalMemory    int64
}

func newDiskFinder(g *Grower) *diskFinder {
	return &diskFinder{grower: g, locks: map[string]*protection.Lock{}, servers: map[string]*knownServer{}}
}

func (f *diskFinder) run(ctx context.Context) {
	defer f.unlockAllBut(nil)
	for tick := time.Tick(refreshEvery); ; {
		f.refresh()
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

func (f *diskFinder) refresh() {
	stateDir := f.grower.config.StateDir
	setups, err := stateDir.Setups()
	if err != nil {
		f.logNew(fmt.Sprintf("Cannot read which RAM disks to protect, so those known so far stay protected: %v", err))
		return
	}
	var disks []protectedDisk
	var lines []string
	for _, setup := range setups {
		server := f.findServer(setup.DataDir)
		ceiling := f.ceilingFor(server)
		for _, database := range setup.Databases {
			d := protectedDisk{
				path: database.MountPath, database: database.Name, dataDir: setup.DataDir, server: server.process, setupRunning: setup.Unfinished != nil,
				allowed: sizing{set: safedir.Limits{Size: database.Size, Inodes: database.Inodes}, ceiling: ceiling},
			}
			line, protected := f.protect(d)
			if lines = append(lines, line); protected {
				disks = append(disks, d)
			}
		}
	}
	if len(lines) == 0 {
		lines = []string{fmt.Sprintf("No RAM disk is set up in %s: protection begins once pgtempest setup has made one or taken one over", stateDir)}
	}
	f.grower.protected.Store(&disks)
	f.unlockAllBut(disks)
	f.logNew(lines...)
}

// protect locks a disk unless it must be left alone. Either way it returns a line for the log.
func (f *diskFinder) protect(d protectedDisk) (line string, protected bool) {
	port, set, ceiling := uint16(f.grower.port.Load()), d.allowed.set, d.allowed.ceiling
	name := fmt.Sprintf("the RAM disk of %s (%s)", d.database, d.path)
	switch {
	case port != 0 && d.server.PID != 0 && d.server.Port != port:
		return fmt.Sprintf("Leaving %s alone: it serves port %d, not %d", name, d.server.Port, port), false
	case set.Size <= 0 || set.Inodes <= 0:
		return fmt.Sprintf("Leaving %s alone: it has no set size, so run pgtempest setup", name), false
	case f.locks[d.path] == nil:
		lock, err := protection.LockDisk(f.grower.config.StateDir, d.path)
		if errors.Is(err, state.ErrLocked) {
			return fmt.Sprintf("Leaving %s to another pgtempest watch, for as long as that runs", name), false
		}
		if err == nil { // otherwise the state directory is full or read-only, which must not stop the protection
			f.locks[d.path] = lock
		}
	}
	if lock := f.locks[d.path]; lock != nil {
		lock.SetCeiling(ceiling)
	}
	if ceiling <= set.Size {
		return fmt.Sprintf("Cannot grow %s: --grow-to %s is not above its set size of %s", name, units.Bytes(ceiling), units.Bytes(set.Size)), true
	}
	return fmt.Sprintf("Protecting %s: it may grow from %s to %s", name, units.Bytes(set.Size), units.Bytes(ceiling)), true
}

func (f *diskFinder) unlockAllBut(disks []protectedDisk) {
	for path, lock := range f.locks {
		if !hasPath(disks, path) {
			lock.Release()
			delete(f.locks, path)
		}
	}
}

// logNew logs the lines that the last refresh did not have.
func (f *diskFinder) logNew(lines ...string) {
	for _, line := range lines {
		if !slices.Contains(f.logged, line) {
			f.grower.report.log(line)
		}
	}
	f.logged = lines
}

// ceilingFor returns the ceiling in bytes. While a server is down, a percentage
// is of the memory that it last had, or of the host's if it has not run yet.
func (f *diskFinder) ceilingFor(server *knownServer) int64 {
	config := f.grower.config
	if config.Ceiling.isPercentage() && (server.process.PID != 0 || server.totalMemory == 0) {
		if memory, err := config.readMemory(server.process); err == nil {
			server.totalMemory = memory.Total
		}
	}
	return config.Ceiling.bytes(server.totalMemory)
}

// findServer searches all processes only when the server's pid file has changed.
func (f *diskFinder) findServer(dataDir string) *knownServer {
	server := f.servers[dataDir]
	if server == nil {
		server = &knownServer{}
		f.servers[dataDir] = server
	}
	if server.process.PID != 0 && server.process.Running() {
		return server
	}
	server.process = postmaster.Process{}
	if info, err := os.Lstat(filepath.Join(dataDir, "postmaster.pid")); err == nil && !info.ModTime().Equal(server.pidFileWritten) {
		server.pidFileWritten = info.ModTime()
		for _, process := range postmaster.All() {
			if process.DataDir == dataDir {
				server.process = process
			}
		}
	}
	return server
}
