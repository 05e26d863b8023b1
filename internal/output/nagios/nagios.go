// Package nagios judges a snapshot as a Nagios or Icinga plugin does: in one
// line with performance data, and an exit code.
package nagios

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A State is a verdict. Its value is the exit code.
type State int

// The states, as the plugin interface numbers them.
const (
	OK State = iota
	Warning
	Critical
	Unknown
)

func (s State) String() string { return [...]string{"OK", "WARNING", "CRITICAL", "UNKNOWN"}[s] }

// rank orders states by urgency: a known problem matters more than Unknown.
func (s State) rank() int { return [...]int{OK: 0, Unknown: 1, Warning: 2, Critical: 3}[s] }

// Limits say what counts.
type Limits struct {
	Fill    Threshold // percent of a RAM disk's bytes or inodes
	Files   Threshold // temp-table files on disk
	Catalog Threshold // bytes of the largest catalog
	// NeedsFill is set if the operator gave Fill. Otherwise RAM disks that are out of reach are only not checked.
	NeedsFill bool
	Ignored   []string // ids of findings, or AllFindings
}

// AllFindings stands for every id in [Limits.Ignored].
const AllFindings = "all"

func (l Limits) ignores(id string) bool {
	return slices.Contains(l.Ignored, id) || slices.Contains(l.Ignored, AllFindings)
}

// A Result is a verdict with its reasons, worst first.
type Result struct {
	remarks     []remark
	unchecked   string // which rules could not be checked, and why
	performance []string
}

type remark struct {
	state State
	text  string // empty if it only sets the state
}

// Failure is the result of a check that could not be made.
func Failure(err error) Result { return Result{remarks: []remark{{Unknown, err.Error()}}} }

// Judge weighs a snapshot, its findings, and the rules that could not be checked.
// A figure that has a threshold and cannot be read is Unknown.
func Judge(s pgstat.Snapshot, findings []diagnose.Finding, unchecked map[string]diagnose.Gap, limits Limits) Result {
	var r Result
	if !s.Server.Known() {
		r.remark(Unknown, "%s", cmp.Or(s.Server.Missing.Error(), "the server has not answered"))
	}
	for _, lock := range diagnose.CatalogLocks(&s) {
		r.remark(Critical, "%s", lock)
	}
	fillState := OK
	if why := s.RAMDisks.Missing; !isOutOfReach(why) || limits.NeedsFill {
		fillState = r.fill(s, limits.Fill)
	}
	for _, f := range findings {
		state := [...]State{diagnose.Info: OK, diagnose.Warning: Warning, diagnose.Critical: Critical}[f.Severity]
		saidAlready := f.ID == diagnose.RAMDiskFilling && state <= fillState
		if state != OK && !saidAlready && !limits.ignores(f.ID) {
			r.remark(state, "%s%s [%s]", label(s, f.Database), describe(f), f.ID)
		}
	}
	r.noteUnchecked(unchecked, limits)
	if readable(&r, s.TempFiles, "temp-table files", limits.Files) {
		files := s.TempFiles.Value
		r.remark(limits.Files.judge(float64(files.OnDisk)), "%s in RAM, %s on disk", units.Plural(files.InRAM, "temp file"),
			units.Count(files.OnDisk))
		r.measure("files_in_ram", float64(files.InRAM), "", Threshold{})
		r.measure("files_on_disk", float64(files.OnDisk), "", limits.Files)
	}
	r.largestCatalog(s, limits.Catalog)
	if s.TempBytes.Known() {
		r.measure("temp_bytes", float64(s.TempBytes.Value.Total()), "B", Threshold{})
	}
	if s.Spills.Known() {
		r.measure("spill_bytes", float64(s.Spills.Value.Bytes), "B", Threshold{})
	}
	if churn := s.Focused().Churn; churn.Known() {
		r.measure("churn_per_s", churn.Value.PerSecond(), "", Threshold{})
	}
	slices.SortStableFunc(r.remarks, func(a, b remark) int { return cmp.Compare(b.state.rank(), a.state.rank()) })
	return r
}

// isOutOfReach is true from another host. On the server's own, sudo would help.
func isOutOfReach(why *pgstat.Reason) bool {
	return why != nil && (why.Kind == pgstat.Remote || why.Kind == pgstat.NeedsGrant)
}

// describe adds what the summary lacks of the culprit and the cost.
func describe(f diagnose.Finding) string {
	text := f.Summary
	if culprit, ok := f.Culprit(); ok && !strings.Contains(text, culprit.String()) {
		text += ", from " + culprit.Name()
	}
	if f.Impact != nil {
		text += ": " + f.ImpactText()
	}
	return text
}

// label begins a remark about one database, unless the operator has named it.
func label(s pgstat.Snapshot, database string) string {
	if database == "" || database == s.Only {
		return ""
	}
	return database + ": "
}

func (r *Result) largestCatalog(s pgstat.Snapshot, threshold Threshold) {
	var largest pgstat.Catalog
	var in string
	for d := range s.Watched() {
		if d.Catalogs.At.IsZero() && d.Catalogs.Missing == nil && d.CatalogBytes.Known() {
			continue // its files have shown that they are all small
		}
		if !readable(r, d.Catalogs, label(s, d.Name)+"catalog sizes", threshold) {
			continue
		}
		for _, catalog := range d.Catalogs.Value {
			if largest.Name == "" || catalog.Bytes > largest.Bytes {
				largest, in = catalog, d.Name
			}
		}
	}
	if largest.Name != "" {
		r.remark(threshold.judge(float64(largest.Bytes)), "%s%s is %s", label(s, in), largest.Name, units.Bytes(largest.Bytes))
		r.measure("largest_catalog", float64(largest.Bytes), "B", threshold)
	}
}

