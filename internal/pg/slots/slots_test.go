package slots

import (
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestMain(m *testing.M) {
	pgtest.SeedProperties()
	os.Exit(m.Run())
}

func TestBoundsAlwaysHoldTheTrueSlot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		slots := rapid.SliceOfDistinct(rapid.Int32Range(1, 30), rapid.ID).Draw(t, "slots")
		slices.Sort(slots)
		members, known := make([]Backend, len(slots)), map[int32]int32{}
		for i, slot := range slots {
			members[i].PID = 1000 + slot
			if rapid.Bool().Draw(t, "known") {
				known[members[i].PID] = slot
			}
		}
		Bound(members, known)
		for i, m := range members {
			if _, certain := m.Slot(); m.MinSlot > slots[i] || m.MaxSlot < slots[i] || known[m.PID] != 0 && !certain {
				t.Fatalf("slot %d is bounded as %+v", slots[i], m)
			}
		}
	})
}

func TestASessionKeepsItsSlotWhenTheClockIsSetBack(t *testing.T) {
	r := List{At: time.Now(), Backends: []Backend{{Database: 5, MinSlot: 3, MaxSlot: 3, Started: time.Now().Add(time.Hour)}}}
	if _, verdict := r.Holder(5, 3); verdict != Owned {
		t.Errorf("verdict %d", verdict)
	}
}

func TestOwner(t *testing.T) {
	now := time.Now()
	hourAgo := now.Add(-time.Hour)
	r := List{At: now}
	for pid := range int32(4) {
		r.Backends = append(r.Backends, Backend{PID: pid, Database: 5, Started: hourAgo})
	}
	Bound(r.Backends, map[int32]int32{1: 2, 3: 6}) // pid 2 has slot 3, 4 or 5
	for _, c := range []struct {
		name     string
		database uint32
		slot     int32
		modified time.Time
		want     Verdict
	}{
		{"a run without gaps", 5, 1, hourAgo, Owned},
		{"a run with gaps", 5, 4, hourAgo, Unsure},
		{"a free slot", 5, 7, hourAgo, Leftover},
		{"a free slot, just written", 5, 7, now, Unsure},
		{"another database", 6, 1, hourAgo, Leftover},
		{"older than the session", 5, 1, hourAgo.Add(-time.Minute), Leftover},
	} {
		if _, got := r.Owner(c.database, c.slot, c.modified); got != c.want {
			t.Errorf("%s: verdict %d, want %d", c.name, got, c.want)
		}
	}
}
