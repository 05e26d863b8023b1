package status

import (
	"fmt"
	"math"
	"strings"

	"github.com/pgtempest/pgtempest/internal/output/figures"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/text/platform"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

const mostListed = 5

// A report is a block of lines for each section.
type report struct {
	strings.Builder
	snapshot *pgstat.Snapshot
	written  map[*figures.Section]bool
}

// Text writes a snapshot as a short report.
func Text(s pgstat.Snapshot) string {
	r := report{snapshot: &s, written: map[*figures.Section]bool{}}
	churn, host := s.Focused().Churn.Value, s.Host.Value
	subject, inWorst := s.Focus+"@"+s.Address, ""
	if s.Only == "" {
		subject, inWorst = "all databases at "+s.Address, " in database "+s.Focus
	}
	r.block("Server", figures.Server, fmt.Sprintf("%s, %s", subject, s.Server.Value))
	r.block("Temp files", figures.TempFiles, append(tempFileLines(s), hiddenLines(&s)...)...)
	if s.Only == "" {
		r.block("Databases", figures.Databases, databaseLines(s.Databases.Value)...)
	}
	r.block("Spills", figures.Spills, spillLines(s)...)
	created, truncated := units.Figure(churn.Created), units.Figure(churn.Truncated)
	rates := []string{fmt.Sprintf("about %s relations created and %s truncated a second%s", created, truncated, inWorst)}
	if why := whyChurnIsIncomplete(&s); why != "" {
		rates = append(rates, "incomplete "+why)
	}
	r.block("Churn", figures.Churn, rates...)
	r.block("RAM disks", figures.RAMDisks, each(ramDiskLine)(s.RAMDisks.Value)...)
	if len(s.Permanent.Value) > 0 {
		r.block("At risk", figures.Permanent, each(func(v pgstat.PermanentObject) string {
			return fmt.Sprintf("%s in database %s is permanent data in the RAM disk's tablespace", v.Name, v.Database)
		})(s.Permanent.Value)...)
	}
	r.block("Host", figures.Host, fmt.Sprintf("%s of %s memory available, %s swap in use",
		units.Bytes(host.AvailableBytes), units.Bytes(host.MemoryBytes), units.Bytes(host.SwapUsedBytes)))
	r.block("Catalogs", figures.Catalogs, each(func(c pgstat.Catalog) string {
		return fmt.Sprintf("%-13s %8s%s", c.Name, units.Bytes(c.Bytes), inWorst)
	})(firstFew(s.Focused().Catalogs.Value))...)
	waits := each(func(w pgstat.Wait) string { return fmt.Sprintf("%5.1f  %s", w.Sessions, w) })
	r.block("Waits", figures.Waits, waits(firstFew(s.Waits.Value.Average))...)
	r.block("Sessions", figures.Sessions, sessionLines(s.Sessions.Value)...)
	for _, f := range figures.All {
		if name := f.Section.Name; f.Text != "" && !r.written[f.Section] {
			r.block(strings.ToUpper(name[:1])+strings.ReplaceAll(name[1:], "_", " "), f.Section)
		}
	}
	return r.String()
}

// block writes a section's lines, and then a line with those of its figures that have a Text.
func (r *report) block(title string, section *figures.Section, lines ...string) {
	r.written[section] = true
	var phrases []string
	for _, f := range figures.All {
		if f.Section == section && f.Text != "" && !math.IsNaN(f.Of(r.snapshot)) {
			phrases = append(phrases, fmt.Sprintf(f.Text, f.Format(f.Of(r.snapshot))))
		}
	}
	switch state := section.Of(r.snapshot); {
	case !state.Known():
		lines = []string{"unknown: " + reason(state)}
	case len(phrases) > 0:
		lines = append(lines, strings.Join(phrases, ", "))
	case len(lines) == 0:
		lines = []string{"none"}
	}
	for _, line := range lines {
		fmt.Fprintf(r, "%-11s %s\n", title, plain.Line(line))
		title = ""
	}
}

// whyChurnIsIncomplete is about the worst database of which that is so. It is empty if there is none.
func whyChurnIsIncomplete(s *pgstat.Snapshot) string {
	for d := range s.Watched() {
		if d.EmptyingMissed != nil {
			return "in " + d.Name + ": " + d.EmptyingMissed.Error()
		}
	}
	return ""
}

func firstFew[T any](list []T) []T { return list[:min(len(list), mostListed)] }

func tempFileLines(s pgstat.Snapshot) []string {
	files, inRAM, onDisk := s.TempFiles.Value, "size unknown", "size unknown"
	if s.TempBytes.Known() {
		inRAM, onDisk = units.Bytes(s.TempBytes.Value.InRAM), units.Bytes(s.TempBytes.Value.OnDisk)
	}
	lines := []string{fmt.Sprintf("%s in RAM (%s), %s on disk (%s)", units.Count(files.InRAM), inRAM, units.Count(files.OnDisk), onDisk)}
	if left := s.Ownership.Value.Leftover; left.Files > 0 {
		lines = append(lines, amount(left)+" left by sessions that have ended")
	}
	return lines
}

func hiddenLines(s *pgstat.Snapshot) []string {
	for d := range s.Watched() {
		if why := d.Build.OrZero().Hides(platform.Files, platform.Catalog); why != nil {
			return []string{"in " + d.Name + ", " + why.Text}
		}
	}
	return nil
}

func databaseLines(databases []pgstat.Database) []string {
	lines := each(func(d pgstat.Database) string {
		if d.CatalogLock != nil {
			return d.Name + ": " + d.CatalogLock.Error()
		}
		return fmt.Sprintf("%s: busy sessions %s, cores %s, temp tables %s, churn %s, catalogs %s", d.Label(),
			orUnknown(d.Busy.Known(), units.Figure(d.Busy.Value)), orUnknown(d.CPU.Known(), units.Figure(d.CPU.Value)),
			orUnknown(d.TempBytes.Known(), units.Bytes(d.TempBytes.Value.Total())),
			orUnknown(d.Churn.Known(), units.Figure(d.Churn.Value.PerSecond())+"/s"),
			orUnknown(d.CatalogBytes.Known(), units.Bytes(d.CatalogBytes.Value)))
	})(firstFew(databases))
	if rest := len(databases) - len(lines); rest > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", rest))
	}
	return lines
}

