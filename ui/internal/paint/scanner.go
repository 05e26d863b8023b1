package paint

import (
	"strings"
	"unicode/utf8"

	"github.com/pgtempest/pgtempest/internal/text/plain"
)

type cell struct {
	text  string
	style string // SGR parameters
}

var blank = cell{text: " "}

// A scanner reads a line cell by cell.
type scanner struct {
	rest   string
	style  string
	column int
}

// next returns a cell with no text if the line has only escapes left.
func (s *scanner) next() cell {
	for s.rest != "" {
		if s.rest[0] == '\x1b' {
			s.style, s.rest, _ = strings.Cut(s.rest[len("\x1b["):], "m")
			if s.style == "0" {
				s.style = ""
			}
			continue
		}
		size, width := measure(s.rest)
		if width == 0 { // a combining mark with no letter
			s.rest = s.rest[size:]
			continue
		}
		letter := s.rest[:size]
		for size < len(s.rest) && s.rest[size] >= utf8.RuneSelf {
			markSize, markWidth := measure(s.rest[size:])
			if markWidth > 0 {
				break
			}
			size += markSize
		}
		c := cell{s.rest[:size], s.style}
		s.rest, s.column = s.rest[size:], s.column+width
		if letter == " " && !reversed(s.style) {
			return blank
		}
		return c
	}
	return cell{}
}

// at returns the cell in a later column. It returns a cell with no text for the right half of a wide character.
func (s *scanner) at(column int) cell {
	for s.column < column && s.rest != "" {
		s.next()
	}
	switch {
	case s.column > column:
		return cell{}
	case s.rest == "":
		return blank
	}
	return s.next()
}

func measure(text string) (size, width int) {
	r, size := utf8.DecodeRuneInString(text)
	_, width = plain.Cell(r)
	return size, width
}

// skipCommon moves both scanners past the ASCII and box drawing that their lines share.
// It stops before the last shared cell, because a combining mark may follow that one.
func (s *scanner) skipCommon(other *scanner) (skipped bool) {
	if s.column != other.column || s.style != other.style {
		return false
	}
	a, b := s.rest, other.rest
	end, last, cells := 0, 0, 0
	for limit := min(len(a), len(b)); end < limit && a[end] == b[end]; cells++ {
		c, size := a[end], 1
		if c == 0xe2 && end+2 < limit && a[end+1] == b[end+1] && a[end+2] == b[end+2] && isBox(a[end+1], a[end+2]) {
			size = 3
		} else if c < ' ' || c > '~' {
			break
		}
		last, end = end, end+size
	}
	if cells > 1 {
		s.rest, other.rest = a[last:], b[last:]
		s.column, other.column = s.column+cells-1, other.column+cells-1
	}
	return cells > 1
}

// isBox takes the last two bytes of a character, and reports whether it is from U+2500 to U+259F.
func isBox(second, third byte) bool {
	return second == 0x94 || second == 0x95 || second == 0x96 && third <= 0x9f
}
