package views

import (
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

func pooled() Frame {
	frame := stormy(noon, "erp")
	for pid := range int32(3) {
		frame.Snapshot.Sessions.Value = append(frame.Snapshot.Sessions.Value, pgstat.Session{
			PID: 10 + pid, User: "app", Application: "pool", Client: "10.0.0.7", State: "idle", TempKnown: pid > 0,
			TempBytes: pgstat.Split{InRAM: 200 * units.MiB}, MemoryKnown: true, MemoryBytes: int64(1+pid) * units.MiB,
		})
	}
	return frame
}

func TestEveryColumnCanBeSortedByAndIsThenInSight(t *testing.T) {
	c := NewConsole(Options{})
	c.Show(pooled())
	for _, tab := range []string{"1", "2"} {
		for i := range sessionColumns {
			if title := sortColumns[i].title; !strings.Contains(press(c, tab), " "+title+" ") {
				t.Errorf("pane %s lacks %s:\n%s", tab, title, press(c))
			}
			press(c, "s")
		}
	}
	expect(t, press(c, "s", "s", "s", "s"), "sorted by memory", "▸ 12")
	expect(t, press(c, "end", "S"), "memory, reversed", "▸ 3702")
}

func TestTotalsNameThePoolAndOpenIt(t *testing.T) {
	c := NewConsole(Options{})
	c.Show(pooled())
	expect(t, press(c, "2", "b"), "totals by application", "▸pool 3", ">600 MiB", "6 MiB", "no:terminate")
	expect(t, press(c, "enter"), "application pool", "▸ 10", "12 app", "no:4121")
	expect(t, press(c, "esc", "b", "b"), "totals by client", "▸10.0.0.7 3")
	expect(t, press(c, "b", "b"), "no:totals by", "▸ 4121")
}

func TestTheTreeHasEachWaiterOnceBehindTheNearestRoot(t *testing.T) {
	c, frame := NewConsole(Options{}), pooled()
	since := noon.Add(-40 * time.Second)
	frame.Snapshot.LockWaits = at(noon, []pgstat.LockWait{
		{PID: 10, Since: since, Catalog: "pg_depend", Blockers: []int32{0, 977}},
		{PID: 11, Since: since, Blockers: []int32{10}}, {PID: 12, Since: since, Blockers: []int32{10, 11, 977}},
		{PID: 4121, Since: since, Blockers: []int32{977}},
		{PID: 20, Since: since, Blockers: []int32{21}}, {PID: 21, Since: since, Blockers: []int32{20}}, // a deadlock
	})
	c.Show(frame)
	screen := press(c, "4")
	expect(t, screen, "▸4 sessions held up by pid 977 (idle in transaction) of role report",
		"3 sessions held up by a prepared transaction", "no:pid 20")
	for _, line := range []string{"│  ╰─ pid 10 waits 40s for a lock on pg_depend", "│    ╰─ pid 11 waits", "│  ╰─ pid 12 waits"} {
		if strings.Count(screen, line) != 1 {
			t.Errorf("%q is not once in\n%s", line, screen)
		}
	}
	expect(t, press(c, "enter"), "Session 977", "blocks pid 10, pid 12, pid 4121")
	expect(t, press(c, "esc", "end", "enter"), "no client's session")
}

func TestTheApplicationIsInSightAt80Columns(t *testing.T) {
	c := NewConsole(Options{})
	c.Show(pooled())
	expect(t, press(c, "2"), "APPLICATION", "SIZE", "CHURN/S", "LAST STATEMENT")
}

func TestEmptyColumnsGiveWayBeforeANameIsCut(t *testing.T) {
	c, frame := NewConsole(Options{}), pooled()
	frame.Snapshot.Only = ""
	frame.Snapshot.Sessions.Value = []pgstat.Session{
		{PID: 7, User: "usr1c", Database: "Бухгалтерия_филиал_2026", State: "idle", TempKnown: true, TempBytes: pgstat.Split{OnDisk: units.MiB}},
	}
	c.Show(frame)
	expect(t, press(c, "2"), "Бухгалтерия_филиал_2026", "1 MiB", "no:APPLICATION")
}
