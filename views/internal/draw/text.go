// Package draw lays out styled text on a grid of terminal cells. Text stays
// data until [Theme.Render], the one place where it is made safe to print.
package draw

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pgtempest/pgtempest/internal/text/plain"
)

// A Span is text in one ink.
type Span struct {
	text string
	ink  Ink
	// printable is set if no character has to be replaced.
	printable bool
	width     int
}

// A Line is one row of spans.
type Line []Span

// A Block is lines from top to bottom.
type Block []Line

// Text writes text in this ink.
func (i Ink) Text(text string) Span {
	span := Span{text: text, ink: i, printable: true}
	for _, r := range text {
		safe, width := plain.Cell(r)
		span.width += width
		span.printable = span.printable && safe == r && r != utf8.RuneError
	}
	return span
}

// Textf writes formatted text in this ink.
func (i Ink) Textf(format string, args ...any) Span { return i.Text(fmt.Sprintf(format, args...)) }

// Repeat writes a glyph that is one column wide n times.
func (i Ink) Repeat(glyph string, n int) Span {
	n = max(n, 0)
	return Span{strings.Repeat(glyph, n), i, i.Text(glyph).printable, n}
}

// Gap is n blank columns.
func Gap(n int) Span {
	if n < 0 || n > len(blanks) {
		return Plain.Repeat(" ", n)
	}
	return Span{blanks[:n], Plain, true, n}
}

var blanks = strings.Repeat(" ", 256)

// Ink returns the span's ink.
func (s Span) Ink() Ink { return s.ink }

// Left aligns the span to the left of width columns, and cuts it if it is longer.
func (s Span) Left(width int) Span {
	s = s.cut(width)
	return Span{s.text + Gap(width-s.width).text, s.ink, s.printable, max(width, 0)}
}

// Right aligns the span to the right of width columns, and cuts it if it is longer.
func (s Span) Right(width int) Span {
	s = s.cut(width)
	return Span{Gap(width-s.width).text + s.text, s.ink, s.printable, max(width, 0)}
}

// cut shortens the span to at most width, and marks the cut.
func (s Span) cut(width int) Span {
	if s.width <= width {
		return s
	}
	if width < 1 {
		return Gap(0)
	}
	head, _ := plain.Cut(s.text, width-1)
	return s.ink.Text(head + "…")
}

// Shorten fits a name into width by leaving out its middle, since names often differ only at the end.
func Shorten(name string, width int) string {
	if Plain.Text(name).width <= width || width < 1 {
		return name
	}
	head, rest := plain.Cut(name, width/2)
	_, tail := plain.Cut(rest, Plain.Text(name).width-width+1)
	return head + "…" + tail
}

// Width is the number of columns that the line takes.
func (l Line) Width() int {
	width := 0
	for _, span := range l {
		width += span.width
	}
	return width
}

// Fit pads or cuts the line to exactly width.
func (l Line) Fit(width int) Line {
	if l.Width() == width {
		return slices.Clip(l)
	}
	return l.appendFitted(make(Line, 0, len(l)+1), width)
}

func (l Line) appendFitted(fitted Line, width int) Line {
	for _, span := range l {
		if span.width > width {
			return append(fitted, span.Left(width))
		}
		fitted, width = append(fitted, span), width-span.width
	}
	return append(fitted, Gap(width))
}

// Spread puts right at the far end of a line of width, and cuts left to make room.
func Spread(left, right Line, width int) Line {
	if right.Width() >= width {
		return left.Fit(width)
	}
	return append(left.Fit(width-right.Width()), right...)
}

// Tint returns the line in one ink.
func (l Line) Tint(ink Ink) Line {
	tinted := make(Line, len(l))
	for i, span := range l {
		tinted[i] = Span{span.text, ink, span.printable, span.width}
	}
	return tinted
}

// Wrap breaks text into lines of width, at spaces where it can. The first line
// starts with lead, and the others are indented to match.
func (i Ink) Wrap(text string, width int, lead ...Span) Block {
	indent := Line(lead).Width()
	room := max(width-indent, 2)
	var block Block
	for paragraph := range strings.SplitSeq(strings.ReplaceAll(text, "\r\n", "\n"), "\n") {
		for first := true; first || paragraph != ""; first = false {
			line, rest := plain.Break(paragraph, room)
			next, _, _ := strings.Cut(rest, " ")
			if i.Text(line).width > room || i.Text(next).width > room { // no line has room for that word
				line, rest = plain.Cut(paragraph, room)
			}
			block = append(block, append(append(Line{}, lead...), i.Text(line)))
			paragraph, lead = strings.TrimLeft(rest, " "), Line{Gap(indent)}
		}
	}
	return block
}

// Fit pads or cuts the block to exactly this size.
func (b Block) Fit(width, height int) Block {
	fitted := make(Block, max(height, 0))
	for row := range fitted {
		var line Line
		if row < len(b) {
			line = b[row]
		}
		fitted[row] = line.Fit(width)
	}
	return fitted
}

// Beside joins two blocks of the same height, side by side. It modifies the left one.
func Beside(left, right Block) Block {
	for row := range left {
		left[row] = append(left[row], right[row]...)
	}
	return left
}

// Labelled wraps text beside a label. With no text there is no line.
func Labelled(label, text string, width int) Block {
	if text == "" {
		return nil
	}
	return Plain.Wrap(text, width, Faint.Text(label).Left(LabelWidth))
}

// LabelWidth is the room for the label of [Labelled].
const LabelWidth = 12

// Block is a block of one line of text, which is cut and not wrapped.
func (i Ink) Block(text string) Block { return Block{{i.Text(text)}} }
