package follow

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// fitToRecovery gives a disk all the spare memory while its server starts after a crash, since replay can write
// a permanent object there faster than the disk is grown. It returns how long it may wait until the next time.
func (s *server) fitToRecovery(ctx context.Context, d *disk) time.Duration {
	process := *s.now.Postmaster
	if d.startSeen == process.PID && d.usualSize == 0 {
		return whileUp
	}
	tmpfs, err := safedir.StatTmpfs(d.Path)
	if err != nil {
		d.usualSize = 0
		return whileUp // it is not mounted
	}
	switch starting := process.Phase() == postmaster.Starting; {
	case !starting && d.usualSize != 0:
		s.takeRoomBack(d, tmpfs)
	case starting && d.startSeen != process.PID && !process.StoppedCleanly():
		s.makeRoom(ctx, d, tmpfs)
	}
	d.startSeen = process.PID
	if d.usualSize != 0 {
		return often
	}
	return whileUp
}

func (s *server) makeRoom(ctx context.Context, d *disk, tmpfs safedir.Tmpfs) {
	usable, err := memory.Of(ctx, *s.now.Postmaster)
	if err != nil {
		s.Logf("Cannot make room for recovery on %s: %v", d, err)
		return
	}
	spare, _ := protection.SpareMemory(usable.Total, usable.Available)
	if size := (tmpfs.Used.Size + spare) / units.MiB * units.MiB; size > tmpfs.Size {
		d.usualSize = cmp.Or(d.usualSize, tmpfs.Size)
		s.resize(d, tmpfs, size, "grow", "The server begins with recovery")
	}
}

// takeRoomBack leaves room beside what replay has written. The grower takes that back in its own time.
func (s *server) takeRoomBack(d *disk, tmpfs safedir.Tmpfs) {
	size := max(d.usualSize, 2*tmpfs.Used.Size)
	d.usualSize = 0
	if size < tmpfs.Size {
		s.resize(d, tmpfs, size, "shrink", "The server has recovered")
	}
}

func (s *server) resize(d *disk, tmpfs safedir.Tmpfs, size int64, step, why string) {
	limits := safedir.Limits{Size: size, Inodes: tmpfs.Inodes}
	title := fmt.Sprintf("%s: %s now holds up to %s", why, d, units.Bytes(size))
	err := safedir.Remount(d.Path, limits)
	event := state.Event{Step: step, Title: title, Commands: []string{safedir.RemountLine(d.Path, limits)}}
	if err != nil {
		event.Title = "Resize " + d.String()
		s.failed(d, event, fmt.Sprintf("%s, but %s cannot be resized: %v", why, d, err))
		return
	}
	s.succeeded(d, event, title)
}
