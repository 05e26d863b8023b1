package sqltext

import (
	"regexp"
	"strings"
)

// tokenPattern matches what [Shape] changes or must step over. The server cuts
// a statement anywhere, so each kind of token may also end with the text.
var tokenPattern = regexp.MustCompile(`(?s)--[^\r\n]*|/\*|[eE]'(?:[^'\\]|\\.?|'')*'?|'(?:[^']|'')*'?|"[^"]*"?|\$\d+|\$[\w[:^ascii:]]*\$|` +
	`[A-Za-z_[:^ascii:]][\w$[:^ascii:]]*|\d[\w.]*(?:[+-]\d+)?`)

var (
	digitsPattern = regexp.MustCompile(`\d+`)
	// A dollar quote holds code only as the body of a DO block. Other languages quote their strings in other ways.
	beforeCode = regexp.MustCompile(`(?i)(?:^|;)\s*do\s+(?:language\s+plpgsql\s+)?$`)
	plpgsql    = regexp.MustCompile(`(?i)^\s*(?:begin|declare|<<)`)
)

// Shape is a statement on one line, without its literals and comments. A string becomes '?'
// and a number N, in names too, so that statements about tt1 and tt2 are the same.
func Shape(statement string) string {
	var shape strings.Builder
	for rest := statement; ; {
		at := tokenPattern.FindStringIndex(rest)
		if at == nil {
			return strings.Join(strings.Fields(shape.String()+rest), " ")
		}
		token := rest[at[0]:at[1]]
		shape.WriteString(rest[:at[0]])
		rest = rest[at[1]:]
		switch first := token[0]; {
		case first == '-':
			token = " "
		case first == '/':
			token, rest = " ", afterComment(rest)
		case first == '\'':
			// With standard_conforming_strings off, this quote would not have ended the string.
			if strings.Contains(token, `\'`) {
				rest = ""
			}
			token = "'?'"
		case first|0x20 == 'e' && strings.HasPrefix(token[1:], "'"):
			token = "'?'"
		case first == '$' && strings.HasSuffix(token, "$"):
			quoted, after, _ := strings.Cut(rest, token)
			token, rest = "'?'", after
			if beforeCode.MatchString(shape.String()) {
				if code := Shape(quoted); plpgsql.MatchString(code) {
					token = "$$ " + code + " $$"
				}
			}
		case first == '$':
		case first-'0' <= 9:
			token = "N"
		default:
			token = digitsPattern.ReplaceAllString(token, "N")
		}
		shape.WriteString(token)
	}
}

// afterComment skips to the end of a comment that has begun. Comments nest.
func afterComment(text string) string {
	for depth := 1; depth > 0 && text != ""; {
		switch {
		case strings.HasPrefix(text, "/*"):
			depth, text = depth+1, text[2:]
		case strings.HasPrefix(text, "*/"):
			depth, text = depth-1, text[2:]
		default:
			text = text[1:]
		}
	}
	return text
}
