package overflow

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// nearLimit is the fill, of what a disk can grow to, at which somebody must be told.
const nearLimit = 0.80

// Stretch gives each protected RAM disk the limits that it can grow to, since
// those decide whether it is in danger.
func Stretch(s pgstat.Snapshot, protections []Protection) pgstat.Snapshot {
	s.RAMDisks.Value = slices.Clone(s.RAMDisks.Value)
	for i := range s.RAMDisks.Value {
		d := &s.RAMDisks.Value[i]
		p, ok := Of(protections, d.Path)
		if !ok {
			continue
		}
		before := *d
		d.SizeBytes, d.Inodes = max(d.SizeBytes, p.Reach.Size), max(d.Inodes, p.Reach.Inodes)
		free, was := d.SizeBytes-d.UsedBytes, before.SizeBytes-d.UsedBytes
		if diagnose.ShortOfInodes(before) {
			free, was = d.Inodes-d.InodesUsed, before.Inodes-d.InodesUsed
		}
		d.FullIn = time.Duration(min(float64(d.FullIn)*float64(free)/float64(max(was, 1)), float64(1000*time.Hour)))
	}
	return s
}

// Of finds the protection of the RAM disk on a path.
func Of(protections []Protection, path string) (Protection, bool) {
	if i := slices.IndexFunc(protections, func(p Protection) bool { return p.Path == path }); i >= 0 {
		return protections[i], true
	}
	return Protection{}, false
}

// Rules is [diagnose.Steady] with the protections in mind: a burst that a disk
// can grow for is no finding, and a disk near the end of its growth is a critical one.
type Rules struct{ actual, stretched diagnose.Steady }

// Findings returns the findings of the next snapshot, worst first.
func (r *Rules) Findings(s pgstat.Snapshot, protections []Protection) []diagnose.Finding {
	isFilling := func(f diagnose.Finding) bool { return f.ID == diagnose.RAMDiskFilling }
	findings := r.actual.Findings(s)
	at := slices.IndexFunc(findings, isFilling)
	if at < 0 || len(protections) == 0 {
		return findings
	}
	// Only that one rule may take a disk for larger than it is.
	s = Stretch(s, protections)
	again := r.stretched.Findings(s)
	i := slices.IndexFunc(again, isFilling)
	if i < 0 {
		return slices.Delete(findings, at, at+1)
	}
	findings[at] = again[i]
	if d, ok := diagnose.Fullest(s); ok {
		if p, protected := Of(protections, d.Path); protected {
			p.explain(&findings[at], d)
		}
	}
	slices.SortStableFunc(findings, func(a, b diagnose.Finding) int { return cmp.Compare(b.Severity, a.Severity) })
	return findings
}

func (p Protection) explain(f *diagnose.Finding, d pgstat.RAMDisk) {
	limit := fmt.Sprintf("pgtempest watch grows it from %s up to its ceiling of %s, and no further", units.Bytes(p.Set), units.Bytes(p.Ceiling))
	advice := "Raise the --grow-to of pgtempest watch if memory allows. "
	if d.SizeBytes < p.Ceiling {
		limit = fmt.Sprintf("memory is too short for pgtempest watch to grow it past %s, though its ceiling is %s", units.Bytes(d.SizeBytes), units.Bytes(p.Ceiling))
		advice = "Memory is short, so free space first. "
	}
	f.Evidence, f.Remedy = append([]string{limit}, f.Evidence...), advice+f.Remedy
	if float64(d.UsedBytes) >= nearLimit*float64(d.SizeBytes) || d.Inodes > 0 && float64(d.InodesUsed) >= nearLimit*float64(d.Inodes) {
		f.Severity = diagnose.Critical
	}
}
