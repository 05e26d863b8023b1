package watch

import (
	"context"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/pgstat"
)

func TestSnapshotsThatEndByThemselvesAreAFailure(t *testing.T) {
	record := func(ctx context.Context) error {
		snapshots := make(chan pgstat.Snapshot, 1)
		snapshots <- pgstat.Snapshot{Server: pgstat.Section[pgstat.Server]{Problem: "the timer broke"}}
		close(snapshots)
		s := &service{changes: changeLog{log: func(string) {}}}
		return s.recordEach(ctx, snapshots, t.TempDir())
	}
	if err := record(t.Context()); err == nil || !strings.Contains(err.Error(), "the timer broke") {
		t.Errorf("got %v", err)
	}
	stopped, stop := context.WithCancel(t.Context())
	stop()
	if err := record(stopped); err != nil {
		t.Errorf("after a signal: %v", err)
	}
}
