package sessions

import (
	"strings"

	"github.com/pgtempest/pgtempest/pgstat"
)

// HiddenText is what the server gives in place of another role's activity.
const HiddenText = "<insufficient privilege>"

// A WaitEvent is what a busy process is doing.
type WaitEvent struct{ Type, Event string }

// Busy names a wait the same way on every version. It gives zero for a process that has nothing to do, and for one
// that ended while it was being read. A background worker is between its jobs if it has no client and no transaction.
func (w WaitEvent) Busy(versionNum int, betweenJobs bool) WaitEvent {
	switch {
	case w.Type == "Activity", w.Event == "ClientRead", strings.EqualFold(w.Event, "WalSenderWaitForWAL"),
		strings.HasPrefix(w.Type, "<"), strings.HasPrefix(w.Event, "<"),
		betweenJobs && w.Type != "LWLock" && w.Type != "Lock" && w.Type != "IO":
		return WaitEvent{}
	case w.Type == "" || w.Event == "":
		return WaitEvent{pgstat.OnCPU, pgstat.OnCPU}
	case w.Type == "LWLock" && versionNum >= 170000 && versionNum <= 170002:
		w.Event = strings.TrimSuffix(w.Event, "Lock")
	}
	return w
}
