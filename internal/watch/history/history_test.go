package history

import (
	"bytes"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func open(t testing.TB, dir string) *Recording {
	t.Helper()
	r, err := Open(dir)
	pgtest.Must(t, err)
	return r
}

func numbers(t *testing.T, dir string) (all []int) {
	t.Helper()
	r := open(t, dir)
	for s := range r.Range(r.Span()) {
		all = append(all, number(s))
	}
	return all
}

func segmentFiles(dir string) []string {
	files, _ := filepath.Glob(dir + "/*" + segmentSuffix)
	return files
}

func bytesIn(t testing.TB, dir string) (total int64) {
	entries, err := os.ReadDir(dir)
	pgtest.Must(t, err)
	for _, entry := range entries {
		info, err := entry.Info()
		pgtest.Must(t, err)
		total += (info.Size() + 4095) / 4096 * 4096
	}
	return total
}

func TestSteppingCrossesSegmentsAndGaps(t *testing.T) {
	dir := t.TempDir()
	pgtest.Must(t, write(dir, 0, quietly(0, 700)))
	pgtest.Must(t, write(dir, 0, quietly(5000, 5010)))
	r := open(t, dir)
	if first, last := r.Span(); !first.Equal(at(0)) || !last.Equal(at(5009)) {
		t.Errorf("the span is %s to %s", first, last)
	}
	const none = -1
	for _, c := range []struct{ from, at, after int }{
		{-5, none, 0}, {0, 0, 1}, {299, 299, 300}, {300, 300, 301}, {699, 699, 5000},
		{2000, 699, 5000}, {5000, 5000, 5001}, {5009, 5009, none}, {9000, 5009, none},
	} {
		var got []int
		for _, step := range []func(time.Time) (Sample, bool){r.At, r.After} {
			if s, ok := step(at(c.from)); ok {
				got = append(got, number(s))
			} else {
				got = append(got, none)
			}
		}
		if want := []int{c.at, c.after}; !slices.Equal(got, want) {
			t.Errorf("at and after %d are %v, want %v", c.from, got, want)
		}
	}
	got := slices.Collect(r.Range(at(290), at(5001)))
	if len(got) != 412 || number(got[0]) != 290 || number(got[411]) != 5001 {
		t.Errorf("the range has %d samples", len(got))
	}
}

func TestABusyServerKeepsEverySecondWithinTheBudget(t *testing.T) {
	const seconds = 900
	dir := t.TempDir()
	pgtest.Must(t, write(dir, 0, each(0, seconds, busy)))
	if perDay := (bytesIn(t, dir) - mostCredit - 4096) * (86400 / seconds); perDay > 50e6 {
		t.Errorf("a day would take %d bytes", perDay)
	}
	n := 0
	for got := range open(t, dir).Range(at(0), at(seconds)) {
		s, want := got.Snapshot, busy(n).Snapshot
		if number(got) != n || s.RAMDisks.Value[0].UsedBytes != want.RAMDisks.Value[0].UsedBytes ||
			math.Abs(s.Focused().Churn.Value.Created/want.Focused().Churn.Value.Created-1) > 0.001 || !s.Server.At.Equal(want.Server.At) {
			t.Fatalf("sample %d came back as %+v", n, s)
		}
		// The sessions may be some seconds old, and then say so.
		then := busy(int(s.Sessions.At.Sub(midnight).Seconds())).Snapshot.Sessions.Value
		age := s.TakenAt.Sub(s.Sessions.At)
		if age > 10*time.Second || s.Sessions.Value[0].PID != then[0].PID ||
			len(s.Sessions.Value)+got.SessionsLeftOut != 300 {
			t.Fatalf("sample %d has sessions %s old, led by %+v", n, age, s.Sessions.Value[0])
		}
		n++
	}
	if n != seconds {
		t.Errorf("%d samples came back", n)
	}
}

func TestTheSessionsThatMatterAreKept(t *testing.T) {
	sessions := slices.Clone(busy(0).Snapshot.Sessions.Value)
	sessions[250].XminAge, sessions[260].SpillBytes, sessions[270].TempFiles.OnDisk, sessions[280].Transaction = 1e9, 1, 1e6, at(-9000)
	kept := worthKeeping(sessions)
	for _, i := range []int{0, 9, 250, 260, 270, 280} {
		if !slices.Contains(kept, sessions[i]) || len(kept) != mostSessions {
			t.Errorf("session %d is not among the %d that were kept", i, len(kept))
		}
	}
}

func TestUnknownStaysUnknown(t *testing.T) {
	dir := t.TempDir()
	failed := quiet(1)
	failed.Snapshot.TempFiles = pgstat.Reading[pgstat.Split]{Missing: &pgstat.Reason{Text: "the server has stopped"}}
	pgtest.Must(t, write(dir, 0, slices.Values([]Sample{quiet(0), failed, quiet(2)})))
	for n, want := range []bool{true, false, true} {
		s, _ := open(t, dir).At(at(n))
		if s.Snapshot.TempFiles.Known() != want || s.Snapshot.Focused().Churn.Known() {
			t.Errorf("sample %d: %+v", n, s.Snapshot)
		}
	}
}

func TestJumpingToFindings(t *testing.T) {
	dir := t.TempDir()
	pgtest.Must(t, write(dir, 0, each(0, 1000, func(n int) Sample {
		switch {
		case n >= 100 && n < 200 && n%2 == 0, n >= 900: // flapping is one onset
			return quiet(n, diagnose.Finding{ID: "a", Severity: diagnose.Warning})
		case n >= 200 && n < 400:
			return quiet(n, diagnose.Finding{ID: "a", Severity: diagnose.Critical})
		}
		return quiet(n, diagnose.Finding{ID: "b", Severity: diagnose.Info})
	})))
	r := open(t, dir)
	walk := func(step func(time.Time) (time.Time, bool), from int) (stops []int) {
		for t, ok := step(at(from)); ok; t, ok = step(t) {
			stops = append(stops, int(t.Sub(midnight).Seconds()))
		}
		return stops
	}
	forth, back := walk(r.NextFinding, -1), walk(r.PreviousFinding, 2000)
	if !slices.Equal(forth, []int{100, 200, 900}) || !slices.Equal(back, []int{900, 200, 100}) {
		t.Errorf("forwards %v, backwards %v", forth, back)
	}
}

func TestATornTailLosesOnlyItsOwnSample(t *testing.T) {
	dir := t.TempDir()
	pgtest.Must(t, write(dir, 0, quietly(0, 305)))
	file := segmentFiles(dir)[1]
	whole, err := os.ReadFile(file)
	pgtest.Must(t, err)
	counts := map[int]bool{}
	for length := len(whole) - 1; length >= 0; length -= 1 + (len(whole)-length)/8 {
		for _, tail := range [][]byte{nil, bytes.Repeat([]byte{0}, 4096), []byte("garbage of another file")} {
			pgtest.Must(t, os.WriteFile(file, slices.Concat(whole[:length], tail), 0o600))
			_, last := open(t, dir).Span()
			counts[int(last.Sub(midnight).Seconds())] = true
		}
	}
	if !reflect.DeepEqual(counts, map[int]bool{299: true, 300: true, 301: true, 302: true, 303: true}) {
		t.Errorf("the recording ended at %v", counts)
	}
}

func TestRetentionOutlivesTheRecorderThatSetIt(t *testing.T) {
	dir := t.TempDir()
	const daily = 86400
	pgtest.Must(t, write(dir, 10*units.Day, quietly(0, 1)))
	pgtest.Must(t, write(dir, 0, quietly(9*daily, 9*daily+1)))
	if got := numbers(t, dir); len(got) != 2 {
		t.Errorf("after nine days: %v", got)
	}
	pgtest.Must(t, write(dir, 0, quietly(11*daily, 11*daily+1)))
	if got := numbers(t, dir); !slices.Equal(got, []int{9 * daily, 11 * daily}) {
		t.Errorf("after eleven days: %v", got)
	}
}

func TestAClockThatIsSetBackKeepsTimeInOrder(t *testing.T) {
	dir := t.TempDir()
	pgtest.Must(t, write(dir, 0, slices.Values(slices.Concat(slices.Collect(quietly(0, 100)), slices.Collect(quietly(50, 120))))))
	if got := numbers(t, dir); len(got) != 120 || !slices.IsSorted(got) {
		t.Errorf("recorded %v", got)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	pgtest.Must(t, os.WriteFile(filepath.Join(dir, momentOf(midnight).name(segmentSuffix)), []byte("pgtempest history 2\n"), 0o600))
	if _, err := Open(dir); !errors.Is(err, errNewer) {
		t.Errorf("got %v", err)
	}
}
