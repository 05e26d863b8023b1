package autogrow

import (
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

const (
	// A disk grows at this fill, which is below that of any finding.
	growFill = 0.70
	// From this lower fill, it also grows if the measured rate would fill it within the horizon.
	forecastFill = 0.25
	horizon      = time.Second

	// It shrinks back once its use has stayed below this share of its set size for a delay.
	shrinkFill = 0.55
	// The delay doubles each time that the disk must grow again within regrowWindow.
	shortestShrinkDelay, longestShrinkDelay = 30 * time.Second, time.Hour
	regrowWindow                            = 10 * time.Minute

	// A runaway is cancelled between these fills, when the free room would last no longer than timeToStop.
	// Nobody knows where a statement will end, so one that would have fitted may be cancelled too.
	earliestCancelFill, latestCancelFill = 0.75, 0.90
	timeToStop                           = 500 * time.Millisecond

	// The pause between measurements is half the time in which writers this fast would fill the disk.
	fastestBytes, fastestInodes = 1e9, 200e3 // a second
	shortestPause, longestPause = 10 * time.Millisecond, 100 * time.Millisecond
	quietPause                  = 250 * time.Millisecond // the longest while nothing is being added
	hurriedPause                = 2 * time.Millisecond   // while a disk is about to be full
)

// A gauge follows either the bytes or the inodes of a disk.
type gauge struct {
	used, limit int64
	rate        float64 // a second; it follows a rise at once, and a fall slowly
}

func (g *gauge) observe(used, limit int64, elapsed time.Duration) {
	const decay = 500 * time.Millisecond
	if elapsed > 0 {
		rise := float64(used-g.used) / max(elapsed, shortestPause).Seconds()
		g.rate = max(rise, g.rate*max(0, 1-elapsed.Seconds()/decay.Seconds()), 0)
	}
	g.used, g.limit = used, limit
}

func (g gauge) fill() float64   { return units.Share(g.used, g.limit) }
func (g gauge) free() int64     { return g.limit - g.used }
func (g gauge) forecast() int64 { return g.used + int64(g.rate*horizon.Seconds()) }

// isTight reports whether a limit is too low for the present use.
func (g gauge) isTight(limit int64) bool {
	fill := units.Share(g.used, limit)
	return fill >= growFill || fill >= forecastFill && g.forecast() > limit
}

// isNearlyFull reports whether new temp tables should keep off a disk that cannot grow.
func (g gauge) isNearlyFull() bool { return g.fill() >= diagnose.FillWarning || g.isRunningOut() }

// isRunningOut reports whether a runaway must be stopped now. The faster it writes, the earlier that is.
func (g gauge) isRunningOut() bool {
	return g.fill() >= latestCancelFill || g.fill() >= earliestCancelFill && float64(g.free()) < g.rate*timeToStop.Seconds()
}

// fitsEasily reports whether the present use would leave plenty of room under a limit.
func (g gauge) fitsEasily(limit int64) bool {
	return units.Share(g.used, limit) <= shrinkFill && !g.isTight(limit)
}

// nextLimit at least doubles the limit, but not past reachable. It skips a step
// that is too small to help, unless that step reaches the ceiling.
func (g gauge) nextLimit(reachable, ceiling int64) int64 {
	want := min(max(2*g.limit, 2*g.forecast()), reachable)
	if want <= g.limit || want < ceiling && want < g.limit+g.limit/32 {
		return g.limit
	}
	return want
}

func (g gauge) safePause(fastest float64) time.Duration {
	return time.Duration(float64(g.free()) / fastest / 2 * float64(time.Second))
}

// A policy decides the limits of one disk. It does no I/O and needs no saved
// state, so a new grower can carry on from whatever is mounted.
type policy struct {
	bytes, inodes gauge
	isGrown       bool

	observedAt  time.Time
	busyAt      time.Time // when it was last resized, or too full for its set size
	shrunkAt    time.Time
	shrinkDelay time.Duration
}

func (p *policy) observe(disk safedir.Tmpfs, set safedir.Limits, now time.Time) {
	var elapsed time.Duration
	if !p.observedAt.IsZero() {
		elapsed = now.Sub(p.observedAt)
	}
	resized := disk.Limits != p.limits()
	p.bytes.observe(disk.Used.Size, disk.Size, elapsed)
	p.inodes.observe(disk.Used.Inodes, disk.Inodes, elapsed)
	p.observedAt, p.isGrown = now, disk.Size > set.Size || disk.Inodes > set.Inodes
	if resized || !p.bytes.fitsEasily(set.Size) || !p.inodes.fitsEasily(set.Inodes) {
		p.busyAt = now
	}
}

func (p *policy) limits() safedir.Limits {
	return safedir.Limits{Size: p.bytes.limit, Inodes: p.inodes.limit}
}

func (p *policy) tmpfs() safedir.Tmpfs {
	return safedir.Tmpfs{Limits: p.limits(), Used: safedir.Limits{Size: p.bytes.used, Inodes: p.inodes.used}}
}

func (p *policy) needsRoom() bool {
	return p.bytes.isTight(p.bytes.limit) || p.inodes.isTight(p.inodes.limit)
}

// grown returns the next limits for a disk that needs room. New inodes get their share of the spare memory first.
func (p *policy) grown(ceiling safedir.Limits, spare int64) safedir.Limits {
	limits := p.limits()
	if p.inodes.isTight(limits.Inodes) {
		limits.Inodes = p.inodes.nextLimit(protection.ReachableLimits(p.tmpfs(), ceiling, spare).Inodes, ceiling.Inodes)
		spare -= (limits.Inodes - p.inodes.limit) * protection.InodeCost
	}
	if p.bytes.isTight(limits.Size) {
		limits.Size = p.bytes.nextLimit(protection.ReachableLimits(p.tmpfs(), ceiling, spare).Size, ceiling.Size)
		whole := limits.Size / units.MiB * units.MiB
		if limits.Size < ceiling.Size && whole > p.bytes.limit {
			limits.Size = whole
		}
	}
	if limits != p.limits() && !p.isGrown {
		if p.observedAt.Sub(p.shrunkAt) < regrowWindow+p.shrinkDelay {
			p.shrinkDelay = min(2*max(p.shrinkDelay, shortestShrinkDelay), longestShrinkDelay)
		} else {
			p.shrinkDelay = shortestShrinkDelay
		}
	}
	return limits
}

// shouldShrink reports whether a grown disk should go back to its set size.
func (p *policy) shouldShrink() bool {
	return p.isGrown && p.observedAt.Sub(p.busyAt) >= max(p.shrinkDelay, shortestShrinkDelay)
}

// trimmed returns the limits without the growth that spare memory no longer covers. A shortfall within slack is ignored.
func (p *policy) trimmed(setSize, spare, slack int64) safedir.Limits {
	limits := p.limits()
	// The use may be rising, and a runaway must be stopped before the disk is full.
	margin := max(2*units.MiB, min(p.bytes.used/8, slack))
	size := max(setSize, (p.bytes.used+max(spare, 0)+margin)/units.MiB*units.MiB)
	if limits.Size-size > slack {
		limits.Size = size
	}
	return limits
}

func (p *policy) pause() time.Duration {
	if float64(p.bytes.free()) < p.bytes.rate*(timeToStop/2).Seconds() {
		return hurriedPause
	}
	longest := longestPause
	if p.bytes.rate < 1 && p.inodes.rate < 1 {
		longest = quietPause
	}
	return max(shortestPause, min(p.bytes.safePause(fastestBytes), p.inodes.safePause(fastestInodes), longest))
}