func amount(u pgstat.Usage) string {
	return fmt.Sprintf("%s (%s)", units.Plural(u.Files, "file"), units.Bytes(u.Bytes))
}

func ramDiskLine(d pgstat.RAMDisk) string {
	line := fmt.Sprintf("%s of %s, %s of %s inodes", units.Bytes(d.UsedBytes), units.Bytes(d.SizeBytes), units.Count(d.InodesUsed),
		units.Count(d.Inodes))
	if d.FullIn > 0 {
		line += ", full in about " + units.Duration(d.FullIn)
	}
	return strings.TrimPrefix(d.Database+": ", ": ") + line + ", at " + d.Path
}

func sessionLines(sessions []pgstat.Session) []string {
	var lines []string
	for _, s := range firstFew(sessions) {
		if s.TempKnown && s.TempFiles.Total() == 0 && len(lines) > 0 {
			break // the largest holders come first
		}
		holds := "temp files unknown"
		if s.TempKnown {
			holds = amount(pgstat.Usage{Files: s.TempFiles.Total(), Bytes: s.TempBytes.Total()})
		}
		who := strings.Trim(s.User+strings.TrimSuffix(" in "+s.Database, " in ")+", "+s.State, ", ")
		lines = append(lines, fmt.Sprintf("pid %d (%s): %s", s.PID, who, holds))
	}
	if rest := len(sessions) - len(lines); rest > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", rest))
	}
	return lines
}

func spillLines(s pgstat.Snapshot) []string {
	now := amount(s.Spills.Value.Usage)
	if bytes := s.Spills.Value.SlotBytes; bytes > 0 {
		now += ", and " + units.Bytes(bytes) + " of logical decoding"
	}
	bytes, files := s.Spilling.OrZero().Rates()
	if bytes < 1 {
		return []string{now}
	}
	lines := []string{fmt.Sprintf("%s in %s a second; on disk now: %s", units.Bytes(int64(bytes)), units.PluralFigure(files, "file"), now)}
	for _, one := range firstFew(s.Spilling.Value.Spillers) {
		line := fmt.Sprintf("%s/s in %s", units.Bytes(int64(one.BytesPerSecond)), one.Database)
		switch {
		case one.Slot != "":
			line += ", by slot " + one.Slot
		case one.Role != "":
			line += ", by " + one.String()
		}
		lines = append(lines, strings.TrimSuffix(line+": "+one.Kind, ": "))
	}
	return lines
}
