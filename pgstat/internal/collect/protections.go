package collect

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// These are the RAM disks that a running watch protects.
var _ = register(schedule.Slow, stateless(readProtections)).
	publish(func(to *Assembly, r pgstat.Reading[[]protection.Protection]) { to.Protections = r })

func readProtections(_ context.Context, r Run) (found []protection.Protection, err error) {
	if r.StateDir != "" {
		r.OnThread(func() { found, err = protection.List(r.StateDir) })
	}
	return found, err
}
