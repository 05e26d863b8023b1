package proof

import (
	"fmt"
	"math"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/profile"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Comparison is a table, ready to show.
type Comparison struct {
	Rows  []Cost
	Notes []string
	// Complete is set if some database was seen at work on both sides.
	Complete bool
}

// A Cost is one line. Change is empty unless both sides are known.
type Cost struct{ Name, OnDisk, InRAM, Change string }

// leastSeconds is how long a side must be seen for. Less would show only noise.
const leastSeconds = 20

// Compare covers the databases that have a RAM disk in the snapshot, or all if none has.
func (l *Ledger) Compare(s *pgstat.Snapshot) Comparison {
	var both, some []Database
	for _, d := range l.Databases {
		if len(s.RAMDisks.Value) > 0 && !HasRAMDisk(s, d.Name) {
			continue
		}
		some = append(some, d)
		if d.Disk.Seconds >= leastSeconds && d.RAM.Seconds >= leastSeconds {
			both = append(both, d)
		}
	}
	c := Comparison{Complete: len(both) > 0}
	if c.Complete {
		some = both
	}
	disk, ram := total(some, c.Complete)
	const unit = 1000
	seconds := func(x float64) string { return fmt.Sprintf("%.2f s", x) }
	bytes := func(x float64) string { return units.Bytes(int64(x)) }
	count := func(x float64) string { return units.Count(int64(x + 0.5)) }
	for _, cost := range []struct {
		name   string
		of     func(Tally) float64
		format func(float64) string
	}{
		{"CPU for 1,000 relations", func(t Tally) float64 { return unit * t.CPU / t.Relations }, seconds},
		{"waits for 1,000 relations", func(t Tally) float64 { return unit * t.Waited / t.Relations }, seconds},
		{"disk writes for 1,000 relations", func(t Tally) float64 { return unit * t.Written / t.WrittenFor }, bytes},
		{"work: relations a second", func(t Tally) float64 { return t.Relations / t.Seconds }, count},
	} {
		cell := func(t Tally) string {
			switch {
			case t.Seconds == 0:
				return "not seen"
			case t.Seconds < leastSeconds:
				return "too few yet"
			case math.IsNaN(cost.of(t)):
				return "unknown"
			}
			return cost.format(cost.of(t))
		}
		row := Cost{Name: cost.name, OnDisk: cell(disk), InRAM: cell(ram)}
		if c.Complete {
			row.Change = change(cost.of(disk), cost.of(ram))
		}
		c.Rows = append(c.Rows, row)
	}
	seen := func(t Tally) string { return units.Duration(time.Duration(t.Seconds) * time.Second) }
	c.Rows = append(append(c.Rows, Cost{Name: "time seen at work", OnDisk: seen(disk), InRAM: seen(ram)}), l.profileRows()...)
	c.Notes = notes(some, c.Complete, disk, ram)
	return c
}

// total weighs each database's costs on disk by its work in RAM, so that a change in their mix does not pass for a gain.
func total(databases []Database, weighed bool) (disk, ram Tally) {
	var diskWork, ramWork float64
	for _, d := range databases {
		weight := 1.0
		if weighed {
			weight = d.RAM.Relations / d.Disk.Relations
		}
		disk, ram = disk.plus(d.Disk, weight), ram.plus(d.RAM, 1)
		diskWork, ramWork = diskWork+d.Disk.Relations/max(d.Disk.Seconds, 1), ramWork+d.RAM.Relations/max(d.RAM.Seconds, 1)
	}
	return disk.atRate(diskWork), ram.atRate(ramWork)
}

func (t Tally) plus(more Tally, weight float64) Tally {
	return Tally{
		Seconds: max(t.Seconds, more.Seconds), Relations: t.Relations + weight*more.Relations, CPU: t.CPU + weight*more.CPU,
		Waited: t.Waited + weight*more.Waited, Written: t.Written + weight*more.Written, WrittenFor: t.WrittenFor + weight*more.WrittenFor,
	}
}

// atRate scales a tally to so many relations a second, and leaves the costs for each as they are.
func (t Tally) atRate(work float64) Tally {
	if t.Relations == 0 {
		return t
	}
	return Tally{}.plus(t, work*t.Seconds/t.Relations)
}

func change(before, after float64) string {
	if !(before > 0) || math.IsNaN(after) {
		return ""
	}
	return fmt.Sprintf("%+d%%", int(math.Round(100*(after/before-1))))
}

func (l *Ledger) profileRows() []Cost {
	cell := func(inRAM bool, share func(Profile) float64) string {
		if p, ok := l.latestProfile(inRAM); ok {
			return profile.Percent(share(p))
		}
		return "not sampled"
	}
	row := func(name string, share func(Profile) float64) Cost {
		return Cost{Name: name, OnDisk: cell(false, share), InRAM: cell(true, share)}
	}
	return []Cost{
		row("server's CPU in file system", func(p Profile) float64 { return p.FileSystem }),
		row("server's CPU in tmpfs", func(p Profile) float64 { return p.Tmpfs }),
	}
}

func notes(databases []Database, complete bool, disk, ram Tally) []string {
	if len(databases) == 0 {
		return []string{"No work with temp tables has been seen yet. It is counted while the console or watch runs on the server's host."}
	}
	var names []string
	for _, d := range databases {
		names = append(names, d.Name)
	}
	lines := []string{"The costs are those of the sessions of " + diagnose.NameDatabases(names) +
		", for each 1,000 temp relations that they created or truncated. The shares of CPU are the whole server's."}
	const steady = 10 * time.Minute
	if complete && min(disk.Seconds, ram.Seconds) < steady.Seconds() {
		lines = append(lines, "With under ten minutes on a side, a small change can be chance. That is most true of the waits.")
	}
	if !complete && disk.Seconds < leastSeconds {
		lines = append(lines,
			fmt.Sprintf("To compare, the console or watch must see %d seconds of work before setup, and as much after it.", leastSeconds))
	}
	return lines
}
