package provision

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// A waiter lets a step wait for something that it cannot bring about itself.
type waiter struct {
	limit  time.Duration
	report func(what string)
	// recycler is nil unless the step may end the idle sessions that it waits for.
	recycler *recycler
}

// until asks what is pending until nothing is. The answer completes "waiting for".
func (w waiter) until(ctx context.Context, pending func() (string, error)) error {
	limit := cmp.Or(w.limit, time.Minute)
	deadline, reported := time.Now().Add(limit), ""
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		what, err := pending()
		if err != nil || what == "" {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s it is still waiting for %s", limit, what)
		}
		if what != reported {
			reported = what
			w.report(what)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
