// Package plain makes text from users and servers safe to show.
package plain

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line returns text that prints on one line and cannot steer a terminal. Line
// breaks and tabs become spaces; escapes, other control and direction
// characters and bytes that are not UTF-8 become U+FFFD.
func Line(text string) string {
	return strings.Map(printable, text)
}

// Text is Line, but keeps the line breaks.
func Text(text string) string {
	lines := strings.Split(strings.ReplaceAll(text, "\r\n", "\n"), "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}

func printable(r rune) rune {
	switch {
	case r >= ' ' && r <= '~':
		return r
	case unicode.IsSpace(r):
		return ' '
	case unicode.IsGraphic(r):
		return r
	}
	return utf8.RuneError
}
