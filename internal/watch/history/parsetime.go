package history

import (
	"fmt"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
)

const (
	longestInput = 64
	timeExamples = "write it like 03:10, yesterday 03:10, 2h ago or 2026-03-02T03:10:00Z"
)

// A typedTime is a time as people type it: a moment, a whole day, or a time of day that has no date yet.
type typedTime struct {
	start, end time.Time
	clock      string
}

// ParseTime reads a time in now's zone, and checks that it lies in the recording.
// A bare time of day is the latest such time in the recording.
func (r *Recording) ParseTime(text string, now time.Time) (time.Time, error) {
	first, last := r.first.time().In(now.Location()), r.present.time().In(now.Location())
	t, err := parseTyped(text, now, first, last)
	if err != nil {
		return time.Time{}, err
	}
	if t.start.After(now) { // only a date reaches what a wrong clock has recorded
		last = r.last.time().In(now.Location())
	}
	if t.clock != "" {
		t = exactly(t.nearest(now, first, last))
	}
	if t.end.Before(first.Add(-time.Minute)) || t.start.After(last.Add(time.Minute)) { // people round to the minute
		return time.Time{}, fmt.Errorf("nothing was recorded at %s: choose a time from %s", t.start.Format(time.DateTime), span(first, last))
	}
	return within(t.start, first, last), nil
}

// ParseRange reads two times as [Recording.ParseTime] does, but cuts a range to the recording. An empty text is its start or its end.
// A day counts as a whole, and a bare end time is the first such time after the start.
func (r *Recording) ParseRange(fromText, toText string, now time.Time) (from, to time.Time, err error) {
	first, last := r.first.time().In(now.Location()), r.present.time().In(now.Location())
	hasStart, hasEnd := strings.TrimSpace(fromText) != "", strings.TrimSpace(toText) != ""
	start, end := exactly(first), exactly(last)
	if hasStart {
		start, err = parseTyped(fromText, now, first, last)
	}
	if hasEnd && err == nil {
		end, err = parseTyped(toText, now, first, last)
	}
	if err != nil {
		return from, to, err
	}

	if start.start.After(now) {
		last = r.last.time().In(now.Location())
	}
	from, to = start.start, end.end
	if !hasEnd {
		to = last
	}
	switch {
	case start.clock != "" && end.clock != "":
		from = start.nearest(now, first, last)
		to = end.after(from)
		endsTomorrow := to.After(wholeDay(last).end)
		if endsTomorrow && to.AddDate(0, 0, -1).After(first) {
			from, to = from.AddDate(0, 0, -1), to.AddDate(0, 0, -1) // last night, and not the one that has just begun
		}
	case start.clock != "" && hasEnd:
		from = start.before(to)
	case start.clock != "":
		from = start.nearest(now, first, last)
	case end.clock != "" && hasStart:
		to = end.after(from)
	case end.clock != "":
		to = end.nearest(now, first, last)
	}

	switch {
	case from.After(to) && hasStart && hasEnd:
		err = fmt.Errorf("the start, %s, is after the end, %s: change one of them", from.Format(time.DateTime), to.Format(time.DateTime))
	case from.After(last) || to.Before(first):
		err = fmt.Errorf("nothing was recorded then: choose times from %s", span(first, last))
	}
	return within(from, first, last), within(to, first, last), err
}

func parseTyped(typed string, now, first, last time.Time) (typedTime, error) {
	if len(typed) > longestInput {
		return typedTime{}, fmt.Errorf("the time is longer than %d characters: %s", longestInput, timeExamples)
	}
	text := strings.ToUpper(strings.Join(strings.Fields(typed), " "))
	switch text {
	case "START", "FIRST":
		return exactly(first), nil
	case "END", "LAST", "LATEST", "NOW":
		return exactly(last), nil
	}
	length := strings.ToLower(strings.TrimPrefix(strings.TrimSuffix(text, "AGO"), "-"))
	if ago, err := units.ParseDuration(length); err == nil {
		return exactly(now.Add(-ago)), nil
	}
	day, clock, dated := cutDay(text, now)
	at, isClock := onDay(day, clock)
	switch {
	case dated && clock == "":
		return wholeDay(day), nil
	case dated && isClock:
		return exactly(at), nil
	case isClock:
		return typedTime{clock: clock}, nil
	}
	return typedTime{}, fmt.Errorf("%q is not a time: %s", typed, timeExamples)
}

// cutDay takes the day out of a text, if it names one.
func cutDay(text string, now time.Time) (day time.Time, rest string, found bool) {
	for word, days := range map[string]int{"TODAY": 0, "YESTERDAY": -1} {
		if before, after, found := strings.Cut(text, word); found {
			return now.AddDate(0, 0, days), strings.TrimPrefix(strings.TrimSpace(before+after), "AT "), true
		}
	}
	date := text[:min(len(text), len(time.DateOnly))]
	if day, err := time.ParseInLocation(time.DateOnly, date, now.Location()); err == nil {
		return day, strings.TrimLeft(text[len(date):], "T "), true
	}
	return now, text, false
}

// onDay reads a time of day, with its zone if it has one.
func onDay(day time.Time, text string) (time.Time, bool) {
	text = day.Format(time.DateOnly) + " " + strings.ReplaceAll(text, " ", "")
	for _, clock := range []string{"15:04:05", "15:04", "15.04", "3:04:05PM", "3:04PM", "3PM"} {
		for _, zone := range []string{"", "Z07:00", "Z0700", "Z07", "MST"} {
			t, err := time.ParseInLocation(time.DateOnly+" "+clock+zone, text, day.Location())
			// Go takes an abbreviation that it does not know for UTC.
			name, _ := t.Zone()
			if err == nil && (zone != "MST" || name == "UTC" || name == "GMT" || t.Location() == day.Location()) {
				return t.In(day.Location()), true
			}
		}
	}
	return time.Time{}, false
}

// before returns the last moment with this time of day, up to a limit.
func (t typedTime) before(limit time.Time) time.Time {
	for days := 1; ; days-- { // a time in another zone can fall on the next date
		if at, _ := onDay(limit.AddDate(0, 0, days), t.clock); !at.After(limit) {
			return at
		}
	}
}

// after returns the first moment with this time of day, from a limit on.
func (t typedTime) after(limit time.Time) time.Time {
	at := t.before(limit)
	if at.Before(limit) {
		at = t.before(at.Add(units.Day + 2*time.Hour)) // a day can have 25 hours
	}
	return at
}

// nearest returns the latest moment with this time of day in a recording. If there is none, it is the nearest that has been.
func (t typedTime) nearest(now, first, last time.Time) time.Time {
	earlier, later := t.before(last.Add(time.Minute)), t.after(last)
	if earlier.Before(first) && !later.After(now) && later.Sub(last) < first.Sub(earlier) {
		return later
	}
	return earlier
}

func exactly(t time.Time) typedTime { return typedTime{start: t, end: t} }

func wholeDay(t time.Time) typedTime {
	midnight := time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, t.Location())
	return typedTime{start: midnight, end: midnight.AddDate(0, 0, 1).Add(-time.Millisecond)}
}

func within(t, first, last time.Time) time.Time {
	switch {
	case t.Before(first):
		return first
	case t.After(last):
		return last
	}
	return t
}

func span(first, last time.Time) string {
	return first.Format(time.DateTime) + " to " + last.Format(time.DateTime+" MST")
}
