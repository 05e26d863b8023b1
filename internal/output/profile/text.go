package profile

import (
	"fmt"
	"strings"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// A Row is one line of a table, in the command and in the console.
type Row struct {
	Name   string  `json:"name"`
	Share  float64 `json:"share"`
	Remark string  `json:"remark"`
}

// Summary says how busy the server was.
func Summary(p cpuprofile.Profile) string {
	summary := fmt.Sprintf("In %ss the server used %.2f cores: %.2f user, %.2f kernel.",
		units.Figure(p.Length.Seconds()), p.UserCores+p.KernelCores, p.UserCores, p.KernelCores)
	if p.WhyUnknown != "" {
		return summary
	}
	summary += " " + units.Plural(p.Samples, "sample")
	if p.Lost > 0 {
		summary += ", " + units.Count(p.Lost) + " lost"
	}
	return summary + "."
}

// Causes lists the overheads, each with its cure unless it is too small to matter.
func Causes(p cpuprofile.Profile) (rows []Row) {
	const worthCuring = 0.01
	for _, cause := range p.Shares.Ranked() {
		row := Row{Name: cause.String(), Share: p.Shares[cause]}
		if row.Share >= worthCuring {
			row.Remark = cause.Cure().String()
		}
		rows = append(rows, row)
	}
	return rows
}

// Functions lists the hottest functions, each with the share that most of its time counts for.
func Functions(p cpuprofile.Profile) (rows []Row) {
	for _, f := range p.Functions {
		row := Row{Name: f.Name, Share: f.Share}
		if f.InKernel {
			row.Name += " [k]"
		}
		if cause := f.Shares.Largest(); cause != cpuprofile.Other {
			row.Remark = cause.String()
		}
		rows = append(rows, row)
	}
	return rows
}

// Statements lists the kinds of statement, each with its largest overheads.
func Statements(p cpuprofile.Profile) (rows []Row) {
	for _, s := range p.Statements {
		var overheads []string
		for _, cause := range s.Shares.Ranked()[:2] {
			const worthNaming = 0.05
			if s.Shares[cause] >= worthNaming {
				overheads = append(overheads, units.Percent(s.Shares[cause])+" "+cause.String())
			}
		}
		rows = append(rows, Row{s.Name, s.Share, strings.Join(overheads, ", ")})
	}
	return rows
}

// Percent writes a share with one decimal.
func Percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

// Text is the output of the profile command.
func Text(p cpuprofile.Profile) string {
	if p.WhyUnknown != "" {
		return Summary(p) + "\nThe shares are unknown: " + plain.Line(p.WhyUnknown) + ".\n"
	}
	lines := []string{Summary(p), "", "Where the CPU goes"}
	for _, row := range Causes(p) {
		lines = append(lines, fmt.Sprintf("%7s  %s", Percent(row.Share), row.Name))
		if row.Remark != "" {
			lines = append(lines, "           "+row.Remark)
		}
	}
	table := func(title string, nameWidth int, rows []Row) {
		lines = append(lines, "", title)
		for _, row := range rows {
			lines = append(lines,
				strings.TrimRight(fmt.Sprintf("%7s  %-*s  %s", Percent(row.Share), nameWidth, plain.Line(row.Name), row.Remark), " "))
		}
	}
	const mostFunctions = 15
	table("By kind of statement", 14, Statements(p))
	table("Hottest functions ([k] is in the kernel)", 44, Functions(p)[:min(len(p.Functions), mostFunctions)])
	return strings.Join(lines, "\n") + "\n"
}
