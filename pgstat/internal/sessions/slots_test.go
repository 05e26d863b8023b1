package sessions

import (
	"slices"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/pgstat"
)

func TestOpenFilesAreLookedAtInTurnAndOnlyAfterWork(t *testing.T) {
	began := time.Now()
	var list List
	for i := range openFilesBatch + 2 {
		pid := int32(i + 1)
		list.Sessions = append(list.Sessions, &Backend{Role: 10, Session: pgstat.Session{PID: pid, State: "idle", StateSince: began}})
		list.All.Backends = append(list.All.Backends, slots.Backend{PID: pid, MinSlot: pid, MaxSlot: pid + 1})
		list.indexes = append(list.indexes, i)
	}
	var finder slotFinder
	list.All.At = began
	expect := func(want ...int32) {
		t.Helper()
		list.All.At = list.All.At.Add(time.Second)
		if got := finder.nextToLookAt(list, openFilesBatch); !slices.Equal(got, want) {
			t.Errorf("after %s it looks at %v, want %v", list.All.At.Sub(began), got, want)
		}
	}
	expect(10, 9, 8, 7, 6, 5, 4, 3)
	list.Sessions[9].State = "active"
	expect(2, 1, 10)
	list.Sessions[9].State, list.Sessions[9].StateSince = "idle", list.All.At.Add(time.Second/2)
	expect(10)
	expect()
}
