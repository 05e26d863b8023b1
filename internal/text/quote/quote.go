// Package quote writes text so that it stays text in SQL and in shell lines.
// It quotes only where it must, since people read the result too.
package quote

import (
	"regexp"
	"strings"
)

var (
	// No reserved word has an underscore or a digit, but for current_user and its kind.
	plainIdentifier = regexp.MustCompile(`^[a-z]+[_0-9][a-z_0-9]*$`)
	reservedWord    = regexp.MustCompile(`^(current|session|system|json|merge)_`)
	plainShellWord  = regexp.MustCompile(`^[\w@%+=:,./-]+$`)
)

// Identifier writes an SQL name.
func Identifier(name string) string {
	if plainIdentifier.MatchString(name) && !reservedWord.MatchString(name) {
		return name
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}

// Literal writes an SQL string that reads the same whatever standard_conforming_strings is.
func Literal(text string) string {
	quoted := "'" + strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(text) + "'"
	if strings.Contains(text, `\`) {
		return "E" + quoted
	}
	return quoted
}

// Body writes the body of a function or of a DO block.
func Body(text string) string {
	tag := "$guard$"
	for strings.Contains(text+"$", tag) {
		tag = "$_" + tag[1:]
	}
	return tag + text + tag
}

// Shell writes a command line.
func Shell(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if !plainShellWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
