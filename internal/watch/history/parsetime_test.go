package history

import (
	"fmt"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func spanning(first, last time.Time) *Recording {
	return &Recording{first: momentOf(first), present: momentOf(last), last: momentOf(last)}
}

func TestParseTime(t *testing.T) {
	zone := time.FixedZone("CET", 3600)
	now := time.Date(2026, 3, 2, 9, 0, 0, 0, zone)
	first, last := time.Date(2026, 2, 28, 22, 0, 20, 0, zone), now.Add(-10*time.Minute)
	for want, texts := range map[string][]string{
		"03-02 03:10:00": {
			"03:10", " 3:10 ", "03.10", "3:10am", "3:10 AM", "today 03:10", "02:10Z", "02:10 UTC", "2026-03-02 03:10", "2026-03-02T03:10",
			"2026-03-02T02:10:00Z", "2026-03-02t04:10:00+02:00", "2026-03-02 03:10:00.123 CET", "2026-03-02 02:10:00+00", "5h50m ago",
		},
		"03-01 03:10:00": {"yesterday 03:10", "Yesterday at 3:10", "03:10 yesterday"},
		"03-01 23:00:00": {"23:00", "11pm", "10 hours ago"},
		"03-02 07:00:00": {"2h ago", "2 h ago", "-2h", "2h", "120 minutes ago", "1,5h 30min ago", "7200s ago"},
		"03-02 08:00:00": {"an hour ago"},
		"03-01 00:00:00": {"yesterday", "2026-03-01"},
		"02-28 22:00:20": {"start", "2026-02-28 22:00"},
		"03-02 08:50:00": {"now", "end", "08:51"},
	} {
		for _, text := range texts {
			got, err := spanning(first, last).ParseTime(text, now)
			if err != nil || got.In(zone).Format("01-02 15:04:05") != want {
				t.Errorf("%q is %s, %v; want %s", text, got, err, want)
			}
		}
	}
	for want, texts := range map[string][]string{
		"is not a time": {"", "soon", "25:00", "3", "ago", "2 fortnights ago", "2026-03-02 03:10 PST", "2026-13-01", "99999999999d ago"},
		"choose a time from 2026-02-28 22:00:20 to 2026-03-02 08:50:00 CET": {"3d ago", "today 10:00", "1m ago"},
		"longer than": {strings.Repeat("1", 100)},
	} {
		for _, text := range texts {
			got, err := spanning(first, last).ParseTime(text, now)
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q is %s, %v; want %q", text, got, err, want)
			}
		}
	}
}

func TestATimeOfDayIsNeverInTheFuture(t *testing.T) {
	now := time.Date(2026, 3, 2, 17, 52, 0, 0, time.UTC)
	_, err := spanning(now.Add(-time.Hour), now).ParseTime("03:10", now)
	if err == nil || !strings.Contains(err.Error(), "at 2026-03-02 03:10:00") {
		t.Errorf("got %v", err)
	}
}

func TestParseRange(t *testing.T) {
	berlin, _ := time.LoadLocation("Europe/Berlin") // the clocks go back on October 25
	now := time.Date(2026, 10, 27, 10, 20, 0, 0, berlin)
	first := now.AddDate(0, 0, -5)
	for _, c := range []struct{ from, to, want string }{
		{"2026-10-24 09:58", "10:28", "24 09:58 to 24 10:28"},
		{"2026-10-23 22:00", "06:00", "23 22:00 to 24 06:00"},
		{"2026-10-24 22:00", "21:30", "24 22:00 to 25 21:30"},
		{"2026-10-24 09:58", "08:28Z", "24 09:58 to 24 10:28"},
		{"2026-10-24", "6am", "24 00:00 to 24 06:00"},
		{"yesterday 09:00", "10:00", "26 09:00 to 26 10:00"},
		{"3 days ago", "12:00", "24 11:20 to 24 12:00"},
		{"yesterday", "yesterday", "26 00:00 to 26 23:59"},
		{"today", "today", "27 00:00 to 27 10:20"},
		{"2026-10-24", "2026-10-25", "24 00:00 to 25 23:59"},
		{"09:00", "2026-10-24", "24 09:00 to 24 23:59"},
		{"22:00", "2026-10-24 06:00", "23 22:00 to 24 06:00"},
		{"22:00", "06:00", "26 22:00 to 27 06:00"},
		{"10:00", "06:00", "26 10:00 to 27 06:00"},
		{"09:58", "10:28", "27 09:58 to 27 10:20"},
		{"", "03:00", "22 10:20 to 27 03:00"},
		{"", "yesterday", "22 10:20 to 26 23:59"},
		{"2h ago", "", "27 08:20 to 27 10:20"},
		{"9 days ago", "now", "22 10:20 to 27 10:20"},
		{"soon", "", "is not a time"},
		{"1h ago", "2h ago", "is after the end"},
		{"today", "yesterday", "is after the end"},
		{"2020-01-01", "2020-01-02", "nothing was recorded"},
	} {
		from, to, err := spanning(first, now).ParseRange(c.from, c.to, now)
		got := from.Format("2 15:04") + " to " + to.Format("2 15:04")
		if err != nil {
			got = fmt.Sprint(err)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("from %q to %q is %s, want %s", c.from, c.to, got, c.want)
		}
	}
}

func TestASegmentOfTheFutureIsReachedOnlyByItsDate(t *testing.T) {
	dir, future := t.TempDir(), time.Now().UTC().AddDate(1, 0, 0).Truncate(time.Second)
	ahead := int(future.Sub(midnight).Seconds())
	pgtest.Must(t, write(dir, 0, quietly(ahead, ahead+5)))
	pgtest.Must(t, write(dir, 0, quietly(0, 400)))
	r, now := open(t, dir), time.Now().UTC()
	for text, want := range map[string]time.Time{"00:03": at(180), "end": at(399), future.Format(time.DateTime): future} {
		if got, err := r.ParseTime(text, now); !got.Equal(want) {
			t.Errorf("%q is %s, %v; want %s", text, got, err, want)
		}
	}
	if from, to, err := r.ParseRange("00:01", "", now); !from.Equal(at(60)) || !to.Equal(at(399)) {
		t.Errorf("the range is %s to %s, %v", from, to, err)
	}
}
