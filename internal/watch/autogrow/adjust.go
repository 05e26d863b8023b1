package autogrow

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// A mountedDisk is a protected disk that is mounted, with what the grower remembers of it.
type mountedDisk struct {
	protectedDisk
	policy
	lastRemount safedir.Limits // the limits that this grower last gave it
	memoryRead  time.Time
	retryAt     time.Time // after a failure
	lastFailure string    // is not reported twice in a row
}

func (g *Grower) adjustSize(d *mountedDisk, now time.Time) {
	needsRoom, limits := d.needsRoom(), d.limits()
	switch {
	case d.shouldShrink() && !d.setupRunning:
		g.remount(d, "shrink", d.set, fmt.Sprintf("Took the RAM disk of %s back to its set size of %s", d.database, units.Bytes(d.set.Size)))
		d.shrunkAt = now
	case limits == d.lastRemount && limits.Size < d.set.Size && !d.setupRunning: // our remount overwrote one by setup
		g.remount(d, "grow", d.set, fmt.Sprintf("Brought the RAM disk of %s up to its set size of %s", d.database, units.Bytes(d.set.Size)))
	case needsRoom || now.Sub(d.memoryRead) >= refreshEvery:
		d.memoryRead = now
		g.fitToMemory(d, needsRoom)
	}
}

// fitToMemory takes back growth that memory no longer covers, or else grows a disk that needs room.
func (g *Grower) fitToMemory(d *mountedDisk, needsRoom bool) {
	memory, err := g.config.readMemory(d.server)
	if err != nil {
		g.fail(d, "grow", fmt.Sprintf("Cannot grow the RAM disk of %s, since free memory is unknown: %v", d.database, err))
		return
	}
	spare, reserve := protection.SpareMemory(memory.Total, memory.Available)
	for _, other := range g.mounted {
		if other != d {
			spare = max(0, spare-protection.UnusedGrowth(other.tmpfs(), other.set))
		}
	}
	before := d.limits()
	if trimmed := d.trimmed(spare, reserve/2); trimmed != before && before == d.lastRemount {
		g.remount(d, "shrink", trimmed, fmt.Sprintf("Cut the RAM disk of %s from %s to %s, since memory ran short %s",
			d.database, units.Bytes(before.Size), units.Bytes(trimmed.Size), memory.AvailableLimit.Where()))
	} else if needsRoom {
		g.grow(d, d.grown(spare), memory.AvailableLimit)
	}
}

func (g *Grower) grow(d *mountedDisk, to safedir.Limits, tightest memory.Limit) {
	from, ceiling := d.limits(), d.ceilingLimits()
	if to == from {
		d.retryAt = d.observedAt.Add(longestPause - shortestPause) // it cannot grow, so frequent tries would not help
		if max(d.bytes.fill(), d.inodes.fill()) < diagnose.FillWarning {
			return
		}
		reason := "memory is short " + tightest.Where()
		if d.bytes.isTight(from.Size) && from.Size >= ceiling.Size || d.inodes.isTight(from.Inodes) && from.Inodes >= ceiling.Inodes {
			reason = "it is at its ceiling"
		}
		g.reportFailure(d, "ceiling", fmt.Sprintf("The RAM disk of %s is nearly full at %s and cannot grow: %s", d.database, units.Bytes(from.Size), reason))
		return
	}
	title := fmt.Sprintf("Grew the RAM disk of %s from %s to %s: it held %s", d.database, units.Bytes(from.Size), units.Bytes(to.Size), units.Bytes(d.bytes.used))
	if to.Size == from.Size {
		title = fmt.Sprintf("Grew the RAM disk of %s from %s to %s inodes: it held %s",
			d.database, units.Count(from.Inodes), units.Count(to.Inodes), units.Plural(d.inodes.used, "file"))
	} else if d.bytes.rate >= float64(units.KiB) {
		title += fmt.Sprintf(", rising by %s/s", units.Bytes(int64(d.bytes.rate)))
	}
	g.remount(d, "grow", to, title)
}

func (g *Grower) remount(d *mountedDisk, step string, to safedir.Limits, title string) {
	switch err := safedir.Remount(d.path, to); {
	case errors.Is(err, safedir.ErrNoTmpfs), errors.Is(err, fs.ErrNotExist): // undo has just removed it
		d.retryAt = d.observedAt.Add(refreshEvery)
	case err != nil:
		g.fail(d, step, fmt.Sprintf("Could not %s the RAM disk of %s: %v", step, d.database, err))
	default:
		d.lastRemount, d.lastFailure, d.memoryRead = to, "", time.Time{}
		d.bytes.limit, d.inodes.limit, d.busyAt = to.Size, to.Inodes, d.observedAt
		if step == "grow" {
			g.addGrowths(d.path, 1)
		}
		g.report.action(state.Event{DataDir: d.dataDir, Port: d.server.Port, Step: step, Outcome: state.Done, Title: title, Commands: []string{safedir.RemountLine(d.path, to)}})
	}
}

func (g *Grower) fail(d *mountedDisk, step, title string) {
	d.retryAt = d.observedAt.Add(longestPause)
	g.reportFailure(d, step, title)
}

func (g *Grower) reportFailure(d *mountedDisk, step, title string) {
	if d.lastFailure != title {
		g.report.action(state.Event{DataDir: d.dataDir, Port: d.server.Port, Step: step, Outcome: state.Failed, Title: title})
	}
	d.lastFailure = title
}
