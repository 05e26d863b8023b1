package history

import (
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func records(r *Recorder) bool {
	recording, _ := r.Status()
	return recording
}

func failsWith(r *Recorder, want error) bool {
	recording, whyNot := r.Status()
	return !recording && errors.Is(whyNot, want)
}

func TestRecordingResumesAfterAFullDisk(t *testing.T) {
	dir := pgtest.Folder(t).Path + "/small"
	pgtest.Must(t, os.Mkdir(dir, 0o700))
	pgtest.Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=20k"))
	place := placeOf(dir, "/run", 5432, "/srv/a", "")
	r, n := place.Record(Options{}), 0
	defer r.Close()
	addUntil := func(what string, holds func() bool) {
		pgtest.Until(t, what, func() bool { r.Add(busy(n)); n++; return holds() })
	}
	addUntil("the disk is full", func() bool { return failsWith(r, unix.ENOSPC) })
	before := len(numbers(t, place.Dir()))
	pgtest.Must(t, unix.Mount("", dir, "", unix.MS_REMOUNT, "size=1m"))
	addUntil("it records again", func() bool { return records(r) })
	after := numbers(t, place.Dir())
	if before < 3 || len(after) <= before || after[before-1] != before-1 {
		t.Errorf("%d samples before the disk was full, and then %v", before, after)
	}
}

func TestAnotherRecorderTakesOverFromOneThatStopsOrEnds(t *testing.T) {
	t.Parallel()
	place, n := placeOf(t.TempDir(), "/run", 5432, "/srv/a", ""), 0
	first, second := place.Record(Options{}), place.Record(Options{})
	defer second.Close()
	if records(first) {
		t.Error("it records before it has written")
	}
	add := func(r *Recorder) { n += 5; r.Add(quiet(n)) }
	pgtest.Until(t, "the first records", func() bool { add(first); return records(first) })
	pgtest.Until(t, "the second waits", func() bool { add(first); add(second); return failsWith(second, ErrAnotherRecords) })
	pgtest.Until(t, "the second takes over from the idle first", func() bool { add(second); return records(second) })
	if records(first) {
		t.Error("both say that they record")
	}
	pgtest.Until(t, "the first waits", func() bool { add(second); add(first); return failsWith(first, ErrAnotherRecords) })
	second.Close()
	pgtest.Until(t, "the first takes over again", func() bool { add(first); return records(first) })
	first.Close()
	if got := numbers(t, place.Dir()); got[0] != 5 || got[len(got)-1] != n || !slices.IsSorted(got) {
		t.Errorf("recorded %v, up to %d", got, n)
	}
}

func TestAConsoleNeverKeepsWatchFromRecording(t *testing.T) {
	place := placeOf(t.TempDir(), "/run", 5432, "/srv/a", "")
	console := place.Record(Options{StandIn: true})
	console.Add(quiet(0))
	pgtest.Until(t, "the console records", func() bool { return records(console) })
	watch := place.Record(Options{Interval: time.Minute})
	watch.Add(quiet(1))
	pgtest.Until(t, "watch records", func() bool { return records(watch) })
	console.Add(quiet(2))
	console.Close()
	watch.Add(quiet(3))
	watch.Close()
	if got := numbers(t, place.Dir()); !slices.Equal(got, []int{0, 1, 3}) {
		t.Errorf("recorded %v", got)
	}
}
