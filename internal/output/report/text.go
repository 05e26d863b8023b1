package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/pgtempest/pgtempest/internal/text/plain"
)

const textWidth = 100

type textWriter struct {
	strings.Builder
	Document
}

// Text writes the report for a ticket or a terminal.
func (d Document) Text() string {
	w := &textWriter{Document: d}
	w.wrap("", d.title)
	w.wrap("", d.subtitle)
	for _, s := range d.sections {
		fmt.Fprintf(w, "\n%s\n%s\n", s.title, strings.Repeat("=", len(s.title)))
		for _, b := range s.blocks {
			w.WriteByte('\n')
			b.text(w)
		}
	}
	return w.String()
}

// wrap indents the lines after the first as far as lead is wide.
func (w *textWriter) wrap(lead, text string) {
	indent := ansi.StringWidth(lead)
	for _, line := range plain.Wrap(plain.Line(text), max(textWidth-indent, 30), "") {
		fmt.Fprintln(w, strings.TrimRight(lead+line, " "))
		lead = strings.Repeat(" ", indent)
	}
}

func (p paragraph) text(w *textWriter) { w.wrap("", string(p)) }
func (h heading) text(w *textWriter)   { w.wrap("* ", string(h)) }

func (b bullets) text(w *textWriter) {
	for _, item := range b {
		w.wrap("  - ", item)
	}
}

func (c code) text(w *textWriter) {
	for _, line := range c {
		fmt.Fprintln(w, "    "+plain.Line(line))
	}
}

func (t table) text(w *textWriter) {
	rows, widths := append([][]string{t.titles}, t.rows...), make([]int, len(t.titles))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], ansi.StringWidth(plain.Line(cell)))
		}
	}
	for _, row := range rows {
		cells := []string{""}
		for i, cell := range row {
			cell = plain.Line(cell)
			gap := strings.Repeat(" ", widths[i]-ansi.StringWidth(cell))
			if i >= len(row)-t.numbers {
				cells = append(cells, gap+cell)
			} else {
				cells = append(cells, cell+gap)
			}
		}
		if last := len(cells) - 1; t.numbers == 0 {
			w.wrap(strings.Join(cells[:last], "  ")+"  ", cells[last])
		} else {
			fmt.Fprintln(w, strings.TrimRight(strings.Join(cells, "  "), " "))
		}
	}
}

func (p plot) text(w *textWriter) {
	bars := []rune("_▁▂▃▄▅▆▇█")
	line := slices.Repeat([]rune{' '}, min(len(p.peaks), 80))
	for i, peak := range p.peaks {
		column := &line[i*len(line)/len(p.peaks)]
		level := int(math.Ceil(8 * max(peak, 0) / p.highest))
		if !math.IsNaN(peak) && level > slices.Index(bars, *column) {
			*column = bars[min(level, 8)]
		}
	}
	from, to := w.axisLabel(w.from), w.axisLabel(w.to)
	fmt.Fprintf(w, "  %s (highest: %s)\n  |%s|\n", p.title, p.format(p.highest), string(line))
	fmt.Fprintf(w, "  %s%*s\n", from, max(len(line)+2-len(from), len(to)+1), to)
}

func (d Document) axisLabel(t time.Time) string {
	switch length := d.to.Sub(d.from); {
	case length < 10*time.Minute:
		return t.Format(time.TimeOnly)
	case d.from.YearDay() == d.to.YearDay() && length < 24*time.Hour:
		return t.Format("15:04")
	}
	return t.Format("Jan 2 15:04")
}
