package provision

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// A Waiter lets a step wait for something that it cannot bring about itself.
type Waiter struct {
	Limit  time.Duration
	Report func(what string)
}

// Until asks what is pending until nothing is. The answer completes "waiting for".
func (w Waiter) Until(ctx context.Context, pending func() (string, error)) error {
	limit := cmp.Or(w.Limit, time.Minute)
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
			w.Report(what)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
