package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/pgtempest/pgtempest/internal/output/metrics"
	"github.com/pgtempest/pgtempest/internal/watch/job"
)

// A metricsServer is the job that answers scrapes from the latest reading.
type metricsServer struct {
	*job.Reporter
	address  string
	listener net.Listener // nil while it cannot listen
	latest   atomic.Pointer[metrics.Reading]
}

func (m *metricsServer) listen() (err error) {
	if m.listener == nil {
		m.listener, err = net.Listen("tcp", m.address)
	}
	if err != nil {
		return fmt.Errorf("cannot serve metrics at %s (%w): give another --listen", m.address, cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}

// Run retries after any failure: an address can appear late in a boot, and to exit would end the protection too.
func (m *metricsServer) Run(ctx context.Context) {
	for {
		err := m.listen()
		if err == nil {
			m.LogChange("metrics", fmt.Sprintf("Serving http://%s/metrics", m.listener.Addr()))
			err = metrics.Serve(ctx, m.listener, func() metrics.Reading { return *m.latest.Load() })
			m.listener = nil
		}
		if err != nil {
			m.LogChange("metrics", "No metrics for now: "+err.Error())
		}
		if !sleep(ctx, retryEvery) {
			return
		}
	}
}

// Note must come after that of every other job.
func (m *metricsServer) Note(reading *metrics.Reading) { m.latest.Store(reading) }
