package overflow

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/safedir"
	"github.com/pgtempest/pgtempest/internal/state"
	"github.com/pgtempest/pgtempest/internal/units"
)

// A disk is a ward that is mounted.
type disk struct {
	ward
	policy
	ours     safedir.Limits // what the guard last remounted it with
	growths  int64
	measured time.Time // when memory was last read
	resume   time.Time // after a failure
	complain string    // the last complaint, which is not repeated
}

func (g *Guard) tend(d *disk, now time.Time) {
	pressed, limits := d.pressed(), d.limits()
	switch {
	case d.rested() && !d.changing:
		g.remount(d, "shrink", d.set, fmt.Sprintf("Took the RAM disk of %s back to its set size of %s", d.database, units.Bytes(d.set.Size)))
		d.settled = now
	case limits == d.ours && limits.Size < d.set.Size && !d.changing: // setup raised it in the same instant
		g.remount(d, "grow", d.set, fmt.Sprintf("Brought the RAM disk of %s up to its set size of %s", d.database, units.Bytes(d.set.Size)))
	case pressed || now.Sub(d.measured) >= surveyEvery:
		d.measured = now
		g.fit(d, pressed)
	}
}

// fit weighs a disk's limits against its load and the memory.
func (g *Guard) fit(d *disk, pressed bool) {
	spare, err := g.config.spare(d.server)
	if err != nil {
		g.fail(d, "grow", fmt.Sprintf("Cannot grow the RAM disk of %s, since free memory is unknown: %v", d.database, err))
		return
	}
	for _, other := range g.disks { // growth that is granted and not yet used is spoken for
		if other != d {
			spare.room = max(0, spare.room-max(0, other.bytes.limit-max(other.bytes.used, other.set.Size)))
		}
	}
	before := d.limits()
	if trimmed := d.trimmed(spare.room, spare.reserve/2); trimmed != before && before == d.ours {
		g.remount(d, "shrink", trimmed, fmt.Sprintf("Cut the RAM disk of %s from %s to %s, since memory ran short",
			d.database, units.Bytes(before.Size), units.Bytes(trimmed.Size)))
	} else if pressed {
		g.grow(d, d.grown(spare.room))
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.protections[d.path] = Protection{d.path, d.set.Size, d.top().Size, d.reach(spare.room), d.growths}
}

func (g *Guard) grow(d *disk, to safedir.Limits) {
	from, top := d.limits(), d.top()
	if to == from {
		d.resume = d.looked.Add(longestPause - shortestPause) // looking faster would not help
		if max(float64(d.bytes.used)/float64(from.Size), float64(d.inodes.used)/float64(from.Inodes)) < nearLimit {
			return
		}
		reason := "memory is short"
		if d.bytes.presses(from.Size) && from.Size >= top.Size || d.inodes.presses(from.Inodes) && from.Inodes >= top.Inodes {
			reason = "it is at its ceiling"
		}
		g.complain(d, "ceiling", fmt.Sprintf("The RAM disk of %s is nearly full at %s and cannot grow: %s", d.database, units.Bytes(from.Size), reason))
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

func (g *Guard) remount(d *disk, step string, to safedir.Limits, title string) {
	switch err := safedir.Remount(d.path, to); {
	case errors.Is(err, safedir.ErrNoTmpfs), errors.Is(err, fs.ErrNotExist): // undo has been here
		d.resume = d.looked.Add(surveyEvery)
	case err != nil:
		g.fail(d, step, fmt.Sprintf("Could not %s the RAM disk of %s: %v", step, d.database, err))
	default:
		d.ours, d.complain, d.measured = to, "", time.Time{}
		d.bytes.limit, d.inodes.limit, d.restless = to.Size, to.Inodes, d.looked
		if step == "grow" {
			d.growths++
		}
		g.report.action(state.Event{DataDir: d.dataDir, Step: step, Outcome: state.Done, Title: title, Commands: []string{remountLine(d.path, to)}})
	}
}

func remountLine(path string, to safedir.Limits) string {
	return fmt.Sprintf("mount -o remount,%s,%s tmpfs '%s'", safedir.Flags, to, strings.ReplaceAll(path, "'", `'\''`))
}

func (g *Guard) fail(d *disk, step, title string) {
	d.resume = d.looked.Add(longestPause)
	g.complain(d, step, title)
}

func (g *Guard) complain(d *disk, step, title string) {
	if d.complain != title {
		g.report.action(state.Event{DataDir: d.dataDir, Step: step, Outcome: state.Failed, Title: title})
	}
	d.complain = title
}
