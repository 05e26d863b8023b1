package report

import (
	_ "embed"
	"fmt"
	"html"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/plain"
)

//go:embed style.css
var style string

// html/template is not used: it would keep the linker from dropping unused methods, and the monitor would take more memory.
type htmlWriter struct{ strings.Builder }

// HTML writes the report as one page that needs no other file, and runs no script.
func (d Document) HTML() string {
	w := &htmlWriter{}
	w.WriteString(`<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">`)
	w.element("title", d.title)
	fmt.Fprintf(w, "<style>%s</style></head>\n<body class=%q><header>", style, d.severity)
	w.element("h1", d.title)
	w.element("p", d.subtitle)
	w.WriteString("</header>\n")
	for _, s := range d.sections {
		outer, title := "section", "h2"
		if s.folded {
			outer, title = "details", "summary"
		}
		fmt.Fprintf(w, "<%s>", outer)
		if s.title != "" {
			w.element(title, s.title)
		}
		for _, b := range s.blocks {
			b.html(w)
		}
		fmt.Fprintf(w, "</%s>\n", outer)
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
	w.WriteString("<table><thead><tr>")
	class := func(column int) string {
		if column < t.numbers {
			return ` class="number"`
		}
		return ""
	}
	for i, title := range t.titles {
		w.element("th"+class(i), title)
	}
	w.WriteString("</tr></thead><tbody>")
	for _, cells := range t.rows {
		w.WriteString("<tr>")
		for i, cell := range cells {
			w.element("td"+class(i), cell)
		}
		w.WriteString("</tr>")
	}
	w.WriteString("</tbody></table>\n")
}

func (l legend) html(w *htmlWriter) {
	w.WriteString(`<p class="legend">`)
	for band, entry := range l.entries {
		w.element(fmt.Sprintf(`span class="band%d"`, band), entry)
	}
	w.WriteString("</p>\n")
}

// html stretches only the bars to the width of the page, so that the labels keep their size on a phone.
func (p plot) html(w *htmlWriter) {
	const top, height = 30, 110
	w.WriteString("<figure>")
	w.element("figcaption", p.title+" (highest: "+p.format(p.highest)+")")
	fmt.Fprintf(w, `<svg height="%d" role="img"><svg y="%d" height="%d" viewBox="0 0 %d 1000" preserveAspectRatio="none">`,
		top+height+18, top, height, len(p.columns))
	for band := range bands {
		var path strings.Builder
		for x, column := range p.columns {
			if band >= len(column) {
				continue
			}
			from, to := int(1000*sum(column[:band])/p.highest), int(1000*sum(column[:band+1])/p.highest)
			if band == 0 {
				to = max(to, 8) // tells zero from unknown
			}
			if to > from {
				fmt.Fprintf(&path, "M%d %dh1v%dh-1z", x, 1000-to, to-from)
			}
		}
		fmt.Fprintf(w, `<path class="band%d" d="%s"/>`, band, &path)
	}
	w.WriteString("</svg>")
	label := func(place float64, y int, text string) {
		side := `dx="3"`
		if place > 0.8 {
			side = `dx="-3" text-anchor="end"`
		}
		w.element(fmt.Sprintf(`text x="%.1f%%" y="%d" %s`, 100*place, y, side), text)
	}
	for i, m := range p.marks {
		y := 12 + 13*(i%2)
		fmt.Fprintf(w, `<line x1="%.1f%%" x2="%.1[1]f%%" y1="%d" y2="%d"/>`, 100*m.place, y-10, top+height)
		label(m.place, y, m.label)
	}
	label(0, top+height+15, p.from)
	label(1, top+height+15, p.to)
	w.WriteString("</svg></figure>\n")
}
