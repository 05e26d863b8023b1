package report

import (
	_ "embed"
	"fmt"
	"html"
	"math"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/plain"
)

//go:embed style.css
var style string

// html/template is not used: it would keep the linker from dropping unused methods, and the monitor would take more memory.
type htmlWriter struct {
	strings.Builder
	Document
}

// HTML writes the report as one page that needs no other file, and runs no script.
func (d Document) HTML() string {
	w := &htmlWriter{Document: d}
	w.WriteString(`<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">`)
	w.element("title", d.title)
	fmt.Fprintf(w, "<style>%s</style></head>\n<body class=%q><header>", style, d.severity)
	w.element("h1", d.title)
	w.element("p", d.subtitle)
	w.WriteString("</header>\n")
	for _, s := range d.sections {
		w.WriteString("<section>")
		w.element("h2", s.title)
		for _, b := range s.blocks {
			b.html(w)
		}
		w.WriteString("</section>\n")
	}
	w.WriteString("</body></html>\n")
	return w.String()
}

// element is the only way in which text gets into the page. The tag may have attributes.
func (w *htmlWriter) element(tag, text string) {
	name, _, _ := strings.Cut(tag, " ")
	fmt.Fprintf(w, "<%s>%s</%s>\n", tag, html.EscapeString(plain.Text(text)), name)
}

func (p paragraph) html(w *htmlWriter) { w.element("p", string(p)) }
func (h heading) html(w *htmlWriter)   { w.element("h3", string(h)) }
func (c code) html(w *htmlWriter)      { w.element("pre", strings.Join(c, "\n")) }

func (b bullets) html(w *htmlWriter) {
	w.WriteString("<ul>")
	for _, item := range b {
		w.element("li", item)
	}
	w.WriteString("</ul>\n")
}

func (t table) html(w *htmlWriter) {
	row := func(tag string, cells []string) {
		w.WriteString("<tr>")
		for i, cell := range cells {
			if i >= len(cells)-t.numbers {
				w.element(tag+` class="number"`, cell)
			} else {
				w.element(tag, cell)
			}
		}
		w.WriteString("</tr>")
	}
	w.WriteString("<table><thead>")
	row("th", t.titles)
	w.WriteString("</thead><tbody>")
	for _, cells := range t.rows {
		row("td", cells)
	}
	w.WriteString("</tbody></table>\n")
}

func (p plot) html(w *htmlWriter) {
	const left, width, top, height, ticks = 70.0, 820.0, 10.0, 90.0, 4
	w.WriteString("<figure>")
	w.element("figcaption", p.title)
	w.WriteString(`<svg viewBox="0 0 900 125" role="img">`)
	fmt.Fprintf(w, `<path class="grid" d="M%g %gh%[3]gM%[1]g %[4]gh%[3]g"/><path class="bars" d="`, left, top, width, top+height)
	step := width / float64(len(p.peaks))
	for i, peak := range p.peaks {
		if !math.IsNaN(peak) {
			fmt.Fprintf(w, "M%.2f %gv-%.1fh%.2fV%[2]gz", left+step*float64(i), top+height, max(height*peak/p.highest, 1), step)
		}
	}
	w.WriteString(`"/>`)
	label := func(x, y float64, anchor, text string) {
		w.element(fmt.Sprintf(`text x="%g" y="%g" text-anchor=%q`, x, y, anchor), text)
	}
	label(left-6, top+5, "end", p.format(p.highest))
	label(left-6, top+height, "end", "0")
	for i, anchor := range [ticks + 1]string{"start", "middle", "middle", "middle", "end"} {
		label(left+width*float64(i)/ticks, top+height+18, anchor, w.axisLabel(w.from.Add(w.to.Sub(w.from)*time.Duration(i)/ticks)))
	}
	w.WriteString("</svg></figure>\n")
}
