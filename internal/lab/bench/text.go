package bench

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// Lines draws the report as plain text, the conclusion first. It needs 76
// columns. With fewer, it first leaves out the bars and then cuts the lines.
func (r Report) Lines(width int, ascii bool) []string {
	const widest = 100
	p := page{width: max(1, min(width, widest)), ascii: ascii}
	p.paragraph(r.conclusion())
	p.line("")
	p.columns("", "", "per second", "p99 latency", "disk writes", "kernel CPU")
	for _, result := range r.Workloads {
		p.result(result)
	}
	if len(r.Levers) > 0 {
		p.line("")
		p.line("Levers: the pooled workload with one thing changed")
		for _, lever := range r.Levers {
			p.lever(lever, r.Levers[0].Ratio)
		}
	}
	p.line("")
	for _, note := range r.notes(p.plusMinus()) {
		p.paragraph(note)
	}
	return p.lines
}

func (r Report) conclusion() string {
	const noisyPercent = 15
	var best Result
	noisy := 0
	count := map[Verdict]int{}
	for _, result := range r.Workloads {
		count[result.Verdict]++
		if result.Verdict == WithinNoise && max(result.Disk.PerSecond.percent(), result.RAM.PerSecond.percent()) > noisyPercent {
			noisy++
		}
		if result.Verdict == Faster && result.Ratio > best.Ratio {
			best = result
		}
	}
	text := "A RAM disk made no workload measurably faster here."
	if count[Faster] > 0 {
		text = fmt.Sprintf("A RAM disk made %d of %s faster here, by up to %.2fx.",
			count[Faster], units.Plural(int64(len(r.Workloads)), "workload"), best.Ratio)
	}
	if count[Slower] > 0 {
		text += fmt.Sprintf(" It made %d slower.", count[Slower])
	}
	if noisy > 0 {
		text += fmt.Sprintf(" In %s the rounds varied enough to hide a real gain: measure at a quieter time, or with more --rounds.",
			units.Plural(int64(noisy), "workload"))
	}
	return text
}

func (r Report) notes(plusMinus string) []string {
	notes := []string{fmt.Sprintf("PostgreSQL %s, %s, %s. Medians of %d interleaved rounds; %s is half their range. "+
		"Writes (the whole device's) and kernel CPU are for one operation.",
		units.Version(r.VersionNum), plain.Line(r.FileSystem), units.Plural(int64(r.CPUs), "CPU"), r.Rounds, plusMinus)}
	for _, result := range r.Workloads {
		note := latencyNotes[result.LatencyOf]
		if note.mark != "" && !slices.Contains(notes, note.mark+" "+note.text) {
			notes = append(notes, note.mark+" "+note.text)
		}
	}
	if r.WALElsewhere {
		notes = append(notes, "Your server keeps its WAL on another file system; "+
			"the benchmark kept it with the data, so commits may cost more or less than here.")
	}
	if slices.Contains(r.Settings, Setting{"fsync", "off"}) {
		notes = append(notes, "fsync is off on your server, and so it was here.")
	}
	return notes
}

var latencyNotes = map[LatencyOf]struct{ mark, text string }{
	OfBystander: {"(a)", "The latency is that of a bystander's query on an ordinary table."},
	OfTruncate:  {"(b)", "The latency is that of the TRUNCATE alone."},
}

// A page collects lines of one width.
type page struct {
	width int
	ascii bool
	lines []string
}

func (p *page) line(text string) {
	p.lines = append(p.lines, strings.TrimRight(ansi.Truncate(text, p.width, ""), " "))
}

func (p *page) paragraph(text string) {
	for _, line := range plain.Wrap(text, p.width, "") {
		p.line(line)
	}
}

func (p *page) result(result Result) {
	title, gain := plain.Line(result.Title)+" "+latencyNotes[result.LatencyOf].mark, result.String()
	p.line(title + strings.Repeat(" ", max(1, p.width-len(title)-len(gain))) + gain)
	most := max(result.Disk.PerSecond.Median, result.RAM.PerSecond.Median)
	row := func(name string, m Measures) {
		p.columns(name, Bar(m.PerSecond.Median/most, p.width-figuresWidth, p.ascii), p.figure(&m.PerSecond, rate),
			p.figure(&m.P99Seconds, p.duration), p.figure(m.WrittenBytes, size), p.figure(m.KernelSeconds, p.duration))
	}
	row("disk", result.Disk)
	row("RAM", result.RAM)
}

const figuresWidth = 7 + 14 + 14 + 15 + 14 // all of a row but its bar

func (p *page) columns(name, bar, rate, latency, writes, kernel string) {
	p.line(fmt.Sprintf("  %-5s%-*s%14s%14s%15s%14s", name, max(0, p.width-figuresWidth), bar, rate, latency, writes, kernel))
}

func (p *page) lever(lever Lever, best float64) {
	const beside = 2 + 27 + 14 + 14
	width := max(0, p.width-beside)
	bar := Bar(lever.Ratio/best, width, p.ascii)
	p.line(fmt.Sprintf("  %-27s%-*s%14s%14s", plain.Line(lever.Title), width, bar, p.figure(&lever.PerSecond, rate), lever.Gain))
}

// String writes the gain. It gives no figure if the difference is only noise.
func (g Gain) String() string {
	switch g.Verdict {
	case Faster:
		return fmt.Sprintf("%.2fx faster", g.Ratio)
	case Slower:
		return fmt.Sprintf("%.2fx slower", 1/g.Ratio)
	}
	return "within noise"
}

func (p *page) figure(s *Spread, write func(float64) string) string {
	if s == nil {
		return "unknown"
	}
	spread := "wide"
	if percent := s.percent(); percent < 99.5 {
		spread = fmt.Sprintf("%s%.0f%%", p.plusMinus(), percent)
	}
	return fmt.Sprintf("%s %5s", write(s.Median), spread)
}

func (p *page) plusMinus() string {
	if p.ascii {
		return "+-"
	}
	return "±"
}

func (p *page) duration(seconds float64) string {
	switch {
	case seconds >= 0.9995:
		return units.Figure(seconds) + " s"
	case seconds >= 0.9995e-3:
		return units.Figure(seconds*1e3) + " ms"
	case p.ascii:
		return units.Figure(seconds*1e6) + " us"
	}
	return units.Figure(seconds*1e6) + " µs"
}

func rate(perSecond float64) string {
	if perSecond < 100 {
		return units.Figure(perSecond)
	}
	return units.Count(int64(math.Round(perSecond)))
}

func size(bytes float64) string { return units.Bytes(int64(math.Round(bytes))) }

// Bar draws a share, from 0 to 1, of a width.
func Bar(share float64, width int, ascii bool) string {
	eighths := int(math.Round(min(max(share, 0), 1) * float64(max(width, 0)) * 8))
	if ascii {
		return strings.Repeat("#", (eighths+4)/8)
	}
	return strings.Repeat("█", eighths/8) + []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8]
}
