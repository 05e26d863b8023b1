package history

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day          = 24 * time.Hour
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
	t, ok := interpret(strings.ToUpper(strings.Join(strings.Fields(text), " ")), now, first, last)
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

func interpret(text string, now, first, last time.Time) (time.Time, bool) {
	switch text {
	case "START", "FIRST":
		return first, true
	case "END", "LAST", "LATEST", "NOW":
		return last, true
	}
	if ago, err := ParseDuration(strings.TrimPrefix(strings.TrimSuffix(text, "AGO"), "-")); err == nil {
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
			if next, _ := onDay(last.AddDate(0, 0, days+1), text); t.Before(first) && next.Sub(last) < first.Sub(t) {
				return next, true // outside either way, and nearer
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

var durationUnits = map[string]time.Duration{
	"s": time.Second, "sec": time.Second, "second": time.Second, "m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hour": time.Hour, "d": day, "day": day, "w": 7 * day, "week": 7 * day,
}

// ParseDuration reads a length of time such as "90s", "1h30m", "2 hours" or "7d".
func ParseDuration(text string) (time.Duration, error) {
	const longest = 3650 * day
	bad := errors.New("write a length of time like 90m, 12h or 7d")
	term := regexp.MustCompile(`^\s*(\d+(?:[.,]\d+)?|an?\s)\s*([a-z]+?)s?(\s*$|[\s\d].*)`)
	var total float64
	for rest := strings.ToLower(text); ; {
		match := term.FindStringSubmatch(rest)
		if match == nil || durationUnits[match[2]] == 0 || len(text) > longestInput || match[2] == "m" && strings.Contains(rest, "ms") {
			return 0, bad
		}
		number, err := strconv.ParseFloat(strings.Replace(match[1], ",", ".", 1), 64)
		if err != nil {
			number = 1 // "an hour"
		}
		if total += number * float64(durationUnits[match[2]]); total > float64(longest) {
			return 0, errors.New("that is over the limit of ten years")
		}
		if rest = strings.TrimSpace(match[3]); rest == "" {
			return time.Duration(total), nil
		}
	}
}
