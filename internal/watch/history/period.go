package history

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/output/report"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// Period sums up a range of a recording, with the changes that a state directory has journaled.
// The recording may be nil. It returns how many samples there were.
func (r *Recording) Period(ctx context.Context, journal state.Dir, from, to time.Time, only string) (p *report.Period, samples int) {
	p = report.NewPeriod(from, to, only)
	var server subject
	if r != nil {
		server = r.subject
		for sample := range r.Stream(from, to) {
			samples++
			if ctx.Err() != nil {
				break
			}
			p.Add(&sample.Snapshot, sample.Findings)
		}
	}
	events, _ := journal.Tail(math.MaxInt) // a copy of a recording has no journal
	events = slices.DeleteFunc(events, func(e state.Event) bool { return e.Outcome == state.Begun || !server.Concerns(e) })
	for len(events) > 0 {
		steps := oneRun(events)
		text := describeRun(events[:steps])
		if only == "" || suits(only, events[0].Database, text) {
			p.AddChange(events[0].At, events[0].Command, text)
		}
		events = events[steps:]
	}
	return p, samples
}

// suits keeps other databases out of the report of one. If the journal has not stored an event's database, only its words can tell.
func suits(only, database, text string) bool {
	if database != "" {
		return database == only
	}
	namesIt := func(end string) bool { return strings.Contains(text+" ", " "+only+end) }
	namesAny := strings.Contains(text, "database ") || strings.Contains(text, "pid ")
	return !namesAny || slices.ContainsFunc([]string{" ", ". ", ", ", ": ", ")"}, namesIt)
}

// oneRun counts the first events that are the steps of one command.
func oneRun(events []state.Event) (steps int) {
	for steps = 1; steps < len(events); steps++ {
		last, next := events[steps-1], events[steps]
		if last.Command == "watch" || last.Outcome == state.Failed || next.Command != last.Command || next.At.Sub(last.At) > 2*time.Minute {
			break
		}
	}
	return steps
}

func describeRun(steps []state.Event) string {
	first, last := steps[0], steps[len(steps)-1]
	count := units.Plural(int64(len(steps)), "step")
	switch {
	case first.Command == "watch":
		return "Change by pgtempest watch: " + first.Title + "."
	case last.Outcome == state.Failed:
		return fmt.Sprintf("Change by pgtempest %s, which stopped at this step: %s.", last.Command, last.Title)
	case first.Command == "setup" || first.Command == "undo":
		return fmt.Sprintf("Change by pgtempest %s, in %s.", first.Command, count)
	case len(steps) == 1:
		return fmt.Sprintf("Change by pgtempest %s: %s.", first.Command, first.Title)
	}
	return fmt.Sprintf("Change by pgtempest %s, in %s. The first: %s.", first.Command, count, first.Title)
}

// Since returns the time of the first sample after earliest, or otherwise if there is none. The recording may be nil.
func (r *Recording) Since(earliest, otherwise time.Time) time.Time {
	if r != nil {
		sample, ok := r.After(earliest)
		if ok && sample.Snapshot.TakenAt.Before(otherwise) {
			return sample.Snapshot.TakenAt
		}
	}
	return otherwise
}
