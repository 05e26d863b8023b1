package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/setup/mounter"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A disk is a RAM disk, and what the follower remembers of it.
type disk struct {
	mounter.Disk
	mounted bool

	takenAway bool        // the follower unmounted it, and has not mounted it since
	wasDown   bool        // the server was down, and no mount has been tried since
	uncovered os.FileInfo // the mount point, as the unmount left it
	busySince time.Time   // when a process first kept the unmount from working
	notBefore time.Time   // of the next attempt
	failure   string      // as last reported

	startSeen int   // the pid of the last postmaster whose start was looked at
	usualSize int64 // zero unless the disk has more room for a recovery
}

func (d *disk) String() string { return fmt.Sprintf("the RAM disk of %s (%s)", d.Database, d.Path) }

// retryAfter keeps attempts that list a huge directory to a small share of a core.
func (d *disk) retryAfter(pause time.Duration, began time.Time) time.Duration {
	const restPerWork = 30
	pause = max(pause, restPerWork*time.Since(began))
	d.notBefore = time.Now().Add(pause)
	return pause
}

// onlyJustBusy spares the log a false alarm: a monitor or Patroni is often in the directory for a moment.
func (d *disk) onlyJustBusy() bool {
	if d.busySince.IsZero() {
		d.busySince = time.Now()
	}
	return time.Since(d.busySince) < time.Second
}

// keepUnmounted does not wait for a running setup or undo: with the server down, neither can use the disk.
func (s *server) keepUnmounted(ctx context.Context, d *disk) time.Duration {
	d.wasDown = true
	if wait := time.Until(d.notBefore); wait > 0 {
		return max(wait, soon)
	}
	if d.mounted {
		began := time.Now()
		event := state.Event{Step: "unmount", Title: "Unmount " + d.String(), Commands: d.UnmountCommands()}
		switch err := d.Unmount(ctx); {
		case errors.Is(err, mounter.ErrRunning), ctx.Err() != nil:
			return soon
		case errors.Is(err, mounter.ErrBusy) && d.onlyJustBusy():
			return d.retryAfter(soon, began)
		case err != nil:
			s.failed(d, event, fmt.Sprintf("The server is down, but %s stays mounted, so a rewind or a restore may fail: %v", d, err))
			return d.retryAfter(soon, began)
		}
		d.takenAway = true
		d.uncovered, _ = os.Lstat(d.Path) // if it is gone, there is nothing to clear
		s.succeeded(d, event, "The server is down: unmounted "+d.String())
	}
	s.clearIfLeftBehind(ctx, d)
	return often
}

// clearIfLeftBehind is for Patroni, which ignores errors when it empties a
// location: if it was quicker than the unmount, the mount point is still there.
// A directory that has changed since the unmount may belong to a restore, and stays.
func (s *server) clearIfLeftBehind(ctx context.Context, d *disk) {
	if d.uncovered == nil {
		return
	}
	now, err := os.Lstat(d.Path)
	if err != nil || !os.SameFile(now, d.uncovered) || !now.ModTime().Equal(d.uncovered.ModTime()) {
		d.uncovered = nil
		return
	}
	if !d.Abandoned() || mounter.FindByPIDFile(s.setup).PID != 0 {
		return
	}
	d.uncovered = nil
	event := state.Event{Step: "clear", Title: "Remove the empty mount point of " + d.String(), Commands: d.ClearCommands()}
	if err := d.Clear(ctx); err != nil {
		s.failed(d, event, fmt.Sprintf("Cannot remove the mount point of %s: %v", d, err))
		return
	}
	s.succeeded(d, event, "The data directory no longer has the tablespace: removed the mount point of "+d.String())
}

func (s *server) keepMounted(ctx context.Context, d *disk) time.Duration {
	const retry = time.Second
	justStarted := d.wasDown || !d.mounted && s.now.Postmaster.Phase() == postmaster.Starting
	d.wasDown, d.uncovered = false, nil
	// With no line in fstab, setup has not got that far or undo has. But what the follower took, it gives back.
	wanted := d.InFstab || d.takenAway && justStarted
	if d.mounted || !wanted {
		d.takenAway = false
		return whileUp
	}
	if wait := time.Until(d.notBefore); wait > 0 {
		return max(wait, soon)
	}
	began := time.Now()
	event := state.Event{Step: "mount", Title: "Mount " + d.String(), Commands: d.MountCommands()}
	mounted, err := s.mount(ctx, d, justStarted)
	switch {
	case mounted:
		d.takenAway = false
		s.succeeded(d, event, "The server is up: mounted "+d.String())
		return whileUp
	case ctx.Err() != nil, err == nil, s.exit != noDescriptor && hasExited(s.exit):
	case errors.Is(err, mounter.ErrInUse):
		s.failed(d, event, fmt.Sprintf("Too late to mount %s: %v. It will be mounted once they are gone. "+
			"Run pgtempest setup, which keeps new ones away and names the sessions", d, err))
	default:
		s.failed(d, event, fmt.Sprintf("Cannot mount %s, so temp tables go to disk: %v. Run pgtempest setup", d, err))
	}
	if s.now.Postmaster.Phase() == postmaster.Starting {
		return d.retryAfter(soon, began)
	}
	return d.retryAfter(retry, began)
}

// mount acts at once for a server that has just started. At any other time setup
// or undo may be at work, or sessions may be making temp tables, so it may do nothing.
func (s *server) mount(ctx context.Context, d *disk, justStarted bool) (mounted bool, err error) {
	if !justStarted {
		err := d.CheckMount(ctx, s.now)
		if err != nil || s.now.MayHaveTempTables() && !d.Quiet() {
			return false, err
		}
		release, err := s.StateDir.Lock()
		if errors.Is(err, state.ErrLocked) {
			return false, nil
		}
		if err == nil { // a full or read-only state directory must not keep the disk away
			defer release()
		}
		if !s.stillInFstab(d) { // an undo may have ended since the pass began
			return false, nil
		}
	}
	err = d.Mount(ctx, s.StateDir, s.now)
	return err == nil, err
}

func (s *server) stillInFstab(d *disk) bool {
	table, err := fstab.Read(s.fstab)
	listed := func(now mounter.Disk) bool { return now.Path == d.Path && now.InFstab }
	return err == nil && slices.ContainsFunc(mounter.Disks(s.setup, table.Entries()), listed)
}

func (s *server) succeeded(d *disk, event state.Event, line string) {
	d.failure, event.Outcome = "", state.Done
	s.journal(d, event, line)
}

// failed reports a failure once for each start or stop of the server.
func (s *server) failed(d *disk, event state.Event, line string) {
	if line != d.failure {
		d.failure, event.Outcome, event.Detail = line, state.Failed, line
		s.journal(d, event, line)
	}
}

func (s *server) journal(d *disk, event state.Event, line string) {
	event.DataDir, event.Database, event.Port = s.setup.DataDir, d.Database, cmp.Or(s.now.Port(), s.setup.Port)
	s.Journal(event, line)
}
