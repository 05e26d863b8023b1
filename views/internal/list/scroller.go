package list

import (
	"slices"

	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
)

// A Scroller shows a window on lines that may not fit. Its zero value is at the top.
type Scroller struct{ top, page, lines int }

// ScrollKeys have a hint only while some lines do not fit.
func (s *Scroller) ScrollKeys() input.Binding {
	return s.moves("scroll", s.Scroll).HintIf(s.lines > s.page)
}

func (s *Scroller) moves(does string, move func(by int)) input.Binding {
	return input.BindKeys("↑↓", does, func(pressed string) {
		const far = 1 << 30
		page := max(s.page-1, 1)
		move(map[string]int{
			"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -page, "pgdown": page, "home": -far, "g": -far, "end": far, "G": far,
		}[pressed])
	}, "up", "k", "down", "j", "pgup", "pgdown", "home", "g", "end", "G")
}

// Scroll moves down by some lines, or up if they are negative.
func (s *Scroller) Scroll(by int) { s.top = max(0, min(s.top+by, s.lines-s.page)) }

// AtEnd reports whether the last line is in sight.
func (s *Scroller) AtEnd() bool { return s.top+s.page >= s.lines }

// Reveal scrolls just enough to bring a line into a window of this height.
func (s *Scroller) Reveal(line, height int) { s.top = max(min(s.top, line), line-height+1) }

func (s *Scroller) resize(lines, height int) {
	s.lines, s.page = lines, max(height, 0)
	s.Scroll(0)
}

// Window returns the lines that are in sight.
func (s *Scroller) Window(lines draw.Block, height int) draw.Block {
	s.resize(len(lines), height)
	return s.Follow(lines, height)
}

// Follow scrolls a second list to the same position, or to its end if it is shorter.
func (s *Scroller) Follow(lines draw.Block, height int) draw.Block {
	top := max(0, min(s.top, len(lines)-height))
	return slices.Clone(lines[min(top, len(lines)):min(top+max(height, 0), len(lines))])
}

// Note says which lines are shown, if some do not fit. It goes in the top edge of a box.
func (s *Scroller) Note() draw.Line {
	if s.lines <= s.page {
		return nil
	}
	return draw.Line{draw.Faint.Textf("lines %d-%d of %d", s.top+1, s.top+s.page, s.lines)}
}

// Box frames the lines that are in sight.
func (s *Scroller) Box(title string, lines draw.Block, width, height int) draw.Block {
	lines = s.Window(lines, draw.InnerHeight(height))
	return draw.Box(title, s.Note(), lines, width, height)
}
