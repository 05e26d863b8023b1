package autogrow

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// resize changes the limits of a mounted disk, if they need it.
func (g *Grower) resize(d *disk) {
	limits := d.limits()
	switch {
	case d.shouldShrink() && !d.setupRunning && !d.isStarting():
		g.remount(d, "shrink", d.set, fmt.Sprintf("Took the RAM disk of %s back to its set size of %s", d.database, units.Bytes(d.set.Size)))
		d.shrunkAt = d.observedAt
	case limits == d.lastRemount && limits.Size < d.set.Size && !d.setupRunning: // our remount overwrote one by setup
		g.remount(d, "grow", d.set, fmt.Sprintf("Brought the RAM disk of %s up to its set size of %s", d.database, units.Bytes(d.set.Size)))
	case d.needsRoom() || d.isGrown && d.observedAt.Sub(d.memoryReadAt) >= refreshEvery:
		d.memoryReadAt = d.observedAt
		g.fitToMemory(d)
	}
	if d.limits() != limits || !d.needsRoom() {
		d.limitedSince = time.Time{}
	} else if d.limitedSince.IsZero() {
		d.limitedSince = d.observedAt
	}
}

// fitToMemory takes back growth that memory no longer covers, or else grows a disk that needs room.
func (g *Grower) fitToMemory(d *disk) {
	usable, err := g.readMemory(d.server)
	if err != nil {
		g.fail(d, "grow", fmt.Sprintf("Cannot grow the RAM disk of %s, since free memory is unknown: %v", d.database, err))
		return
	}
	spare, reserve := protection.SpareMemory(usable.Total, usable.Available)
	var taken int64
	for _, other := range *g.recorded.Load() {
		tmpfs, err := safedir.StatTmpfs(other.path)
		if err != nil || other.path == d.path {
			continue
		}
		// Another server takes nothing of the memory that this one's cgroup allows.
		isOwn, unused := other.dataDir == d.dataDir, protection.UnusedGrowth(tmpfs, other.set)
		if isOwn || usable.AvailableLimit != memory.Cgroup {
			spare = max(0, spare-unused)
		}
		if isOwn || usable.TotalLimit != memory.Cgroup {
			taken += tmpfs.Used.Size + unused
		}
	}
	if !d.sharesCeiling {
		taken = 0
	}
	d.taken.Store(taken / units.MiB * units.MiB)

	before, trimmed := d.limits(), d.trimmed(d.set.Size, spare, reserve/2)
	if trimmed != before && before == d.lastRemount {
		g.remount(d, "shrink", trimmed, fmt.Sprintf("Cut the RAM disk of %s from %s to %s, since memory ran short %s",
			d.database, units.Bytes(before.Size), units.Bytes(trimmed.Size), usable.AvailableLimit.Where()))
	} else if d.needsRoom() {
		g.grow(d, spare, usable)
	}
}

func (g *Grower) grow(d *disk, spare int64, usable memory.Reading) {
	ceiling := protection.CeilingLimits(d.set, d.ceiling-d.taken.Load())
	from, to, why := d.limits(), d.grown(ceiling, spare), ""
	if to == from && d.mayBeRecovering() {
		ceiling = protection.CeilingLimits(d.set, usable.Total)
		to, why = d.grown(ceiling, spare), ". No ceiling holds during recovery"
	}
	if to == from {
		g.cannotGrow(d, ceiling, usable.AvailableLimit)
		return
	}
	change := fmt.Sprintf("%s to %s: it held %s", units.Bytes(from.Size), units.Bytes(to.Size), units.Bytes(d.bytes.used))
	if to.Size == from.Size {
		change = fmt.Sprintf("%s to %s inodes: it held %s", units.Count(from.Inodes), units.Count(to.Inodes), units.Plural(d.inodes.used, "file"))
	} else if d.bytes.rate >= float64(units.KiB) {
		change += fmt.Sprintf(", rising by %s/s", units.Bytes(int64(d.bytes.rate)))
	}
	g.remount(d, "grow", to, "Grew the RAM disk of "+d.database+" from "+change+why)
}

func (g *Grower) cannotGrow(d *disk, ceiling safedir.Limits, tightest memory.Limit) {
	d.retryAt = d.observedAt.Add(longestPause - shortestPause) // frequent tries would not help
	if max(d.bytes.fill(), d.inodes.fill()) < diagnose.FillWarning {
		return
	}
	isAtCeiling := func(g gauge, ceiling int64) bool { return g.isTight(g.limit) && g.limit >= ceiling }
	reason := "memory is short " + tightest.Where()
	switch {
	case d.ceiling <= d.set.Size:
		reason = "its set size is its limit"
	case isAtCeiling(d.bytes, ceiling.Size), isAtCeiling(d.inodes, ceiling.Inodes):
		reason = "it is at its ceiling"
	}
	size := units.Bytes(d.bytes.limit)
	g.reportFailure(d, "ceiling", fmt.Sprintf("The RAM disk of %s is nearly full at %s and cannot grow: %s", d.database, size, reason))
}

func (g *Grower) remount(d *disk, step string, to safedir.Limits, title string) {
	switch err := safedir.Remount(d.path, to); {
	case errors.Is(err, safedir.ErrNoTmpfs), errors.Is(err, fs.ErrNotExist): // undo has just removed it
		d.retryAt = d.observedAt.Add(refreshEvery)
	case err != nil:
		g.fail(d, step, fmt.Sprintf("Could not %s the RAM disk of %s: %v", step, d.database, err))
	default:
		d.lastRemount, d.lastFailure, d.memoryReadAt = to, "", time.Time{}
		d.bytes.limit, d.inodes.limit, d.busyAt = to.Size, to.Inodes, d.observedAt
		if step == "grow" {
			d.growths.Add(1)
		}
		g.Journal(d.event(step, state.Done, title, safedir.RemountLine(d.path, to)), "")
	}
}

func (g *Grower) fail(d *disk, step, title string) {
	d.retryAt = d.observedAt.Add(longestPause)
	g.reportFailure(d, step, title)
}

func (g *Grower) reportFailure(d *disk, step, title string) {
	if d.lastFailure != title {
		g.Journal(d.event(step, state.Failed, title), "")
	}
	d.lastFailure = title
}
