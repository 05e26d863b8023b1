// Package paint sends a terminal only the cells that changed. Bubble Tea's own
// renderer sends whole lines, on a timer: several times the bytes over ssh, and
// wake-ups when nothing has happened.
package paint

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pgtempest/pgtempest/internal/plain"
)

// A Painter remembers what is on the screen. Its zero value starts by clearing it.
type Painter struct {
	lines     []string
	was, now  []cell
	out       []byte
	row, next int // the cursor; next is negative if its column is in doubt
	style     string
}

type cell struct {
	text  string // empty for the right half of a wide character
	style string // SGR parameters
}

// Paint returns what turns the last frame into this one, valid until the next
// call. A frame is lines of equal width, with no escapes but SGR.
func (p *Painter) Paint(frame string) []byte {
	lines := strings.Split(frame, "\n")
	p.out = p.out[:0]
	if len(p.lines) != len(lines) {
		p.out = append(p.out, "\x1b[m\x1b[2J"...)
		p.lines, p.style, p.row = make([]string, len(lines)), "", -1
	}
	for row, line := range lines {
		if line != p.lines[row] {
			p.was, p.now = parse(p.was[:0], p.lines[row]), parse(p.now[:0], line)
			p.paintRow(row)
		}
	}
	p.lines = lines
	return p.out
}

var blank = cell{text: " "}

func (p *Painter) paintRow(row int) {
	for column, c := range p.now {
		old := blank
		if column < len(p.was) {
			old = p.was[column]
		}
		if c == old || c.text == "" {
			continue
		}
		p.moveTo(row, column)
		if c != blank || reversed(p.style) {
			p.setStyle(c.style)
		}
		p.out = append(p.out, c.text...)
		if p.next++; !sure(c.text) {
			p.next = -1
		}
	}
}

func (p *Painter) moveTo(row, column int) {
	switch gap := column - p.next; {
	case row != p.row || p.next < 0:
		p.out = append(strconv.AppendInt(append(p.out, "\x1b["...), int64(row+1), 10), ';')
		p.out = append(strconv.AppendInt(p.out, int64(column+1), 10), 'H')
	case gap == 1 && p.now[p.next].style == p.style && len(p.now[p.next].text) == 1:
		p.out = append(p.out, p.now[p.next].text...)
	case gap < 0:
		p.next = -1
		p.moveTo(row, column)
	case gap > 0:
		p.out = append(strconv.AppendInt(append(p.out, "\x1b["...), int64(gap), 10), 'C')
	}
	p.row, p.next = row, column
}

func (p *Painter) setStyle(style string) {
	if style == p.style {
		return
	}
	p.out = append(p.out, "\x1b["...)
	colourForColour := strings.HasPrefix(p.style, "3") && strings.HasPrefix(style, "3")
	if p.style != "" && style != "" && !colourForColour {
		p.out = append(p.out, "0;"...)
	}
	p.out, p.style = append(append(p.out, style...), 'm'), style
}

func reversed(style string) bool { return strings.HasPrefix(strings.TrimPrefix(style, "1;"), "7") }

// sure reports whether every terminal gives the text one column. After any
// other, the cursor is placed anew, so a disagreement cannot shift the line.
func sure(text string) bool {
	r, size := utf8.DecodeRuneInString(text)
	return size == len(text) && (r < 0x500 || r >= 0x2500 && r <= 0x259f)
}

func parse(cells []cell, line string) []cell {
	style, base, baseAt := "", -1, 0
	for at := 0; at < len(line); {
		if line[at] == '\x1b' {
			end := at + strings.IndexByte(line[at:], 'm')
			if style = line[at+2 : end]; style == "0" {
				style = ""
			}
			at, base = end+1, -1
			continue
		}
		r, size := utf8.DecodeRuneInString(line[at:])
		_, width := plain.Cell(r)
		switch {
		case width == 0 && base >= 0:
			cells[base].text = line[baseAt : at+size] // a combining mark joins its letter
		case width == 0:
		case r == ' ' && !reversed(style):
			cells, base = append(cells, blank), -1
		default:
			base, baseAt = len(cells), at
			if cells = append(cells, cell{line[at : at+size], style}); width == 2 {
				cells = append(cells, cell{style: style})
			}
		}
		at += size
	}
	return cells
}
