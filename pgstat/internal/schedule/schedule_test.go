package schedule

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// A counter is a source whose value is how often it has been read.
type counter struct {
	Source[int64]
	count atomic.Int64
	hurry bool
}

func counted(s *Schedule, c Cadence, cost time.Duration, err error) *counter {
	k := &counter{}
	k.Add(s, c, func(_ context.Context, meter *pace.Meter) (int64, error) {
		meter.Cost, meter.Hurry = cost, k.hurry
		return k.count.Add(1), err
	})
	return k
}

func run(t *testing.T, s *Schedule, publish func()) {
	go func() {
		if err := s.Run(t.Context(), publish); !errors.Is(err, context.Canceled) {
			t.Errorf("the schedule stopped: %v", err)
		}
	}()
}

// The clock in these tests is synctest's, so they take no time.
func TestEachSourceKeepsItsCadenceAndItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const percent, scan = 0.01, 110 * time.Millisecond
		s := New(time.Second)
		hurried := counted(s, Cadence{Share: percent}, 0, nil)
		hurried.hurry = true
		cases := map[string]struct {
			*counter
			want int64
		}{
			"every tick":       {counted(s, Cadence{Share: percent}, 0, nil), 61},
			"every fourth":     {counted(s, Cadence{Share: percent, Ticks: 4}, 0, nil), 16},
			"resting":          {counted(s, Cadence{Share: percent, Rest: 15 * time.Second}, 0, nil), 4},
			"hurried":          {hurried, 241},
			"delayed":          {counted(s, Cadence{Share: percent, Delay: 10 * time.Second}, 0, nil), 51},
			"costly":           {counted(s, Cadence{Share: percent}, scan, nil), 7},
			"first is free":    {counted(s, Cadence{Share: percent, FirstIsFree: true}, scan, nil), 8},
			"failing":          {counted(s, Cadence{Share: percent, Ticks: 12}, 0, errors.New("down")), 61},
			"costly to fail":   {counted(s, Cadence{Share: percent, FirstIsFree: true}, scan, errors.New("timeout")), 7},
			"with no news yet": {counted(s, Cadence{Share: percent, Ticks: 2, Rest: time.Hour}, 0, ErrNoNews), 31},
		}
		run(t, s, func() {})
		time.Sleep(time.Minute + ShortStep/2)
		for name, c := range cases {
			if got := c.count.Load(); got != c.want {
				t.Errorf("%s: %d readings in a minute, want %d", name, got, c.want)
			}
		}
	})
}

func TestAHungSourceHoldsUpNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(time.Second)
		var hung Source[int]
		hung.Add(s, Cadence{Share: 1}, func(ctx context.Context, _ *pace.Meter) (int, error) { <-ctx.Done(); return 0, ctx.Err() })
		quick := counted(s, Cadence{Share: 1}, 0, nil)
		var published atomic.Int64
		run(t, s, func() { published.Store(quick.Latest().Value) })
		time.Sleep(10*time.Second + batchWait)
		if problem := hung.Latest().Problem; published.Load() != 11 || problem != "no answer for 10s" {
			t.Errorf("reading %d was published, and the hung source says %q", published.Load(), problem)
		}
	})
}

func TestWakingAndRefreshingCutAWaitShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(time.Second)
		seldom, indebted := counted(s, Cadence{Share: 1, Ticks: 60}, 0, nil), counted(s, Cadence{Share: 0.001}, time.Second, nil)
		run(t, s, func() {})
		expect := func(after string, first, second int64) {
			if time.Sleep(1100 * time.Millisecond); seldom.count.Load() != first || indebted.count.Load() != second {
				t.Errorf("after %s: %d and %d readings, want %d and %d", after, seldom.count.Load(), indebted.count.Load(), first, second)
			}
		}
		expect("the start", 1, 1)
		seldom.Wake()
		indebted.Wake()
		expect("waking", 2, 1)
		s.Refresh()
		expect("a refresh", 3, 2)
	})
}

func TestALateReadingDoesNotWaitForALongInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(time.Minute)
		var late Source[time.Time]
		late.Add(s, Cadence{Share: 1}, func(context.Context, *pace.Meter) (time.Time, error) {
			time.Sleep(2 * tickWait)
			return time.Now(), nil
		})
		var age atomic.Int64
		run(t, s, func() { age.Store(int64(time.Since(late.Latest().Value))) })
		if time.Sleep(time.Minute + time.Second); time.Duration(age.Load()) > batchWait {
			t.Errorf("the last snapshot has a reading that is %s old", time.Duration(age.Load()))
		}
	})
}

func TestNoIntervalMakesItSpin(t *testing.T) {
	for interval, want := range map[time.Duration]int64{0: 11, -time.Second: 11, math.MinInt64: 11, 1: 201, time.Millisecond: 201, math.MaxInt64: 1} {
		synctest.Test(t, func(t *testing.T) {
			made, changed := New(interval), New(time.Hour)
			changed.SetInterval(interval)
			counters := []*counter{counted(made, Cadence{Share: 1}, 0, nil), counted(changed, Cadence{Share: 1}, 0, nil)}
			run(t, made, func() {})
			run(t, changed, func() {})
			time.Sleep(10*time.Second + batchWait)
			for _, c := range counters {
				if got := c.count.Load(); got != want {
					t.Errorf("an interval of %s gives %d readings in 10 s, want %d", interval, got, want)
				}
			}
		})
	}
}

func TestAPanicInAReaderIsThatSourcesProblem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(time.Second)
		var faulty Source[int]
		faulty.Add(s, Cadence{Share: 1}, func(context.Context, *pace.Meter) (int, error) { panic("oops") })
		sound := counted(s, Cadence{Share: 1}, 0, nil)
		run(t, s, func() {})
		time.Sleep(2*time.Second + batchWait)
		if problem := faulty.Latest().Problem; problem != "a fault in pgtempest: oops" || sound.Latest().Value != 3 {
			t.Errorf("the problem is %q, and the other source has %+v", problem, sound.Latest())
		}
	})
}

func TestAPanicOutsideTheReadersEndsRunWithAnError(t *testing.T) {
	for _, inPublish := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			s := New(time.Second)
			if c := counted(s, Cadence{Share: 1}, 0, nil); !inPublish {
				c.schedule = nil // its goroutine panics before it calls the reader
			}
			err := s.Run(t.Context(), func() {
				if inPublish {
					panic("oops")
				}
			})
			if !strings.HasPrefix(err.Error(), "a fault in pgtempest: ") {
				t.Errorf("in publish = %v: %v", inPublish, err)
			}
		})
	}
}
