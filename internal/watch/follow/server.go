package follow

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/setup/mounter"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/watch/job"
)

// A server is one recorded setup, and what has been seen of its processes.
type server struct {
	job.Env
	fstab string
	setup state.Setup
	disks map[string]*disk // by path

	now      mounter.Server
	exit     int       // a pidfd of now.PID
	searched time.Time // when all processes were last searched
	followed bool
}

// follow deals with the server's disks, and returns how long it may wait until the next time.
func (s *server) follow(ctx context.Context, entries []fstab.Entry) time.Duration {
	disks := s.currentDisks(entries)
	anyMounted := slices.ContainsFunc(disks, func(d *disk) bool { return d.mounted })
	before := s.now
	if err := s.look(anyMounted && s.followed); err != nil {
		s.logChange(fmt.Sprintf("Cannot tell whether the server in %s is running: %v", s.setup.DataDir, err))
		return often
	}
	if s.now.PID != before.PID || (s.now.Postmaster == nil) != (before.Postmaster == nil) {
		for _, d := range disks {
			d.notBefore, d.busySince, d.failure = time.Time{}, time.Time{}, ""
		}
	}
	if !s.decideToFollow(disks) {
		return whileUp
	}
	switch {
	case s.now.Postmaster != nil:
		pause := whileUp
		for _, d := range disks {
			pause = min(pause, s.keepMounted(ctx, d))
			pause = min(pause, s.fitToRecovery(ctx, d))
		}
		if s.exit == noDescriptor { // Linux before 5.3
			return soon
		}
		return pause
	case s.now.PID != 0: // nothing is done beneath single-user mode or an orphaned backend
		if s.exit == noDescriptor {
			return soon
		}
		return often
	}
	// Each unmount waits for the kernel, and a rewind may be about to begin.
	pauses := make([]time.Duration, len(disks))
	var all sync.WaitGroup
	for i, d := range disks {
		all.Go(func() { pauses[i] = s.keepUnmounted(ctx, d) })
	}
	all.Wait()
	return slices.Min(append(pauses, often))
}

func (s *server) currentDisks(entries []fstab.Entry) []*disk {
	var disks []*disk
	known := map[string]*disk{}
	for _, recorded := range mounter.Disks(s.setup, entries) {
		d := cmp.Or(s.disks[recorded.Path], &disk{})
		d.Disk = recorded
		d.mounted, _ = recorded.Mounted() // mounting reports a path that cannot be used
		disks, known[d.Path] = append(disks, d), d
	}
	s.disks = known
	return disks
}

// look finds out what runs. A search of all processes is needed before an
// unmount, and now and then for a server that has moved to another data directory.
func (s *server) look(mayUnmount bool) (err error) {
	if s.now.Postmaster != nil && s.exit != noDescriptor && !hasExited(s.exit) {
		return nil
	}
	const searchEvery = 2 * time.Second
	search := mayUnmount || s.now.PID != 0 || time.Since(s.searched) > searchEvery
	s.forgetProcess()
	s.now = mounter.FindByPIDFile(s.setup)
	if s.now.PID == 0 && search {
		s.searched = time.Now()
		s.now, err = mounter.Find(s.setup)
	}
	if s.now.PID != 0 {
		s.exit, _ = unix.PidfdOpen(s.now.PID, 0) // without one, the next pass comes soon
	}
	return err
}

func (s *server) forgetProcess() {
	if s.exit != noDescriptor {
		unix.Close(s.exit)
		s.exit = noDescriptor
	}
}

// decideToFollow lets go of a server only when it has given back the disks that it took.
func (s *server) decideToFollow(disks []*disk) bool {
	if !s.Serves(s.setup) && !slices.ContainsFunc(disks, func(d *disk) bool { return d.takenAway }) {
		s.followed = false
		s.logChange("Not following the server in " + s.setup.DataDir + ": this watch is for another")
		return false
	}
	if !s.followed && s.now.PID == 0 && s.look(true) != nil { // the last look was no proof that it is down
		return false
	}
	s.followed = true
	s.logChange("Following the server in " + s.setup.DataDir + ": its RAM disks are mounted only while it runs")
	return true
}

func (s *server) logChange(line string) { s.LogChange("follow: "+s.setup.Location, line) }
