package plain

import (
	"strings"
	"testing"
)

func TestWrapCountsColumnsAndKeepsWordsWhole(t *testing.T) {
	for text, want := range map[string]string{
		"":                         "",
		"one two three four":       "one two|  three|  four",
		"exactly 10 wide":          "exactly 10|  wide",
		"in /a/very/long/path now": "in|  /a/very/long/path|  now",
		"use --dry-run":            "use|  --dry-run",
		"Склад два 倉庫 倉庫":          "Склад два|  倉庫|  倉庫",
		"first\n\n  second":        "first||  second",
	} {
		if got := strings.Join(Wrap(text, 10, "  "), "|"); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}
