package follow

import (
	"context"
	"fmt"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// makeRoomForRecovery gives a disk all the spare memory, once, if its server is starting after a crash. Replay
// can write a permanent object there faster than the disk is grown. The grower takes the room back later.
func (s *server) makeRoomForRecovery(ctx context.Context, d *disk) {
	process := *s.now.Postmaster
	if d.roomMadeFor == process.PID {
		return
	}
	tmpfs, err := safedir.StatTmpfs(d.Path)
	if err != nil {
		return // it is not mounted yet
	}
	d.roomMadeFor = process.PID
	if process.Phase() != postmaster.Starting || process.StoppedCleanly() {
		return
	}
	usable, err := memory.Of(ctx, process)
	spare, _ := protection.SpareMemory(usable.Total, usable.Available)
	limits := tmpfs.Limits
	limits.Size = (tmpfs.Used.Size + spare) / units.MiB * units.MiB
	if err == nil && limits.Size <= tmpfs.Size {
		return
	}
	if err == nil {
		err = safedir.Remount(d.Path, limits)
	}
	event := state.Event{Step: "grow", Title: "Make room for crash recovery on " + d.String()}
	if err != nil {
		s.failed(d, event, fmt.Sprintf("Cannot make room for crash recovery on %s: %v", d, err))
		return
	}
	event.Commands = []string{safedir.RemountLine(d.Path, limits)}
	s.succeeded(d, event, fmt.Sprintf("The server is recovering from a crash: %s may hold %s until it is open", d, units.Bytes(limits.Size)))
}
