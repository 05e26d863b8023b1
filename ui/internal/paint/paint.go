// Package paint sends a terminal only the cells that changed. Bubble Tea's own
// renderer sends whole lines, which under a storm is 15 times the bytes over ssh, and its
// timer uses CPU even when nothing has changed. In all, it takes about 0.1% of a core more.
package paint

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// A Painter remembers what is on the screen. Its zero value starts by clearing it.
type Painter struct {
	lines     []string
	out       []byte
	row, next int // the cursor; next is negative if the column is not known
	style     string
}

// Paint returns what turns the last frame into this one, valid until the next
// call. A frame is lines of equal width, with no escapes but SGR.
func (p *Painter) Paint(frame string) []byte {
	lines := strings.Split(frame, "\n")
	p.out, p.row = p.out[:0], -1
	if len(p.lines) != len(lines) {
		p.out = append(p.out, "\x1b[m\x1b[2J"...)
		p.lines, p.style = make([]string, len(lines)), ""
	}
	for row, line := range lines {
		if line != p.lines[row] {
			p.paintRow(row, scanner{rest: p.lines[row]}, scanner{rest: line})
		}
	}
	p.lines = lines
	return p.out
}

func (p *Painter) paintRow(row int, was, now scanner) {
	var skipped cell // the last cell that needed no painting
	for now.rest != "" {
		if now.skipCommon(&was) {
			skipped = cell{}
		}
		column := now.column
		c := now.next()
		if c.text == "" || c == was.at(column) {
			skipped = c
		} else {
			p.moveTo(row, column, skipped)
			p.put(c)
		}
	}
}

func (p *Painter) put(c cell) {
	if c != blank || reversed(p.style) {
		p.setStyle(c.style)
	}
	p.out = append(p.out, c.text...)
	p.next++
	if !alwaysOneColumn(c.text) {
		p.next = -1
	}
}

func (p *Painter) moveTo(row, column int, skipped cell) {
	switch gap := column - p.next; {
	case row != p.row || p.next < 0:
		p.out = append(strconv.AppendInt(append(p.out, "\x1b["...), int64(row+1), 10), ';')
		p.out = append(strconv.AppendInt(p.out, int64(column+1), 10), 'H')
	case gap == 1 && skipped.style == p.style && len(skipped.text) == 1:
		p.out = append(p.out, skipped.text...)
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

// alwaysOneColumn reports whether all terminals agree that the text is one column wide.
// After other text the cursor is placed again, so that a wrong width cannot shift the line.
func alwaysOneColumn(text string) bool {
	r, size := utf8.DecodeRuneInString(text)
	return size == len(text) && (r < 0x500 || r >= 0x2500 && r <= 0x259f)
}
