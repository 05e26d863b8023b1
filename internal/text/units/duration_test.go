package units

import (
	"testing"
	"time"
)

func TestDurationsAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"500ms": 500 * time.Millisecond, ".5s": 500 * time.Millisecond, "1,5 h": 90 * time.Minute, "168h0m0s": 7 * Day,
		" 2 Minutes ": 2 * time.Minute, "an hour": time.Hour, "1 day 12 hrs": 36 * time.Hour, "0s": 0,
	} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("%q is %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "5", "-5s", "5 months", "s", "1h and", "99999 weeks", "1.800s", "1,000d", "1h 1.000ms"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q is taken for %v", text, got)
		}
	}
}
