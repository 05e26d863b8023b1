// Package job is what the jobs of watch have in common.
package job

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/output/metrics"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A Job is one thing that watch does. No job waits for another.
type Job interface {
	// Run works until ctx ends. It is started at once, before any server is found.
	Run(ctx context.Context)
	// Note is given each reading, also one that knows nothing of the server, and may add its own figures to it.
	// It is called from another goroutine than Run, and must not wait.
	Note(*metrics.Reading)
}

// An Env is what watch gives every job.
type Env struct {
	*Reporter
	StateDir state.Dir
	// Serves reports whether this watch looks after a recorded setup. It may read files.
	Serves func(state.Setup) bool
	// ServesAll is set if no server was named.
	ServesAll bool
	// Server leads to the server that watch records. It is nil until that is found.
	Server func() *connect.Config
}
