package views

import (
	"slices"

	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// A scroller shows a window on lines that may not fit.
type scroller struct{ top, page, lines int }

func (s *scroller) binding() binding {
	return moves("scroll", s.page, s.scroll).hintIf(s.lines > s.page)
}

func (s *scroller) scroll(by int) { s.top = max(0, min(s.top+by, s.lines-s.page)) }

func (s *scroller) window(lines draw.Block, height int) draw.Block {
	s.lines, s.page = len(lines), max(height, 0)
	s.top = max(0, min(s.top, s.lines-s.page))
	return s.follow(lines, height)
}

// follow scrolls a second list to the same position, or to its end if it is shorter.
func (s *scroller) follow(lines draw.Block, height int) draw.Block {
	top := max(0, min(s.top, len(lines)-height))
	return slices.Clone(lines[min(top, len(lines)):min(top+max(height, 0), len(lines))])
}

// reveal scrolls just enough to bring a line into a window of this height.
func (s *scroller) reveal(line, height int) { s.top = max(min(s.top, line), line-height+1) }

// around gives the rows to draw of a list of this length, so that the chosen one is in sight.
func (s *scroller) around(chosen, rows, height int) (first, end int) {
	s.lines, s.page = rows, max(height, 0)
	s.reveal(chosen, s.page)
	s.top = max(0, min(s.top, rows-s.page))
	return s.top, min(s.top+s.page, rows)
}

// within keeps an index inside a list of this length.
func within(index, length int) int { return max(0, min(index, length-1)) }

// note says which lines are shown, if some do not fit. It goes in the top edge of a box.
func (s *scroller) note() draw.Line {
	if s.lines <= s.page {
		return nil
	}
	return draw.Line{draw.Faint.Textf("lines %d-%d of %d", s.top+1, s.top+s.page, s.lines)}
}

// listRow marks the chosen row of a list, with a glyph as well as colour.
func listRow(row draw.Line, chosen bool, width int) draw.Line {
	if !chosen {
		return append(draw.Line{draw.Row.Text(" ")}, row...)
	}
	return append(draw.Line{draw.ChosenRow.Text("▸")}, row.Fit(max(width-1, 0)).Tint(draw.Selected)...)
}

// labelled wraps text beside a label.
func labelled(label, text string, width int) draw.Block {
	if text == "" {
		return nil
	}
	return draw.Plain.Wrap(text, width, draw.Faint.Text(label).Left(12))
}
