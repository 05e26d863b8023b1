package pace

import (
	"os"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
)

func TestACostlyReadingKeepsToItsShare(t *testing.T) {
	for _, cost := range []time.Duration{time.Millisecond, 50 * time.Millisecond, 11 * time.Second} {
		start := time.Now()
		budget, now, spent := NewBudget(0.003, start), start, time.Duration(0)
		for range 1000 {
			spent += cost
			now = budget.Spend(cost, now.Add(cost))
		}
		if share := float64(spent) / float64(now.Sub(start)); share < 0.0029 || share > 0.0031 {
			t.Errorf("readings of %s take %.4f of a core, want 0.003", cost, share)
		}
	}
}

func TestACheapReadingNeverWaits(t *testing.T) {
	now := time.Now()
	budget := NewBudget(0.003, now)
	for range 100 {
		now = now.Add(time.Second)
		if next := budget.Spend(2*time.Millisecond, now); !next.Equal(now) {
			t.Fatalf("it waits %s", next.Sub(now))
		}
	}
}

func TestCPUClocks(t *testing.T) {
	var meter Meter
	for meter.Cost < time.Millisecond {
		meter.OnThread(func() { os.Getpid() })
	}
	if used, ok := postmaster.CPUUsed(int32(os.Getpid())); !ok || used < meter.Cost {
		t.Errorf("the process used %s (%v), less than one of its threads, %s", used, ok, meter.Cost)
	}
}
