package views

import (
	"slices"

	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// A scroller shows a window on lines that may not fit. Its zero value is at the top.
type scroller struct{ top, page, lines int }

// ScrollKeys have a hint only while some lines do not fit.
func (s *scroller) ScrollKeys() binding { return s.moves("scroll", s.scroll).hintIf(s.lines > s.page) }

func (s *scroller) moves(does string, move func(by int)) binding {
	return bindKeys("↑↓", does, func(pressed string) {
		const far = 1 << 30
		page := max(s.page-1, 1)
		move(map[string]int{
			"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -page, "pgdown": page, "home": -far, "g": -far, "end": far, "G": far,
		}[pressed])
	}, "up", "k", "down", "j", "pgup", "pgdown", "home", "g", "end", "G")
}

// scroll moves down by some lines, or up if they are negative.
func (s *scroller) scroll(by int) { s.top = max(0, min(s.top+by, s.lines-s.page)) }

// atEnd reports whether the last line is in sight.
func (s *scroller) atEnd() bool { return s.top+s.page >= s.lines }

// reveal scrolls just enough to bring a line into a window of this height.
func (s *scroller) reveal(line, height int) { s.top = max(min(s.top, line), line-height+1) }

func (s *scroller) resize(lines, height int) {
	s.lines, s.page = lines, max(height, 0)
	s.scroll(0)
}

// window returns the lines that are in sight.
func (s *scroller) window(lines draw.Block, height int) draw.Block {
	s.resize(len(lines), height)
	return s.follow(lines, height)
}

// follow scrolls a second list to the same position, or to its end if it is shorter.
func (s *scroller) follow(lines draw.Block, height int) draw.Block {
	top := max(0, min(s.top, len(lines)-height))
	return slices.Clone(lines[min(top, len(lines)):min(top+max(height, 0), len(lines))])
}

// note says which lines are shown, if some do not fit. It goes in the top edge of a box.
func (s *scroller) note() draw.Line {
	if s.lines <= s.page {
		return nil
	}
	return draw.Line{draw.Faint.Textf("lines %d-%d of %d", s.top+1, s.top+s.page, s.lines)}
}

// Box frames the lines that are in sight.
func (s *scroller) Box(title string, lines draw.Block, width, height int) draw.Block {
	lines = s.window(lines, draw.InnerHeight(height))
	return draw.Box(title, s.note(), lines, width, height)
}
