package schedule

import (
	"context"
	"errors"
	"math"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/pgstat"
)

// The clock in these tests is synctest's, so they take no time.

func newSchedule(interval time.Duration) *Schedule {
	return New(interval, NewBudget(0.03), pgstat.Steady)
}

func add[T any](s *Schedule, c Cadence, read func(context.Context, *Meter) (T, error)) *Source[T] {
	source := NewSource(s, c, s.NewAccount(), read)
	s.Add(&source.Job)
	return source
}

// A counter is a source whose value is how often it has been read.
type counter struct {
	*Source[int64]
	count atomic.Int64
}

func counted(s *Schedule, c Cadence, cost time.Duration, err error) *counter {
	k := &counter{}
	k.Source = add(s, c, func(_ context.Context, meter *Meter) (int64, error) {
		meter.Cost = cost
		return k.count.Add(1), err
	})
	return k
}

func TestEachSourceKeepsItsCadenceAndAThirdOfTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const scan = 110 * time.Millisecond
		s := newSchedule(time.Second)
		cases := map[string]struct {
			*counter
			want int64
		}{
			"tick":             {counted(s, Tick, time.Millisecond, nil), 61},
			"slow":             {counted(s, Slow, 0, nil), 16},
			"rare":             {counted(s, Rare, 0, nil), 6},
			"costly":           {counted(s, Tick, scan, nil), 8}, // the first is free
			"failing":          {counted(s, Rare, 0, errors.New("down")), 61},
			"with no news yet": {counted(s, Rare, 0, ErrNoNews), 16},
		}
		go s.Run(t.Context(), func() {})
		time.Sleep(time.Minute + tickWait)
		for name, c := range cases {
			if got := c.count.Load(); got != c.want {
				t.Errorf("%s: %d readings in a minute, want %d", name, got, c.want)
			}
		}
	})
}

func TestCostlyReadingsShareTheBudgetAndNeitherStarveNorDelayACheapOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const scan, seconds = 200 * time.Millisecond, 3600
		s := newSchedule(time.Second)
		var costly []*counter
		for range 6 {
			costly = append(costly, counted(s, Tick, scan, errors.New("timeout")))
		}
		cheap := counted(s, Tick, 2*time.Millisecond, nil)
		go s.Run(t.Context(), func() {})
		time.Sleep(seconds*time.Second + tickWait)
		spent := time.Duration(cheap.count.Load()) * 2 * time.Millisecond
		for _, c := range costly {
			spent += time.Duration(c.count.Load()) * scan
			if c.count.Load() < 20 {
				t.Errorf("one was read only %d times", c.count.Load())
			}
		}
		if share := spent.Seconds() / seconds; share > 0.031 || share < 0.025 || cheap.count.Load() != seconds+1 {
			t.Errorf("they took %.4f of a core, and the cheap one was read %d times", share, cheap.count.Load())
		}
	})
}

func TestAHungSourceHoldsUpNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSchedule(time.Second)
		hung := add(s, Tick, func(ctx context.Context, _ *Meter) (int, error) { <-ctx.Done(); return 0, ctx.Err() })
		quick := counted(s, Tick, 0, nil)
		var published atomic.Int64
		go s.Run(t.Context(), func() { published.Store(quick.Latest().Value) })
		time.Sleep(10*time.Second + batchWait)
		if why := hung.Latest().Missing; published.Load() != 11 || why.Error() != "no answer for 10s" {
			t.Errorf("reading %d was published, and the hung source says %q", published.Load(), why)
		}
	})
}

func TestWakingHeedsTheBudgetAndUrgingDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSchedule(time.Second)
		seldom, indebted := counted(s, Rare, 0, nil), counted(s, Tick, time.Second, errors.New("timeout"))
		go s.Run(t.Context(), func() {})
		expect := func(after string, first, second int64) {
			time.Sleep(1100 * time.Millisecond)
			if seldom.count.Load() != first || indebted.count.Load() != second {
				t.Errorf("after %s: %d and %d readings, want %d and %d", after, seldom.count.Load(), indebted.count.Load(), first, second)
			}
		}
		expect("the start", 1, 1)
		s.Wake()
		expect("waking", 2, 1)
		s.Urge(pgstat.Complete)
		expect("urging", 3, 2)
	})
}

func TestAnEffortLastsUntilItGivesAValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSchedule(time.Second)
		efforts := make(chan pgstat.Effort, 3)
		add(s, Tick, func(_ context.Context, meter *Meter) (int, error) {
			efforts <- meter.Effort
			if len(efforts) == 1 {
				return 0, ErrNoNews
			}
			return 0, nil
		})
		s.Urge(pgstat.Thorough)
		go s.Run(t.Context(), func() {})
		time.Sleep(2*time.Second + batchWait)
		if got := [...]pgstat.Effort{
			<-efforts,
			<-efforts,
			<-efforts,
		}; got != [...]pgstat.Effort{
			pgstat.Thorough,
			pgstat.Thorough,
			pgstat.Steady,
		} {
			t.Errorf("the efforts were %v", got)
		}
	})
}

func TestALateReadingDoesNotWaitForALongInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSchedule(time.Minute)
		late := add(s, Tick, func(context.Context, *Meter) (time.Time, error) {
			time.Sleep(2 * tickWait)
			return time.Now(), nil
		})
		var age atomic.Int64
		go s.Run(t.Context(), func() { age.Store(int64(time.Since(late.Latest().Value))) })
		time.Sleep(time.Minute + time.Second)
		if time.Duration(age.Load()) > batchWait {
			t.Errorf("the last snapshot has a reading that is %s old", time.Duration(age.Load()))
		}
	})
}

func TestAStreamOfFirstReadingsDoesNotKeepItPublishing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const readings, apart, perPublish = 1000, 2 * time.Millisecond, 5 * time.Millisecond
		s := newSchedule(time.Minute)
		for i := range readings {
			add(s, Rare, func(ctx context.Context, _ *Meter) (int, error) {
				Sleep(ctx, time.Duration(i)*apart)
				return i, nil
			})
		}
		var published atomic.Int64
		go s.Run(t.Context(), func() {
			published.Add(1)
			Sleep(t.Context(), perPublish)
		})
		time.Sleep(readings*apart + time.Second)
		if share := float64(published.Load()) * perPublish.Seconds() / (readings * apart).Seconds(); share > 0.06 || share < 0.03 {
			t.Errorf("publishing took %.2f of the time, want about a twentieth", share)
		}
	})
}

func TestNoIntervalMakesItSpin(t *testing.T) {
	for interval, want := range map[time.Duration]int64{0: 11, -time.Second: 11, math.MinInt64: 11, 1: 201, math.MaxInt64: 1} {
		synctest.Test(t, func(t *testing.T) {
			s := newSchedule(time.Hour)
			s.SetInterval(interval)
			c := counted(s, Tick, 0, nil)
			go s.Run(t.Context(), func() {})
			time.Sleep(10*time.Second + batchWait)
			if got := c.count.Load(); got != want {
				t.Errorf("an interval of %s gives %d readings in 10 s, want %d", interval, got, want)
			}
		})
	}
}

func TestAPanicInAReaderIsThatSourcesReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSchedule(time.Second)
		faulty := add(s, Tick, func(context.Context, *Meter) (int, error) { panic("oops") })
		sound := counted(s, Tick, 0, nil)
		go s.Run(t.Context(), func() {})
		time.Sleep(2*time.Second + batchWait)
		if why := faulty.Latest().Missing; why.Error() != "a fault in pgtempest: oops" || sound.Latest().Value != 3 {
			t.Errorf("the reason is %q, and the other source has %+v", why, sound.Latest())
		}
	})
}

func TestAMeterChargesTheCPUTimeOfItsThread(t *testing.T) {
	var meter Meter
	for meter.Cost < time.Millisecond {
		meter.OnThread(func() { os.Getpid() })
	}
	if used, ok := postmaster.CPUUsed(int32(os.Getpid())); !ok || used < meter.Cost {
		t.Errorf("the process used %s (%v), less than one of its threads, %s", used, ok, meter.Cost)
	}
}

func TestASlowReaderThatNeverHasNewsIsWaitedForOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const interval = 250 * time.Millisecond
		s := newSchedule(interval)
		add(s, Tick, func(context.Context, *Meter) (int, error) {
			time.Sleep(2 * tickWait)
			return 0, ErrNoNews
		})
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		s.Run(ctx, func() {
			if s.Age() > time.Second && s.AllTried() {
				stop()
			}
		})
		if s.Age() <= time.Second+interval || s.Age() > time.Second+2*interval {
			t.Errorf("all were tried after %s", s.Age())
		}
		time.Sleep(time.Second) // for the last reading
	})
}
