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
	// bareValue is the value of an application's own setting, which needs no quotes.
	bareValue = regexp.MustCompile(`(?i)^( ?set (?:local |session )?(?:\w+\.[\w.]+|application_name) ?(?:=|to\b) ?)[^'$ ].*`)
	// A dollar quote holds code only as the body of a DO block. Other languages quote their strings in other ways.
	beforeCode = regexp.MustCompile(`(?i)(?:^|;)\s*do\s+(?:language\s+plpgsql\s+)?$`)
	plpgsql    = regexp.MustCompile(`(?i)^\s*(?:begin|declare|<<)`)
)

// Shape is a statement on one line, without its literals and comments. A string becomes '?'
// and a number N. So does the number in a temp name, so that statements about tt1 and tt2 are the same. Other names stay whole.
func Shape(statement string) string {
	return withoutTempNumbers(withoutValues(statement), declaring)
}

// ChurnShape is [Shape] for a statement that is known to churn temp tables. What it truncates or drops has a temp name.
func ChurnShape(statement string) string {
	return withoutTempNumbers(withoutValues(statement), churning)
}

func withoutValues(statement string) string {
	var shape strings.Builder
	for rest := statement; ; {
		at := tokenPattern.FindStringIndex(rest)
		if at == nil {
			parts := strings.Split(strings.Join(strings.Fields(shape.String()+rest), " "), ";")
			for i, part := range parts {
				parts[i] = bareValue.ReplaceAllString(part, "$1'?'")
			}
			return strings.Join(parts, ";")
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
				if code := withoutValues(quoted); plpgsql.MatchString(code) {
					token = "$$ " + code + " $$"
				}
			}
		case first-'0' <= 9:
			token = "N"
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
