package job

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/pgtempest/pgtempest/internal/setup/state"
)

func TestAReporterLogsEachChangeOnceAndJournals(t *testing.T) {
	dir := state.Dir(filepath.Join(t.TempDir(), "state"))
	var lines []string
	r := NewReporter(dir, func(line string) { lines = append(lines, line) })
	for _, line := range []string{"down", "down", "", "down", "up"} {
		r.LogChange("server", line)
	}
	r.Journal(state.Event{Title: "Grew"}, "")
	r.Close()
	events, err := dir.Tail(9)
	if !slices.Equal(lines, []string{"down", "down", "up", "Grew"}) || len(events) != 1 || events[0].Command != "watch" {
		t.Errorf("it logged %q, and journaled %+v, %v", lines, events, err)
	}
}

func TestAQueueThatHangsHoldsUpNeitherItsUserNorItsClosing(t *testing.T) {
	ended := make(chan struct{})
	defer close(ended)
	q := newQueue(func(int) { <-ended })
	for i := range 2 * cap(q.items) {
		q.add(i)
	}
	q.close()
	if len(q.items) == 0 {
		t.Error("the queue did not hang")
	}
}
