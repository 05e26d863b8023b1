// Package plain makes text from users and servers safe to show.
package plain

import (
	"regexp"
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

// A statement may be cut anywhere, and a password may be quoted in many ways,
// so everything after the first sign of one is hidden.
var secretPattern = regexp.MustCompile(`(?is)(password\b["']?\s*(?:=|:|/\*|--|(?:e|u&)?'|\$)|://[^/:@\s]*:).*`)

// Redact hides the passwords in a statement or a connection string.
func Redact(text string) string {
	if !strings.Contains(text, "://") && !mentionsPassword(text) {
		return text
	}
	return secretPattern.ReplaceAllString(text, "${1}[hidden]")
}

// mentionsPassword spares nearly every statement the regular expression.
func mentionsPassword(text string) bool {
	const word = "password"
	for i := 0; i+len(word) <= len(text); i++ {
		if text[i]|0x20 == 'p' && strings.EqualFold(text[i:i+len(word)], word) {
			return true
		}
	}
	return false
}
