package sqltext

import (
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/platform"
)

var (
	// declaring words come before a name that lasts no longer than its session.
	declaring = []string{
		"temp table ", "temporary table ", "temp view ", "temporary view ", "temp sequence ", "temporary sequence ",
		"into temp ", "into temporary ", "savepoint ", "rollback to ", "release ", "declare ", "close ",
		"prepare ", "execute ", "deallocate ", "listen ", "notify ",
	}
	churning = append([]string{"truncate ", "truncate table ", "drop table "}, declaring...)

	// looksTemp matches tmp17, temp_sales_17 and sales_tmp_17, but not template2.
	looksTemp = regexp.MustCompile(`^tmp|(?:^|_)te?mp(?:[_\d]|$)`)
	digits    = regexp.MustCompile(`\d+`)
	// longNumber is longer than a date. It is somebody's id or a time, whatever name it is in.
	longNumber = regexp.MustCompile(`\d{9,}`)
)

// A name is an identifier in a statement that is on one line and has no values.
type name struct{ before, text, after string }

// namesIn uses no pattern, because it runs on every busy session's statement.
func namesIn(statement string) iter.Seq[name] {
	isPart := func(b byte) bool { return (b|0x20)-'a' < 26 || b-'0' <= 9 || b == '_' || b == '$' || b >= 0x80 }
	return func(yield func(name) bool) {
		for start, end := 0, 1; start < len(statement); start, end = end, end+1 {
			switch {
			case statement[start] == '"':
				quoted, _, _ := strings.Cut(statement[end:], `"`)
				end = min(end+len(quoted)+1, len(statement))
			case !isPart(statement[start]):
				continue
			default:
				for end < len(statement) && isPart(statement[end]) {
					end++
				}
			}
			if !yield(name{statement[:start], statement[start:end], statement[end:]}) {
				return
			}
		}
	}
}

// Names yields the identifiers and keywords of a statement, and the words in its strings and comments.
func Names(statement string) iter.Seq[string] {
	return func(yield func(string) bool) {
		namesIn(statement)(func(n name) bool { return yield(n.text) })
	}
}

func (n name) folded() string  { return strings.ToLower(strings.Trim(n.text, `"`)) }
func (n name) hasDigits() bool { return strings.ContainsAny(n.text, "0123456789") }

func (n name) follows(words ...string) bool {
	before := n.before
	for _, skipped := range []string{"if exists ", "if not exists "} {
		if endsWith(before, skipped) {
			before = before[:len(before)-len(skipped)]
		}
	}
	return slices.ContainsFunc(words, func(words string) bool { return endsWith(before, words) })
}

func endsWith(text, words string) bool {
	return strings.EqualFold(text[max(0, len(text)-len(words)):], words)
}

// looksTemp leaves out a name in a schema, a column of a table, and a function.
func (n name) looksTemp() bool {
	isCall := strings.HasPrefix(n.after, "(") && !n.follows("into ", "on ", "copy ", "analyze ")
	if isCall || strings.HasSuffix(n.before, ".") {
		return false
	}
	folded := n.folded()
	return slices.ContainsFunc(platform.All, func(p *platform.Platform) bool { return p.IsTempName(folded) }) ||
		strings.Contains(folded, "mp") && looksTemp.MatchString(folded)
}

// tempNames lists those with digits. The text alone must show them: by the words that lead to one, by its schema, or by its look.
func tempNames(statement string, leading []string) (temp []string) {
	kind := Kind(statement)
	var last name
	var listed bool
	for n := range namesIn(statement) {
		gap := strings.TrimSpace(n.before[len(last.before)+len(last.text):])
		listed = listed && gap == "," || n.follows(leading...)
		inTempSchema := gap == "." && strings.HasPrefix(last.folded(), "pg_temp")
		isTempIndex := n.follows("index ") && strings.HasPrefix(strings.ToLower(n.after), " on pg_temp.")
		if n.hasDigits() && (listed || inTempSchema || isTempIndex || kind == "FETCH" || kind == "MOVE" || n.looksTemp()) {
			temp = append(temp, n.folded())
		}
		last = n
	}
	return temp
}

func withoutTempNumbers(statement string, leading []string) string {
	temp, rest := tempNames(statement, leading), statement
	var shape strings.Builder
	for n := range namesIn(statement) {
		if !n.hasDigits() {
			continue
		}
		numbers := longNumber
		if slices.Contains(temp, n.folded()) {
			numbers = digits
		}
		shape.WriteString(n.before[len(statement)-len(rest):] + numbers.ReplaceAllString(n.text, "N"))
		rest = n.after
	}
	return shape.String() + rest
}
