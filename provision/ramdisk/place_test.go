package ramdisk

import (
	"errors"
	"testing"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/provision"
)

// No server that old is installed, so the facts are given.
func TestOnlyAnOldStandbyWithoutTheTablespaceIsRefused(t *testing.T) {
	for _, c := range []struct {
		server     setup.Server
		tablespace *setup.Tablespace
		refused    bool
	}{
		{setup.Server{Version: 130004, Standby: true}, nil, true},
		{setup.Server{Version: 130005, Standby: true}, nil, false},
		{setup.Server{Version: 130004, Standby: true}, &setup.Tablespace{}, false},
		{setup.Server{Version: 130004}, nil, false},
	} {
		place := setup.Place{Observed: &setup.Observed{Server: c.server}, Tablespace: c.tablespace}
		if _, refused := errors.AsType[*provision.RefusalError](checkReplayOverMount(place)); refused != c.refused {
			t.Errorf("%+v: refused is %t", c, refused)
		}
	}
}
