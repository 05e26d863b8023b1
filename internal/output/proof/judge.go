package proof

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// Rows judges every change that was seen, the oldest first.
func (l *Ledger) Rows() (rows []Row) {
	for _, old := range l.Old {
		if old.RAM.Seconds > 0 {
			rows = append(rows, old.row())
		}
	}
	for i := range l.Trials {
		t := &l.Trials[i]
		row := Row{Database: t.Database, Change: t.Change, At: t.At, Undone: t.Undone, Lasting: t.Lasts, Verdict: CannotTell}
		if row.Reason = t.obstacle(l.Trials[:i]); row.Reason == "" {
			t.judge(&row)
		}
		rows = append(rows, row)
	}
	return rows
}

// obstacle says why there is nothing to compare, or is empty.
func (t *Trial) obstacle(earlier []Trial) string {
	unfinished := lists.Find(earlier, func(e Trial) bool { return e.Database == t.Database && e.Until.Equal(t.At) && e.pending() })
	before, after := t.Before.sum(), t.After.sum()
	switch {
	case !t.Before.enough():
		return fmt.Sprintf("It takes %d s of the database's work before the change, and %.0f s were seen.", leastSeconds, before.Seconds)
	case t.After.enough() && unfinished != nil:
		return fmt.Sprintf("The change before it (%s) had not reached the sessions yet, so the two cannot be told apart.",
			unfinished.Change.Words())
	case t.After.enough() && min(before.Time.User, after.Time.User, before.Done.Transactions, after.Done.Transactions) <= 0:
		return "No finished work was counted on one side of the change. A transaction counts only when it ends."
	case t.After.enough():
		return ""
	case !t.Until.IsZero():
		return fmt.Sprintf("The database was changed again before %d s of work had been seen with this change.", leastSeconds)
	case t.pending() && t.Change == RAMDisk:
		return "The sessions that do the work still have their temp tables on disk. The count begins when they have reconnected."
	case t.pending():
		return "The sessions that do the work connected before the change. The count begins when they have reconnected."
	}
	return fmt.Sprintf("It takes %d s of the database's work after the change, and %.0f s were seen so far. "+
		"The service, watch or the console must run to count it.", leastSeconds, after.Seconds)
}

// A unit is a kind of work that is counted exactly. Temp relations are none, since
// file events can be lost. But each writes rows of the catalogs, and those count.
type unit struct {
	name  string
	count figure
	// fewest is how many matter, for a second of CPU. Stray is how many a second may be autovacuum's, or our own.
	fewest, stray float64
}

var (
	rowsWritten  = unit{"row written", func(s Span) float64 { return s.Done.RowsWritten }, 5e3, 10}
	rowsRead     = unit{"row read", func(s Span) float64 { return s.Done.RowsRead }, 5e5, 1000}
	transactions = unit{"transaction", func(s Span) float64 { return s.Done.Transactions }, 0, 1}
)

func cpu(s Span) float64      { return s.Time.CPU }
func ticks(s Span) float64    { return s.Time.User + s.Time.Kernel }
func inUser(s Span) float64   { return s.Time.User }
func inKernel(s Span) float64 { return s.Time.Kernel }
func waited(s Span) float64   { return s.Time.Waited }
func busy(s Span) float64     { return s.Time.CPU + s.Time.Waited }
func seconds(s Span) float64  { return s.Seconds }

// units gives those that matter on either side. The first was seen on both.
func (t *Trial) units() []unit {
	before, after := t.Before.sum(), t.After.sum()
	found := lists.Filter([]unit{rowsWritten, rowsRead, transactions}, func(u unit) bool {
		deadRowsCount := u.name == rowsRead.name && t.Change == Vacuuming
		return !deadRowsCount && max(u.count(before)/cpu(before), u.count(after)/cpu(after)) >= u.fewest
	})
	if min(found[0].count(before), found[0].count(after)) <= 0 {
		slices.Reverse(found)
	}
	return found
}

