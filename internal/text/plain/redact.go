package plain

import (
	"regexp"
	"strings"
)

// A statement may be cut anywhere, and a password may be quoted in many ways,
// so everything after the first sign of one is hidden. In a URI, digits that
// end the host are a port.
var secretPattern = regexp.MustCompile(
	`(?is)((?:password|passwd|pwd)\b["']*\s*(?:[=:%$]|/\*|--|(?:e|u&)?')|://[^/:\s]*:)(?:\d+[/'"\s]()|.*)`)

// Redact hides the passwords in a statement or a connection string.
func Redact(text string) string {
	if !mayHoldSecret(text) {
		return text
	}
	for _, match := range secretPattern.FindAllStringSubmatchIndex(text, -1) {
		sign, isNumber := text[match[2]:match[3]], match[4] >= 0
		if !isNumber || !strings.HasPrefix(sign, "://") {
			return text[:match[3]] + "[hidden]"
		}
	}
	return text
}

// mayHoldSecret is a quick test that lets most statements skip the regular expression.
func mayHoldSecret(text string) bool {
	for i := range len(text) - 2 {
		if text[i]|0x20 == 'p' && (strings.EqualFold(text[i:i+3], "pwd") || strings.EqualFold(text[i:min(i+5, len(text))], "passw")) {
			return true
		}
	}
	return strings.Contains(text, "://")
}
