package autogrow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// Shares of a disk's limit. A session is a runaway only if it has taken at least the first since the disk stopped growing.
// Once it was cancelled, the second is enough. Files under the third are too small to be what fills the disk.
const runawayShare, repeatShare, fileShare = 32, 128, 512

// A canceller cancels the statements that fill one disk while it cannot grow. It needs no connection.
type canceller struct {
	*Grower
	disk     *disk
	blockers *sync.WaitGroup

	limitedSince time.Time // of the readings that the rest is about
	sessions     map[int32]*session
	listedAt     time.Time
	listedUse    safedir.Limits // of the disk, at that time
}

// A session is whoever has a backend slot.
type session struct {
	holding
	least       safedir.Limits // that it has held since the disk stopped growing, or since it was cancelled
	makesFiles  bool           // it was just seen to
	cancelledAt safedir.Limits // what it held when it was last cancelled
	process     *os.Process    // nil until it is needed
	blocker     *blocker
}

func (g *Grower) cancelRunaways(ctx context.Context, d *disk) {
	var blockers sync.WaitGroup
	defer blockers.Wait()
	var c canceller
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.wakeCanceller:
		}
		now := d.latest.Load()
		if !now.limitedSince.Equal(c.limitedSince) {
			c = canceller{Grower: g, disk: d, blockers: &blockers, limitedSince: now.limitedSince}
		}
		if now.isLimited() && now.server.PID != 0 {
			c.look(ctx, now)
		}
	}
}

func (c *canceller) look(ctx context.Context, now *reading) {
	if c.isListDue(now) {
		c.list(ctx, now)
	}
	if time.Since(c.listedAt) > time.Second {
		return // the disk has stopped filling
	}
	now = c.disk.latest.Load()
	for slot, s := range c.sessions {
		tookBytes := now.bytes.isTakenBy(s.held.Size-s.least.Size, s.wasCancelled())
		tookInodes := now.inodes.isTakenBy(s.held.Inodes-s.least.Inodes, s.wasCancelled())
		if !tookBytes && !tookInodes {
			continue
		}
		if s.process == nil {
			s.process = findBackend(now.server, slot)
		}
		// The statement that took the room may be over, and the next one is not to blame.
		if s.process != nil && (s.makesFiles && time.Since(c.listedAt) < atOnce || s.isGrowing()) {
			c.stop(ctx, slot, s)
		}
	}
}

// isTakenBy reports whether a session that has taken this much is a runaway: it has taken more than is left for all the others.
func (g gauge) isTakenBy(taken int64, wasCancelled bool) bool {
	return g.isRunningOut() && taken > max(g.free(), g.limit/runawayShare) ||
		wasCancelled && g.fill() >= earliestCancelFill && taken > g.limit/repeatShare
}

func (s *session) wasCancelled() bool { return s.cancelledAt != safedir.Limits{} }

// isListDue is true each time that the disk has become a little fuller, so that a steady load costs no listing.
func (c *canceller) isListDue(now *reading) bool {
	isFuller := func(g gauge, listed *int64) bool {
		*listed = min(*listed, g.used+g.free()/4)
		return g.used > *listed+g.free()/32
	}
	bytes, inodes := isFuller(now.bytes, &c.listedUse.Size), isFuller(now.inodes, &c.listedUse.Inodes)
	return c.sessions == nil || bytes || inodes
}

// Two things that are seen within this time are taken to be of one moment.
const atOnce = 50 * time.Millisecond

func (c *canceller) list(ctx context.Context, now *reading) {
	holdings, err := listHoldings(ctx, c.disk.path, now.bytes.limit/fileShare)
	if err != nil {
		if ctx.Err() == nil {
			c.LogChange("list "+c.disk.path, fmt.Sprintf("Cannot see who fills the RAM disk of %s: %v", now.database, err))
		}
		return
	}
	sessions := make(map[int32]*session, len(holdings))
	for slot, h := range holdings {
		s := c.sessions[slot]
		switch {
		case c.sessions == nil:
			s = &session{least: h.held}
		case s == nil:
			s = &session{}
		}
		if h.held.Size < s.cancelledAt.Size/2 || h.held.Inodes < s.cancelledAt.Inodes/2 {
			s.cancelledAt = safedir.Limits{} // it has given the room back
		}
		s.makesFiles = h.held.Inodes > s.held.Inodes && time.Since(c.listedAt) < atOnce
		s.holding, s.least = *h, safedir.Limits{Size: min(s.least.Size, h.held.Size), Inodes: min(s.least.Inodes, h.held.Inodes)}
		sessions[slot] = s
	}
	c.sessions, c.listedAt, c.listedUse = sessions, time.Now(), safedir.Limits{Size: now.bytes.used, Inodes: now.inodes.used}
}

// stop cancels a session's statement. A cancelled INSERT keeps the room that it took,
// so a session that goes on would still fill the disk, bit by bit. That one gets a blocker.
func (c *canceller) stop(ctx context.Context, slot int32, s *session) {
	if !c.cancel(c.disk, s.process, s.held) {
		s.process = nil
		return
	}
	if s.wasCancelled() && len(s.written) > 0 {
		if s.blocker == nil || s.blocker.ended.Load() {
			b := &blocker{Grower: c.Grower, disk: c.disk, process: s.process, slot: slot, held: s.held, files: make(chan []file, 1)}
			c.blockers.Go(func() { b.run(ctx) })
			s.blocker = b
		}
		s.blocker.add(s.written)
	}
	s.cancelledAt, s.least, s.makesFiles = s.held, s.held, false
}

// cancel sends what pg_cancel_backend sends. It counts every cancel, but reports only the first of a series.
func (g *Grower) cancel(d *disk, process *os.Process, held safedir.Limits) bool {
	now, title := d.latest.Load(), titleOf(process.Pid)
	if err := process.Signal(os.Interrupt); err != nil {
		if !errors.Is(err, os.ErrProcessDone) {
			line := fmt.Sprintf("Cannot cancel pid %d, which is filling the RAM disk of %s: %v", process.Pid, now.database, err)
			g.LogChange("cancel "+d.path, line)
		}
		return false
	}
	var isNews bool
	d.changeRescues(func(r *protection.Rescues) {
		if r.Runaway.PID != int32(process.Pid) {
			r.Runaway = protection.Runaway{PID: int32(process.Pid), Title: title}
		}
		isNews = time.Since(r.Runaway.At) > time.Minute
		r.Runaway.Held, r.Runaway.At = held, time.Now()
		r.Runaway.Cancels++
	})
	if isNews {
		line := fmt.Sprintf("Cancelled the statement of pid %d (%s): it was filling the RAM disk of %s, which can grow no further. "+
			"It held %s in %s, and %s was left for the others", process.Pid, title, now.database,
			units.Bytes(held.Size), units.Plural(held.Inodes, "file"), now.left())
		g.Journal(now.event("cancel", state.Done, line, fmt.Sprint("kill -INT ", process.Pid)), "")
	}
	return true
}

// left names the room that is left, by the limit that is nearer.
func (r *reading) left() string {
	if r.inodes.fill() > r.bytes.fill() {
		return "room for " + units.Plural(r.inodes.free(), "file")
	}
	return units.Bytes(r.bytes.free())
}
