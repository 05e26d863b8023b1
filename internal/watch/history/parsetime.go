package history

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
)

const (
	longestInput = 64
	timeExamples = "write it like 03:10, yesterday 03:10, 2h ago or 2026-03-02T03:10:00Z"
)

// ParseTime reads a time as people type it, in now's zone, and checks that it
// lies in a recording from first to last. A bare time of day is the latest such
// time in the recording.
func ParseTime(text string, now, first, last time.Time) (time.Time, error) {
	if len(text) > longestInput {
		return time.Time{}, fmt.Errorf("the time is longer than %d characters: %s", longestInput, timeExamples)
	}
	first, last = first.In(now.Location()), last.In(now.Location())
	t, ok := interpret(normalise(text), now, first, last)
	const layout = "2006-01-02 15:04:05"
	switch {
	case !ok:
		return time.Time{}, fmt.Errorf("%q is not a time: %s", text, timeExamples)
	case t.Before(first.Add(-time.Minute)) || t.After(last.Add(time.Minute)): // people round to the minute
		return time.Time{}, fmt.Errorf("nothing was recorded at %s: choose a time from %s to %s",
			t.In(now.Location()).Format(layout), first.Format(layout), last.Format(layout+" MST"))
	case t.Before(first):
		return first, nil
	case t.After(last):
		return last, nil
	}
	return t, nil
}

// ParseRange reads two times as [ParseTime] does, but cuts a range to the recording. An empty text is its start or its end.
func ParseRange(fromText, toText string, now, first, last time.Time) (from, to time.Time, err error) {
	first, last = first.In(now.Location()), last.In(now.Location())
	read := func(text string, otherwise, latest time.Time) (time.Time, error) {
		if strings.TrimSpace(text) == "" {
			return otherwise, nil
		}
		if t, ok := interpret(normalise(text), now, first, latest); ok && len(text) <= longestInput {
			return t.In(now.Location()), nil
		}
		return otherwise, fmt.Errorf("%.64q is not a time: %s", text, timeExamples)
	}
	if to, err = read(toText, last, last); err == nil {
		from, err = read(fromText, first, to) // a bare time of day is the last such time before the end
	}
	if err == nil && !to.After(first) && bareClock.MatchString(toText) {
		to = to.AddDate(0, 0, 1) // the recording ended before that hour came
		from, err = read(fromText, first, to)
	}
	switch {
	case err != nil:
		return from, to, err
	case from.After(to) && fromText != "" && toText != "":
		return from, to, fmt.Errorf("the start, %s, is after the end, %s: change one of them", from.Format(time.DateTime), to.Format(time.DateTime))
	case from.After(last) || to.Before(first):
		return from, to, fmt.Errorf("nothing was recorded then: choose times from %s to %s", first.Format(time.DateTime), last.Format(time.DateTime+" MST"))
	}
	if from.Before(first) {
		from = first
	}
	if to.After(last) {
		to = last
	}
	return from, to, nil
}

var bareClock = regexp.MustCompile(`^\s*\d{1,2}[:.]\d\d(:\d\d)?\s*$`)

func normalise(text string) string { return strings.ToUpper(strings.Join(strings.Fields(text), " ")) }

func interpret(text string, now, first, last time.Time) (time.Time, bool) {
	switch text {
	case "START", "FIRST":
		return first, true
	case "END", "LAST", "LATEST", "NOW":
		return last, true
	}
	if ago, err := units.ParseDuration(strings.ToLower(strings.TrimPrefix(strings.TrimSuffix(text, "AGO"), "-"))); err == nil {
		return now.Add(-ago), true
	}
	for word, days := range map[string]int{"TODAY": 0, "YESTERDAY": -1} {
		if before, after, found := strings.Cut(text, word); found {
			return onDay(now.AddDate(0, 0, days), strings.TrimPrefix(strings.TrimSpace(before+after), "AT "))
		}
	}
	if len(text) >= len(time.DateOnly) {
		if date, err := time.ParseInLocation(time.DateOnly, text[:len(time.DateOnly)], now.Location()); err == nil {
			return onDay(date, strings.TrimLeft(text[len(time.DateOnly):], "T "))
		}
	}
	for days := 1; days >= -2 && text != ""; days-- { // a time in another zone can fall on the next date
		if t, ok := onDay(last.AddDate(0, 0, days), text); ok && !t.After(last.Add(time.Minute)) {
			if next, _ := onDay(last.AddDate(0, 0, days+1), text); t.Before(first) && !next.After(now) && next.Sub(last) < first.Sub(t) {
				return next, true // both are outside the recording, and this one is nearer to it
			}
			return t, true
		}
	}
	return time.Time{}, false
}

// onDay reads a time of day, with its zone if it has one. No text means midnight.
func onDay(date time.Time, text string) (time.Time, bool) {
	prefix := date.Format(time.DateOnly) + " "
	text = strings.ReplaceAll(text, " ", "")
	for _, clock := range []string{"15:04:05", "15:04", "15.04", "3:04:05PM", "3:04PM", "3PM", ""} {
		for _, zone := range []string{"", "Z07:00", "Z0700", "Z07", "MST"} {
			t, err := time.ParseInLocation(time.DateOnly+" "+clock+zone, prefix+text, date.Location())
			// Go takes an abbreviation that it does not know for UTC.
			name, _ := t.Zone()
			if err == nil && (zone != "MST" || name == "UTC" || name == "GMT" || t.Location() == date.Location()) {
				return t, true
			}
		}
	}
	return time.Time{}, false
}
