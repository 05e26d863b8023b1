package watch

import (
	"context"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/watch/job"
	"github.com/pgtempest/pgtempest/pgstat"
)

func TestSnapshotsThatEndByThemselvesAreAFailure(t *testing.T) {
	record := func(ctx context.Context) error {
		snapshots := make(chan pgstat.Snapshot, 1)
		snapshots <- pgstat.Snapshot{Cluster: pgstat.UnknownCluster(&pgstat.Reason{Text: "the timer broke"})}
		close(snapshots)
		dir := state.Dir(t.TempDir())
		s := &service{env: job.Env{Reporter: job.NewReporter(dir, func(string) {}), StateDir: dir}}
		defer s.env.Close()
		return s.recordEach(ctx, target{}, snapshots)
	}
	err := record(t.Context())
	if err == nil || !strings.Contains(err.Error(), "the timer broke") {
		t.Errorf("got %v", err)
	}
	stopped, stop := context.WithCancel(t.Context())
	stop()
	if err := record(stopped); err != nil {
		t.Errorf("after a signal: %v", err)
	}
}