// judge takes two measures, and its range holds both.
//
// The CPU for each unit of work is exact, but a load can fake it: a paced one takes a quarter less for each unit at four
// times the rate, and a busy neighbour slows everything. Those leave the kernel's share of the CPU as it was, and our changes
// do not. That share alone is faked by another mix of work. Then the units disagree, and any weighing of them lies in between.
//
// Waits are in neither measure, because they grow with the load.
func (t *Trial) judge(row *Row) {
	const (
		drift        = 0.03 // is allowed to any measure, and as much again for each doubling of the rate
		sameLoad     = 1.5  // in rate
		sameMix      = 1.2
		noDifference = 0.15
		farthest     = 100
		// oneSided turns a margin into that of a test in one direction, which the other measure has chosen.
		oneSided = 0.78
		// Under the same load only a busy neighbour is left to rule out, and weaker evidence does that.
		secondWitness = 0.3
	)
	before, after, kinds := t.Before.sum(), t.After.sum(), t.units()
	each, rate := t.change(cpu, kinds[0].count, counted), t.change(kinds[0].count, seconds, counted).ratio
	each.margin += drift + before.Time.Guessed/cpu(before) + after.Time.Guessed/cpu(after)
	least, most := each.ratio, each.ratio
	for _, u := range kinds {
		ratio := min(max(t.change(cpu, u.count, counted).ratio, 1.0/farthest), farthest)
		slack := 1 + u.stray/max(u.count(before)/before.Seconds, u.count(after)/after.Seconds)
		least, most = min(least, ratio*slack), max(most, ratio/slack)
	}
	steady := max(rate, 1/rate) < sameLoad && most/least < sameMix
	low, high := estimate{least, each.margin}.low(), estimate{most, each.margin}.high()

	// The part of the CPU that the change leaves alone measures the work. A RAM disk acts only in the kernel.
	// The others may act outside it, and then the kernel's part is too small to do more than confirm.
	share := t.change(ticks, inUser, sampled)
	share.margin *= oneSided
	actsOutside := t.Change != RAMDisk && steady && (share.ratio < 1) != (each.ratio < 1) && min(inKernel(before), inKernel(after)) > 0
	if actsOutside {
		share = t.change(ticks, inKernel, sampled)
	}
	if steady && t.Change == RAMDisk {
		share.margin *= secondWitness / oneSided
	}
	share.margin += drift * (1 + math.Abs(math.Log2(rate)))
	if !actsOutside || each.ratio > 1 {
		low = min(low, share.low())
	}
	if !actsOutside || each.ratio < 1 {
		high = max(high, share.high())
	}
	row.Ratio, row.Low, row.High = each.ratio, max(low, 1.0/farthest), min(high, farthest)
	if !steady {
		row.Ratio = share.ratio
	}

	row.Reason = fmt.Sprintf("The kernel's share of the database's CPU went from %s to %s, and the CPU for each %s changed by %+.0f%%. "+
		"That is from %s of work before, and %s after.",
		units.Percent(inKernel(before)/ticks(before)), units.Percent(inKernel(after)/ticks(after)), kinds[0].name, 100*(each.ratio-1),
		units.Duration(time.Duration(before.Seconds)*time.Second), units.Duration(time.Duration(after.Seconds)*time.Second))
	waitsMoved := t.change(busy, cpu, sampled).moved() && math.Abs(waited(before)/busy(before)-waited(after)/busy(after)) > noDifference
	if waitsMoved {
		row.Reason += fmt.Sprintf(" Waits for locks and I/O, which are not in the figure, went from %s to %s of its time.",
			units.Percent(waited(before)/busy(before)), units.Percent(waited(after)/busy(after)))
	}
	switch {
	case most/least >= sameMix:
		row.Reason += " The mix of work was not the same, which widens the range."
	case !steady:
		row.Reason += fmt.Sprintf(" The load was %.2g times what it had been, which widens the range.", rate)
	}
	switch {
	case row.High < 1:
		row.Verdict = Gain
	case row.Low > 1:
		row.Verdict = Worse
	case row.Low > 1-noDifference && row.High < 1+noDifference && !waitsMoved:
		row.Verdict = NoChange
	case steady && !waitsMoved:
		row.Reason += " The range is too wide for a verdict."
	}
}
