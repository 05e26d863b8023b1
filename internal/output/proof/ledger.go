// Package proof tells whether a change made a database's work cheaper.
//
// A [Meter] cuts each database's server time into spans, and a [Ledger] keeps them. The journal says when a change was made,
// which freezes the spans before it. [Ledger.Rows] compares those with the spans after it.
package proof

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
)

// A Ledger is all that the proof needs. Its lists of spans are replaced, and never changed.
type Ledger struct {
	Trials []Trial // the oldest first
	// Recent is each database's work since its last change: the "before" of the next.
	Recent   map[string]Spans
	Profiles []Profile // the oldest first
	Old      []OldTotals
}

// A Trial is one change in one database.
type Trial struct {
	Database string
	Change   Change
	Roles    []string
	Lasts    bool
	// Until is when the database was next changed, which ends After.
	At, Until, Undone time.Time
	// Pending is the last time that the work was done by sessions which the change had not reached.
	Pending       time.Time
	Before, After Spans
}

const (
	// settling is left out after a change, since sessions reconnect and caches fill.
	settling = 5 * time.Second
	// keptFor is how old a "before" may be.
	keptFor = 24 * time.Hour
)

// Follow takes the changes in some events of the journal. Those that it has taken already do no harm.
func (l *Ledger) Follow(events []state.Event) {
	for _, e := range events {
		switch c := e.Change; {
		case c == nil:
		case c.Undone:
			l.undo(c, e.At)
		case !slices.ContainsFunc(l.Trials, func(t Trial) bool { return t.is(c) && (t.At.Equal(e.At) || t.Lasts && t.standsAt(e.At)) }):
			before := l.Recent[c.Database].between(e.At.Add(-keptFor), e.At)
			l.end(c.Database, e.At)
			l.Trials = append(l.Trials,
				Trial{Database: c.Database, Change: Change(c.Name), Roles: c.Roles, Lasts: c.Lasts, At: e.At, Before: before})
			l.tidy()
		}
	}
}

func (t *Trial) is(c *state.Change) bool {
	return t.Change == Change(c.Name) && t.Lasts == c.Lasts && t.Database == cmp.Or(c.Database, t.Database)
}

func (t *Trial) standsAt(at time.Time) bool {
	return t.At.Before(at) && (t.Undone.IsZero() || t.Undone.After(at))
}

// pending reports whether the change had not reached the sessions when they were last seen.
func (t *Trial) pending() bool { return t.Pending.After(t.After.sum().To) }

func (l *Ledger) undo(c *state.Change, at time.Time) {
	for i := range l.Trials {
		if t := &l.Trials[i]; t.is(c) && t.standsAt(at) {
			t.Undone = at
			l.end(t.Database, at)
			l.tidy()
		}
	}
}

func (l *Ledger) end(database string, at time.Time) {
	for i := range l.Trials {
		if t := &l.Trials[i]; t.Database == database && t.Until.IsZero() && t.At.Before(at) {
			t.Until, t.After = at, t.After.between(t.At, at)
		}
	}
}

// tidy keeps what came before one change out of the "before" of the next, and bounds the ledger's size.
func (l *Ledger) tidy() {
	const mostTrials = 1000
	slices.SortStableFunc(l.Trials, func(a, b Trial) int { return a.At.Compare(b.At) })
	l.Trials = l.Trials[max(0, len(l.Trials)-mostTrials):]
	var latest time.Time
	for _, spans := range l.Recent {
		latest = later(latest, spans.sum().To)
	}
	for _, t := range l.Trials {
		if spans, ok := l.Recent[t.Database]; ok {
			l.Recent[t.Database] = spans.between(later(later(t.At, t.Undone).Add(settling), t.After.sum().From), latest)
		}
	}
	maps.DeleteFunc(l.Recent, func(_ string, spans Spans) bool { return latest.Sub(spans.sum().To) > keptFor })
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// add takes a span. Reached tells whether a change has reached the sessions that did its work.
func (l *Ledger) add(database string, span Span, reached func(*Trial) bool) {
	if span.From.Before(l.Recent[database].sum().To) {
		return // another program has counted it
	}
	for i := range l.Trials {
		t := &l.Trials[i]
		switch {
		case t.Database != database || !t.Until.IsZero():
		case span.From.Before(t.At.Add(settling)):
			return
		case t.After.sum().Seconds >= mostSeconds:
		case !reached(t):
			t.Pending = span.To
		case span.From.Sub(t.Pending) >= settling:
			t.After = t.After.with(span)
			l.setRecent(database, l.Recent[database].between(t.After[0].From, span.To))
		}
	}
	l.setRecent(database, l.Recent[database].with(span).latest())
}

func (l *Ledger) setRecent(database string, spans Spans) {
	if l.Recent == nil {
		l.Recent = map[string]Spans{}
	}
	l.Recent[database] = spans
}

// HasBefore reports whether a change that is made now could be judged.
func (l *Ledger) HasBefore(database string, now time.Time) bool {
	spans := l.Recent[database]
	return spans.enough() && now.Sub(spans.sum().To) < 5*time.Minute
}

// Clone returns a ledger that can be changed apart from this one.
func (l *Ledger) Clone() Ledger {
	return Ledger{slices.Clone(l.Trials), maps.Clone(l.Recent), slices.Clone(l.Profiles), slices.Clone(l.Old)}
}

// Merge takes what another program has counted. Both should have followed the journal.
func (l *Ledger) Merge(other Ledger) {
	for _, theirs := range other.Trials {
		i := slices.IndexFunc(l.Trials, func(t Trial) bool { return t.At.Equal(theirs.At) && t.Database == theirs.Database })
		if i < 0 {
			l.Trials = append(l.Trials, theirs)
			continue
		}
		t := &l.Trials[i]
		t.Until, t.Undone, t.Pending = later(t.Until, theirs.Until), later(t.Undone, theirs.Undone), later(t.Pending, theirs.Pending)
		t.Before, t.After = t.Before.join(theirs.Before).latest(), t.After.join(theirs.After)
	}
	for database, theirs := range other.Recent {
		l.setRecent(database, l.Recent[database].join(theirs).latest())
	}
	for _, theirs := range other.Old {
		if ours := lists.Find(l.Old, func(o OldTotals) bool { return o.Name == theirs.Name }); ours == nil {
			l.Old = append(l.Old, theirs)
		} else if theirs.RAM.Until.After(ours.RAM.Until) {
			*ours = theirs
		}
	}
	l.mergeProfiles(other.Profiles)
	l.tidy()
}
