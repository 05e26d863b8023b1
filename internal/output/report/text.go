package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/pgtempest/pgtempest/internal/text/plain"
)

const textWidth = 100

type textWriter struct{ strings.Builder }

// Text writes the report for a ticket or a terminal.
func (d Document) Text() string {
	w := &textWriter{}
	w.wrap("", d.title)
	w.wrap("", d.subtitle)
	for _, s := range d.sections {
		if s.title != "" {
			fmt.Fprintf(w, "\n%s\n%s\n", s.title, strings.Repeat("=", len(s.title)))
		}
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
	rows, widths := append([][]string{t.titles}, t.rows...), make([]int, len(t.titles)-1)
	for _, row := range rows {
		for i := range widths {
			widths[i] = max(widths[i], ansi.StringWidth(plain.Line(row[i])))
		}
	}
	for _, row := range rows {
		cells := []string{""}
		for i, width := range widths {
			cell := plain.Line(row[i])
			if gap := strings.Repeat(" ", width-ansi.StringWidth(cell)); i < t.numbers {
				cells = append(cells, gap+cell)
			} else {
				cells = append(cells, cell+gap)
			}
		}
		w.wrap(strings.Join(cells, "  ")+"  ", row[len(widths)])
	}
}

func (l legend) text(w *textWriter) {
	var entries []string
	for _, entry := range l.entries {
		entries = append(entries, entry)
	}
	w.wrap("", "Server time by cause: "+strings.Join(entries, ", ")+".")
}

// text draws the sum of the bands.
func (p plot) text(w *textWriter) {
	bars := []rune("_▁▂▃▄▅▆▇█")
	line := slices.Repeat([]rune{' '}, min(len(p.columns), 80))
	for i, column := range p.columns {
		cell := &line[i*len(line)/len(p.columns)]
		level := int(math.Ceil(8 * sum(column) / p.highest))
		if column != nil && level > slices.Index(bars, *cell) {
			*cell = bars[min(level, 8)]
		}
	}
	fmt.Fprintf(w, "  %s (highest: %s)\n  |%s|\n", p.title, p.format(p.highest), string(line))
	for _, m := range p.marks {
		fmt.Fprintf(w, "  %*s^ %s\n", 1+int(m.place*float64(len(line)-1)), "", plain.Line(m.label))
	}
	fmt.Fprintf(w, "  %s%*s\n", p.from, max(len(line)+2-len(p.from), len(p.to)+1), p.to)
}
