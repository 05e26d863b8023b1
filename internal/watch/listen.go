package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/pgtempest/pgtempest/internal/output/metrics"
)

func (s *service) listen() (net.Listener, error) {
	listener, err := net.Listen("tcp", s.Listen)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics at %s (%w): give another --listen", s.Listen, cmp.Or(errors.Unwrap(err), err))
	}
	return listener, nil
}

// serveMetrics starts from the result of a first listen, and retries after any failure.
// An address can appear late in a boot, and to exit would end the protection too.
func (s *service) serveMetrics(ctx context.Context, listener net.Listener, err error) {
	changes := changeLog{log: s.Log}
	for ; ; listener, err = s.listen() {
		if err == nil {
			changes.logIfChanged("metrics", fmt.Sprintf("Serving http://%s/metrics", listener.Addr()))
			err = metrics.Serve(ctx, listener, func() metrics.Reading { return *s.latest.Load() })
		}
		if err != nil {
			changes.logIfChanged("metrics", "No metrics for now: "+err.Error())
		}
		if !sleep(ctx, retryEvery) {
			return
		}
	}
}
