package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/watch/history"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
	"github.com/pgtempest/pgtempest/provision"
)

// measureBefore sees to it that the changes of a plan can be proved, even if nothing has watched the server.
// It reports whether the plan has any.
func measureBefore(ctx context.Context, target provision.Target, plan *provision.Plan) bool {
	const longest, interval = 25 * time.Second, 500 * time.Millisecond
	var databases []string
	for _, step := range plan.Steps {
		if step.Change != nil && !step.Change.Undone {
			databases = append(databases, step.Change.Database)
		}
	}
	if len(databases) == 0 {
		return false
	}
	place := history.PlaceOf(ctx, target.StateDir, target.Server, "")
	ctx, stop := context.WithTimeout(ctx, min(longest, target.Wait))
	defer stop()
	closeMonitor := func() {}
	watch := func() <-chan pgstat.Snapshot {
		m := monitor.Watch(ctx, monitor.Config{Server: target.Server, Only: databases[0], Interval: interval})
		closeMonitor = m.Close
		return m.Snapshots()
	}
	err := place.Baseline(ctx, slices.Clone(databases), watch, sync.OnceFunc(func() {
		fmt.Fprintln(os.Stderr, "Measuring the load for about 20 s first, to compare it with what comes after...")
	}))
	closeMonitor()
	if err != nil {
		fmt.Fprintln(os.Stderr, "The change goes ahead, but will have no proof:", plain.Line(err.Error()))
	}
	return true
}
