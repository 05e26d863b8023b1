package watch

import (
	"context"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/diagnose"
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
		return s.recordEach(ctx, target{}, snapshots, nil)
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

func TestAWarningThatStaysAsInfoIsNotCalledGone(t *testing.T) {
	var lines []string
	c := changeLog{Reporter: job.NewReporter(state.Dir(t.TempDir()), func(line string) { lines = append(lines, line) })}
	for _, severity := range []diagnose.Severity{diagnose.Info, diagnose.Warning, diagnose.Info, diagnose.Info} {
		c.logFindings([]diagnose.Finding{{ID: diagnose.Spilling, Severity: severity}})
	}
	c.logFindings(nil)
	c.Close()
	if len(lines) != 3 || !strings.Contains(lines[1], "spilling (info)") || !strings.HasSuffix(lines[2], "is gone") {
		t.Errorf("it logged %q", lines)
	}
}

func TestAFindingIsNotCalledGoneWhileTheServerCannotBeRead(t *testing.T) {
	var lines []string
	c := changeLog{Reporter: job.NewReporter(state.Dir(t.TempDir()), func(line string) { lines = append(lines, line) })}
	c.logFindings([]diagnose.Finding{{ID: diagnose.CatalogBloat, Severity: diagnose.Warning}})
	c.lost = true
	c.logFindings(nil)
	c.Log("contact again")
	c.lost = false
	c.logFindings(nil)
	c.Close()
	if len(lines) != 3 || !strings.HasSuffix(lines[2], "is gone") {
		t.Errorf("it logged %q", lines)
	}
}
