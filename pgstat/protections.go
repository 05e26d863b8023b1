package pgstat

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// protectionReader reads which RAM disks a running watch will grow.
type protectionReader struct{ stateDir state.Dir }

func (r protectionReader) read(_ context.Context, meter *pace.Meter) (found []clue.Protection, err error) {
	if r.stateDir != "" {
		meter.OnThread(func() { found, err = protection.List(r.stateDir) })
	}
	return found, err
}
