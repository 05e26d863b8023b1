// Package relocate moves permanent tables and indexes that got past the guard to their database's own tablespace.
// It notices them by their files, and so connects only when there may be something to move.
package relocate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pgtempest/pgtempest/internal/output/metrics"
	"github.com/pgtempest/pgtempest/internal/watch/job"
)

const (
	tick = time.Second
	// The pause between visits doubles up to one of these.
	longestPause     = 5 * time.Second // while a commit or a lock is awaited
	longestLazyPause = time.Minute     // after an error, or for what is in use and safe on disk
)

// A Job looks after every database directory in the tablespaces that setup made.
type Job struct{ env job.Env }

// New returns a job that does nothing until it is run.
func New(env job.Env) *Job { return &Job{env} }

// Note needs no reading.
func (*Job) Note(*metrics.Reading) {}

// Run works until ctx ends.
func (j *Job) Run(ctx context.Context) {
	files := newFinder(j.env)
	defer files.close()
	for ticks := time.Tick(tick); ; {
		for _, d := range files.update(ctx) {
			if !time.Now().Before(d.nextVisit) && j.env.Server() != nil {
				j.attend(ctx, d)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

// attend visits the database of a directory, and decides whether and when to come back.
func (j *Job) attend(ctx context.Context, d *directory) {
	err := j.visit(ctx, d)
	switch {
	case ctx.Err() != nil:
		return
	case err == nil:
		d.settle()
		d.pause = tick
	case errors.Is(err, errUncommitted):
		d.pause = min(max(2*d.pause, tick), longestPause)
		err = nil // it is likely to be no more than the empty file of something that the guard has moved
	case errors.Is(err, errInUse) && d.inRAM():
		d.pause = min(max(2*d.pause, tick), longestPause)
	default:
		d.pause = min(max(2*d.pause, tick), longestLazyPause)
	}
	d.nextVisit = time.Now().Add(d.pause)
	line := ""
	if err != nil {
		line = fmt.Sprintf("%s has a file that is no temp table's, and watch will try again to move it: %v", d.path, err)
	}
	j.env.LogChange("relocate "+d.path, line)
}
