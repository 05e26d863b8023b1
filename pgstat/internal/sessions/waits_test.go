package sessions

import (
	"testing"

	"github.com/pgtempest/pgtempest/pgstat"
)

func TestOnlyAProcessWithWorkIsBusy(t *testing.T) {
	onCPU := WaitEvent{pgstat.OnCPU, pgstat.OnCPU}
	for _, c := range []struct {
		wait        WaitEvent
		betweenJobs bool
		want        WaitEvent
	}{
		{WaitEvent{}, false, onCPU},
		{WaitEvent{"Client", "ClientRead"}, false, WaitEvent{}},
		{WaitEvent{"Extension", "Extension"}, false, WaitEvent{"Extension", "Extension"}}, // as in a query of a foreign table
		{WaitEvent{"Extension", "Extension"}, true, WaitEvent{}},                          // as the launcher of pg_cron waits
		{WaitEvent{}, true, WaitEvent{}},                                                  // as it polls
		{WaitEvent{"Timeout", "PgSleep"}, true, WaitEvent{}},
		{WaitEvent{"LWLock", "LockManagerLock"}, true, WaitEvent{"LWLock", "LockManager"}},
	} {
		if got := c.wait.Busy(170001, c.betweenJobs); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