// noteUnchecked names every rule that was not checked. Only a failed reading makes the state
// Unknown: a remote or unprivileged connection always has the same gaps, and nobody needs an alert for those.
func (r *Result) noteUnchecked(unchecked map[string]diagnose.Gap, limits Limits) {
	unchecked = maps.Clone(unchecked)
	maps.DeleteFunc(unchecked, func(id string, _ diagnose.Gap) bool { return limits.ignores(id) })
	groups := diagnose.GroupByReason(unchecked)
	if len(groups) == 0 {
		return
	}
	var ids []string
	for _, group := range groups {
		ids = append(ids, group.IDs...)
	}
	// The line has room for one reason, and a failure is the one to give. Next is a database that was left out.
	failed := slices.IndexFunc(groups, func(g diagnose.UncheckedGroup) bool { return g.Failed })
	leftOut := slices.IndexFunc(groups, func(g diagnose.UncheckedGroup) bool { return g.Partial })
	explained := groups[max(leftOut, 0)]
	if failed >= 0 {
		explained = groups[failed]
	}
	if len(groups) > 1 {
		explained.Reason = explained.IDs[0] + ": " + explained.Reason
	}
	r.unchecked = fmt.Sprintf("not checked: %s (%s)", strings.Join(ids, " "), explained.Reason)
	if failed >= 0 {
		r.remarks = append(r.remarks, remark{state: Unknown})
	}
}

func readable[T any](r *Result, section pgstat.Reading[T], name string, threshold Threshold) bool {
	if !section.Known() && threshold != (Threshold{}) {
		r.remark(Unknown, "cannot read %s: %s", name, cmp.Or(section.Missing.Error(), "no answer yet"))
	}
	return section.Known()
}

// fill measures each RAM disk against what it can grow to, and returns the worst state.
func (r *Result) fill(s pgstat.Snapshot, threshold Threshold) State {
	if !readable(r, s.RAMDisks, "RAM disks", threshold) {
		return OK
	}
	if len(s.RAMDisks.Value) == 0 {
		r.remark(OK, "no RAM disk")
		return OK
	}
	var mostSpace, mostInodes float64
	for _, disk := range diagnose.Disks(&s) {
		d := disk.Grown
		space, inodes := 100*units.Share(d.UsedBytes, d.SizeBytes), 100*units.Share(d.InodesUsed, d.Inodes)
		mostSpace, mostInodes = max(mostSpace, space), max(mostInodes, inodes)
		name := "RAM disk of " + cmp.Or(d.Database, d.Tablespace)
		if inodes > space && threshold.judge(inodes) != OK {
			r.remark(threshold.judge(inodes), "%s has used %.0f%% of %s inodes", name, inodes, units.Count(d.Inodes))
		} else {
			size := units.Bytes(d.SizeBytes)
			if d.SizeBytes > disk.Mounted.SizeBytes {
				size = "the " + size + " that it may grow to"
			}
			r.remark(threshold.judge(space), "%s is %.0f%% full (%s of %s)", name, space, units.Bytes(d.UsedBytes), size)
		}
	}
	r.measure("ram_disk_space", mostSpace, "%", threshold)
	r.measure("ram_disk_inodes", mostInodes, "%", threshold)
	return threshold.judge(max(mostSpace, mostInodes))
}

func (r *Result) remark(state State, format string, args ...any) {
	r.remarks = append(r.remarks, remark{state, fmt.Sprintf(format, args...)})
}

func (r *Result) measure(label string, value float64, unit string, threshold Threshold) {
	fields := []string{label + "=" + number(value) + unit, threshold.Warning.String(), threshold.Critical.String(), "0"}
	if unit == "%" {
		fields = append(fields, "100")
	}
	r.performance = append(r.performance, strings.Join(fields, ";"))
}

// State is the worst that was found.
func (r Result) State() State {
	if len(r.remarks) == 0 {
		return Unknown
	}
	return r.remarks[0].state
}

// String is the plugin's line. If something is wrong, it leaves out what is OK. It always says what was not checked.
func (r Result) String() string {
	const most = 3 // NRPE may cut a line at 1,024 bytes
	var texts []string
	for _, remark := range r.remarks {
		if remark.text != "" && (remark.state != OK || r.State() == OK) {
			texts = append(texts, remark.text)
		}
	}
	if len(texts) > most {
		texts = append(texts[:most], fmt.Sprintf("and %d more", len(texts)-most))
	}
	if r.unchecked != "" {
		texts = append(texts, r.unchecked)
	}
	// A bar would begin the performance data, and Nagios rewrites semicolons.
	line := "PGTEMPEST " + r.State().String() + " - " + strings.NewReplacer("|", "/", ";", ",").Replace(plain.Line(strings.Join(texts, ", ")))
	if len(r.performance) > 0 {
		line += " | " + strings.Join(r.performance, " ")
	}
	return line
}
