package overflow

import (
	"os"
	"time"

	"github.com/pgtempest/pgtempest/internal/safedir"
	"github.com/pgtempest/pgtempest/internal/units"
)

const (
	// A disk grows once it is this full, which is before any finding about it,
	crowded = 0.70
	// or once it is this full and would overflow within the horizon at the measured rate.
	begun   = 0.25
	horizon = time.Second
	// It goes back when it has been this empty, by its set size, for a while.
	roomy = 0.55

	// That while doubles each time that the disk has to grow again soon after.
	shortestCalm = 30 * time.Second
	longestCalm  = time.Hour
	relapse      = 10 * time.Minute

	// The pause between looks is half the time in which writers this fast would fill the disk.
	fastestBytes, fastestInodes = 1e9, 200e3 // a second
	shortestPause, longestPause = 10 * time.Millisecond, 100 * time.Millisecond

	// inodeCost is kernel memory that a tmpfs's size does not count.
	inodeCost = units.KiB
)

// A gauge follows the bytes or the inodes of a disk.
type gauge struct {
	used, limit int64
	rate        float64 // a second; it follows a rise at once, and a fall slowly
}

func (g *gauge) observe(used, limit int64, elapsed time.Duration) {
	const memory = 500 * time.Millisecond
	if elapsed > 0 {
		rise := float64(used-g.used) / max(elapsed, shortestPause).Seconds()
		g.rate = max(rise, g.rate*max(0, 1-elapsed.Seconds()/memory.Seconds()), 0)
	}
	g.used, g.limit = used, limit
}

func (g gauge) expected() int64 { return g.used + int64(g.rate*horizon.Seconds()) }

// presses reports whether a limit is too low.
func (g gauge) presses(limit int64) bool {
	fill := float64(g.used) / float64(limit)
	return fill >= crowded || fill >= begun && g.expected() > limit
}

func (g gauge) rests(limit int64) bool {
	return float64(g.used) <= roomy*float64(limit) && !g.presses(limit)
}

// raised returns the limit to have, given the most that it can be. A step too
// small to help is not taken, unless it is the last.
func (g gauge) raised(most, ceiling int64) int64 {
	want := min(max(2*g.limit, 2*g.expected()), most)
	if want <= g.limit || want < ceiling && want < g.limit+g.limit/32 {
		return g.limit
	}
	return want
}

func (g gauge) safePause(fastest float64) time.Duration {
	return time.Duration(float64(g.limit-g.used) / fastest / 2 * float64(time.Second))
}

// A policy decides the limits of one disk. It does no I/O and keeps nothing
// that matters, so a guard that is killed can begin again from what is mounted.
type policy struct {
	set     safedir.Limits
	ceiling int64

	bytes, inodes gauge
	looked        time.Time

	calm              time.Duration // how long it must rest before it goes back
	restless, settled time.Time     // when it last did not rest, and last went back
}

func (p *policy) observe(disk safedir.Tmpfs, now time.Time) {
	var elapsed time.Duration
	if !p.looked.IsZero() {
		elapsed = now.Sub(p.looked)
	}
	resized := disk.Limits != p.limits()
	p.bytes.observe(disk.Used.Size, disk.Size, elapsed)
	p.inodes.observe(disk.Used.Inodes, disk.Inodes, elapsed)
	if p.looked = now; resized || !p.bytes.rests(p.set.Size) || !p.inodes.rests(p.set.Inodes) {
		p.restless = now
	}
}

func (p *policy) limits() safedir.Limits {
	return safedir.Limits{Size: p.bytes.limit, Inodes: p.inodes.limit}
}

// top is the ceiling, with inodes in proportion.
func (p *policy) top() safedir.Limits {
	size := max(p.set.Size, p.ceiling/int64(os.Getpagesize())*int64(os.Getpagesize()))
	return safedir.Limits{Size: size, Inodes: int64(float64(p.set.Inodes) * (float64(size) / float64(p.set.Size)))}
}

// reach is the most that the limits can be when the disk may take room more bytes of memory.
func (p *policy) reach(room int64) safedir.Limits {
	top := p.top()
	return safedir.Limits{
		Size:   max(p.bytes.limit, min(top.Size, (p.bytes.used+room)/units.MiB*units.MiB)),
		Inodes: max(p.inodes.limit, min(top.Inodes, p.inodes.used+room/inodeCost)),
	}
}

func (p *policy) pressed() bool {
	return p.bytes.presses(p.bytes.limit) || p.inodes.presses(p.inodes.limit)
}

func (p *policy) isGrown() bool { return p.bytes.limit > p.set.Size || p.inodes.limit > p.set.Inodes }

// grown returns the limits for a disk that is pressed. New inodes take their
// memory out of the room first.
func (p *policy) grown(room int64) safedir.Limits {
	limits, top := p.limits(), p.top()
	if p.inodes.presses(limits.Inodes) {
		limits.Inodes = p.inodes.raised(p.reach(room).Inodes, top.Inodes)
		room -= (limits.Inodes - p.inodes.limit) * inodeCost
	}
	if p.bytes.presses(limits.Size) {
		limits.Size = p.bytes.raised(p.reach(room).Size, top.Size)
		if whole := limits.Size / units.MiB * units.MiB; limits.Size < top.Size && whole > p.bytes.limit {
			limits.Size = whole
		}
	}
	if limits != p.limits() && !p.isGrown() {
		if p.looked.Sub(p.settled) < relapse+p.calm {
			p.calm = min(2*max(p.calm, shortestCalm), longestCalm)
		} else {
			p.calm = shortestCalm
		}
	}
	return limits
}

// rested reports whether a grown disk should go back to its set size.
func (p *policy) rested() bool {
	return p.isGrown() && p.looked.Sub(p.restless) >= max(p.calm, shortestCalm)
}

// trimmed takes back growth that memory no longer covers, once it is short by more than slack.
func (p *policy) trimmed(room, slack int64) safedir.Limits {
	limits := p.limits()
	// The kernel refuses a size below what is in use, which may be rising.
	size := max(p.set.Size, (p.bytes.used+max(room, 0))/units.MiB*units.MiB+2*units.MiB)
	if limits.Size-size > slack {
		limits.Size = size
	}
	return limits
}

func (p *policy) pause() time.Duration {
	return max(shortestPause, min(p.bytes.safePause(fastestBytes), p.inodes.safePause(fastestInodes), longestPause))
}
