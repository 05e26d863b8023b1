package views

import (
	"slices"
	"unicode/utf8"

	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// A scroller shows a window on lines that may not fit.
type scroller struct{ top, page, lines int }

func (s *scroller) binding() binding {
	b := moves("scroll", s.page, func(by int) { s.top = max(0, min(s.top+by, s.lines-s.page)) })
	b.quiet = s.lines <= s.page
	return b
}

func (s *scroller) window(lines draw.Block, height int) draw.Block {
	s.lines, s.page = len(lines), max(height, 0)
	s.top = max(0, min(s.top, s.lines-s.page))
	return s.follow(lines, height)
}

// follow shows other lines at the same position, as far as they reach.
func (s *scroller) follow(lines draw.Block, height int) draw.Block {
	top := max(0, min(s.top, len(lines)-height))
	return slices.Clone(lines[min(top, len(lines)):min(top+max(height, 0), len(lines))])
}

// reveal scrolls just enough to bring a line into a window of this height.
func (s *scroller) reveal(line, height int) { s.top = max(min(s.top, line), line-height+1) }

// note says that there is more, for the top edge of a box.
func (s *scroller) note() draw.Line {
	if s.lines <= s.page {
		return nil
	}
	return draw.Line{draw.Faint.Textf("lines %d-%d of %d", s.top+1, s.top+s.page, s.lines)}
}

// A typist is a pane that may take typed text. Its field is nil while it does not.
type typist interface{ field() *field }

// A field is one line of text that is being edited.
type field struct {
	text   []rune
	cursor int
}

const longestField = 4096

func newField(text string) field { return field{[]rune(text), utf8.RuneCountInString(text)} }

func (f *field) String() string { return string(f.text) }

// press reports whether the key was one for editing.
func (f *field) press(key string) bool {
	switch key {
	case "left", "ctrl+b":
		f.cursor = max(f.cursor-1, 0)
	case "right", "ctrl+f":
		f.cursor = min(f.cursor+1, len(f.text))
	case "ctrl+a":
		f.cursor = 0
	case "ctrl+e":
		f.cursor = len(f.text)
	case "backspace", "ctrl+h":
		f.remove(max(f.cursor-1, 0), f.cursor)
	case "delete", "ctrl+d":
		f.remove(f.cursor, min(f.cursor+1, len(f.text)))
	case "ctrl+u", "ctrl+w":
		f.remove(0, f.cursor)
	case "ctrl+k":
		f.remove(f.cursor, len(f.text))
	default:
		typed := []rune(key)
		if len(typed) != 1 {
			return false
		}
		if len(f.text) < longestField {
			f.text, f.cursor = slices.Insert(f.text, f.cursor, typed[0]), f.cursor+1
		}
	}
	return true
}

func (f *field) remove(from, to int) { f.text, f.cursor = slices.Delete(f.text, from, to), from }

// render keeps the cursor in sight.
func (f *field) render(width int) draw.Line {
	before, under, after := f.text[:f.cursor], " ", ""
	if f.cursor < len(f.text) {
		under, after = string(f.text[f.cursor]), string(f.text[f.cursor+1:])
	}
	before = before[max(0, len(before)-max(width, 0)):]
	for len(before) > 0 && (draw.Line{draw.Plain.Text(string(before))}).Width() > width-2 {
		before = before[1:]
	}
	return draw.Line{draw.Strong.Text(string(before)), draw.Selected.Text(under), draw.Strong.Text(after)}
}

// pick marks the chosen row of a list, with a glyph as well as colour.
func pick(row draw.Line, chosen bool, width int) draw.Line {
	if !chosen {
		return append(draw.Line{draw.Gap(1)}, row...)
	}
	return append(draw.Line{draw.Plain.Text("▸")}, row...).Fit(width).Tint(draw.Selected)
}

// labelled wraps text beside a label.
func labelled(label, text string, width int) draw.Block {
	if text == "" {
		return nil
	}
	return draw.Plain.Wrap(text, width, draw.Faint.Text(label).Left(12))
}
