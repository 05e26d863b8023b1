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

// Two things that are seen within this time are taken to be of one moment.
const atOnce = 50 * time.Millisecond

// A canceller cancels the statements that fill one disk while it cannot grow. It needs no connection.
type canceller struct {
	*Grower
	disk     *disk
	blockers *sync.WaitGroup

	limitedSince           time.Time // of the readings that the rest is about
	sessions               map[int32]*session
	listedAt, listedBefore time.Time
	listedUse              safedir.Limits // of the disk, at that time
}

// A session is whoever has a backend slot.
type session struct {
	holding
	bytes, inodes share
	process       *os.Process // nil until it is needed
	blocker       *blocker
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
		if s.bytes.isAboutToFill(now.bytes) { // later there would be no time to connect
			c.prepare(ctx, slot, s)
		}
		if !s.bytes.isRunaway(now.bytes) && !s.inodes.isRunaway(now.inodes) || !c.prepare(ctx, slot, s) {
			continue
		}
		// The statement that took the room may be over, and the next one is not to blame.
		makesFiles := s.inodes.isRising && time.Since(c.listedBefore) < atOnce
		if makesFiles || s.isGrowing() {
			c.stop(slot, s)
		}
	}
}

// isListDue is true each time that the disk has become a little fuller, so that a steady load costs no listing.
func (c *canceller) isListDue(now *reading) bool {
	isFuller := func(g gauge, listed *int64) bool {
		*listed = min(*listed, g.used+g.free()/4)
		return g.used > *listed+g.free()/32
	}
	bytes, inodes := isFuller(now.bytes, &c.listedUse.Size), isFuller(now.inodes, &c.listedUse.Inodes)
	return c.sessions == nil || bytes || inodes
}

func (c *canceller) list(ctx context.Context, now *reading) {
	holdings, err := listHoldings(ctx, c.disk.path, now.bytes.limit/512) // a smaller file is not what fills the disk
	if err != nil {
		if ctx.Err() == nil {
			c.LogChange("list "+c.disk.path, fmt.Sprintf("Cannot see who fills the RAM disk of %s: %v", now.database, err))
		}
		return
	}
	sessions := make(map[int32]*session, len(holdings))
	for slot, h := range holdings {
		s := c.sessions[slot]
		if s == nil {
			s = &session{}
		}
		if c.sessions == nil { // it is not known who took what before
			s.bytes.start(h.held.Size)
			s.inodes.start(h.held.Inodes)
		}
		s.holding = *h
		s.bytes.observe(h.held.Size, now.bytes)
		s.inodes.observe(h.held.Inodes, now.inodes)
		sessions[slot] = s
	}
	c.listedBefore, c.listedAt = c.listedAt, time.Now()
	c.sessions, c.listedUse = sessions, safedir.Limits{Size: now.bytes.used, Inodes: now.inodes.used}
}

// prepare finds a session's process, and has a blocker stand by. It returns false if the process cannot be told.
func (c *canceller) prepare(ctx context.Context, slot int32, s *session) bool {
	if s.process == nil {
		s.process = findBackend(c.disk.latest.Load().server, slot)
	}
	if s.process != nil && (s.blocker == nil || s.blocker.ended.Load()) {
		b := &blocker{Grower: c.Grower, disk: c.disk, process: s.process, slot: slot, orders: make(chan holding, 1)}
		c.blockers.Go(func() { b.run(ctx) })
		s.blocker = b
	}
	return s.process != nil
}

// stop cancels a session's statement. A cancelled INSERT keeps the room that it took,
// so a session that goes on would still fill the disk, bit by bit. That one is blocked.
func (c *canceller) stop(slot int32, s *session) {
	// The process may have been found long ago, and the slot be another's by now.
	if !writesSlot(s.process.Pid, slot) || !c.cancel(c.disk, s.process, s.held) {
		s.process, s.blocker = nil, nil
		return
	}
	if s.bytes.cancelledAt > 0 && len(s.written) > 0 {
		s.blocker.order(s.holding)
	}
	s.bytes.cancelled()
	s.inodes.cancelled()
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
		wake(g.wakeFinder)
		line := fmt.Sprintf("Cancelled the statement of pid %d (%s): it was filling the RAM disk of %s, which can grow no further. "+
			"It held %s in %s, which left %s for the others", process.Pid, title, now.database,
			units.Bytes(held.Size), units.Plural(held.Inodes, "file"), now.left())
		g.Journal(now.event("cancel", state.Done, line, fmt.Sprint("kill -INT ", process.Pid)), "")
	}
	return true
}

// left names the room that is left, by the limit that is nearer.
func (r *reading) left() string {
	if r.inodes.fill() > max(r.bytes.fill(), growFill) {
		return units.Plural(r.inodes.free(), "inode")
	}
	return units.Bytes(r.bytes.free())
}
