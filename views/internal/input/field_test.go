package input

import (
	"strings"
	"testing"
)

func TestAFieldIsEditedLikeAShellLine(t *testing.T) {
	for keys, want := range map[string]string{
		"home X end Y":        "Xone two threeY",
		"ctrl+a delete":       "ne two three",
		"ctrl+w":              "one two ",
		"ctrl+left ctrl+u":    "three",
		"left left ctrl+k":    "one two thr",
		"backspace ctrl+v ж":  "one two threж",
		"left alt+d ctrl+e !": "one two three!",
	} {
		f := NewField("one two three")
		for key := range strings.FieldsSeq(keys) {
			f.Press(key)
		}
		if f.Value() != want {
			t.Errorf("after %s it is %q, want %q", keys, f.Value(), want)
		}
	}
}

func TestTypingReplacesAProposedValue(t *testing.T) {
	for keys, want := range map[string]string{"2 5 6 M": "256M", "end x": "1 GiBx", "backspace": "1 Gi"} {
		f := NewField("1 GiB")
		f.Proposed = true
		for key := range strings.FieldsSeq(keys) {
			f.Press(key)
		}
		if f.Value() != want {
			t.Errorf("after %s it is %q, want %q", keys, f.Value(), want)
		}
	}
}
