package churn

import "github.com/pgtempest/pgtempest/internal/host/fileevents"

// cycles counts the truncations of a watched file, whose events do not tell them from writes.
//
// The server closes a file when it has truncated it, so each change that is followed by a close may be one. But an INSERT that
// is followed by ANALYZE looks the same. Two things tell them apart. Outside a transaction block, a truncated file is
// opened and closed once more, to measure it. And an index that has been emptied must be read before it can be filled.
type cycles struct {
	closesDue          int
	read, lastWasAFill bool
	total, taken       tally
}

// A tally is the changes that were closed once, those closed twice, and the fills whose truncation was a cycle of its own.
type tally struct{ once, twice, fills int64 }

func (c *cycles) note(op fileevents.Op) {
	switch {
	case op == fileevents.Read:
		c.read = true
	case op == fileevents.Modified:
		c.closesDue = 2
	case op == fileevents.Closed && c.closesDue == 2:
		if c.lastWasAFill && !c.read {
			c.total.fills++
		}
		c.closesDue, c.total.once, c.lastWasAFill, c.read = 1, c.total.once+1, c.read, false
	case op == fileevents.Closed && c.closesDue == 1:
		c.closesDue, c.total.twice = 0, c.total.twice+1
	}
}

func (c *cycles) closesTwice() bool { return c.total.twice > c.total.once/4 }

// take returns the truncations since the last time.
func (c *cycles) take() float64 {
	now, before := c.total, c.taken
	if c.taken = now; c.closesTwice() {
		return float64(now.twice - before.twice)
	}
	return float64(now.once - before.once - (now.fills - before.fills))
}
