package window

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

const mib = 1 << 20

func TestMain(m *testing.M) {
	pgtest.SeedProperties()
	m.Run()
}

// forecastOf takes a level each second, and keeps 20 seconds of them.
func forecastOf(limit float64, seconds int, level func(second int) float64) Forecast {
	var s Series
	start := time.Now()
	for second := range seconds + 1 {
		s.Add(start.Add(time.Duration(second)*time.Second), level(second), 20*time.Second)
	}
	return s.Forecast(limit)
}

func step(at int, from, to float64) func(int) float64 {
	return func(second int) float64 {
		if second < at {
			return from
		}
		return to
	}
}

func TestForecasts(t *testing.T) {
	for name, c := range map[string]struct {
		level  func(int) float64
		fullIn time.Duration
		burst  bool
	}{
		"flat":                   {step(0, 0, 100*mib), 0, false},
		"steady":                 {func(i int) float64 { return float64(i) * mib }, 236 * time.Second, false},
		"218 MiB at once":        {step(1, 0, 218*mib), 3 * time.Second, false},
		"a creep, then 218 MiB":  {func(i int) float64 { return float64(i)*2048 + step(10, 0, 218*mib)(i) }, 2 * time.Second, false},
		"a small batch":          {step(11, 0, 16*mib), 150 * time.Second, true},
		"a batch on a half":      {step(11, 128*mib, 144*mib), 70 * time.Second, true},
		"a batch amid a rise":    {func(i int) float64 { return float64(i)*mib/2 + step(11, 0, 46*mib)(i) }, 39 * time.Second, false},
		"a rise that just began": {func(i int) float64 { return float64(max(0, i-17)) * 16 * mib }, 13 * time.Second, true},
		"a rise after a drop":    {func(i int) float64 { return step(10, 200*mib, float64(i-10)*8*mib)(i) }, 22 * time.Second, true},
		"a drop":                 {step(10, 200*mib, 0), 0, false},
	} {
		if got := forecastOf(256*mib, 20, c.level); got.FullIn.Round(time.Second) != c.fullIn || got.Burst != c.burst {
			t.Errorf("%s: got %+v, want %v and burst %t", name, got, c.fullIn, c.burst)
		}
	}
	if got := forecastOf(0, 20, step(10, 0, mib)); got.FullIn != 0 {
		t.Errorf("with no limit: %+v", got)
	}
}

func TestASlightRiseCountsOnlyOnceItHasGoneOn(t *testing.T) {
	creep := func(second int) float64 { return 10*mib + float64(second)*72*1024 }
	if early, later := forecastOf(32*mib, 4, creep), forecastOf(32*mib, 7, creep); !early.Burst || later.Burst {
		t.Errorf("after 4 s: %+v, and after 7 s: %+v", early, later)
	}
}

func TestGrowthAndTimeToFullAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const limit = 256 * mib
		levels := rapid.SliceOfN(rapid.Float64Range(0, limit), 2, 40).Draw(t, "levels")
		got := forecastOf(limit, len(levels)-1, func(i int) float64 { return levels[i] })
		want := 0.0
		if seconds := (limit - levels[len(levels)-1]) / got.Growth.PerSecond; got.Growth.PerSecond > 0 && seconds <= 86400 {
			want = max(1, seconds)
		}
		if math.Abs(got.FullIn.Seconds()-want) > 0.001 {
			t.Fatalf("%+v, but that growth takes %v s", got, want)
		}
	})
}

func TestAForecastIsNeverHopeful(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		writes := rapid.SliceOfN(rapid.SampledFrom([]float64{0, 0, 0, 8192, mib, 10 * mib, 200 * mib}), 3, 20).Draw(t, "writes")
		levels := []float64{0}
		for i, write := range writes {
			levels = append(levels, levels[i]+write)
		}
		end, room := len(writes), rapid.Float64Range(1, 500*mib).Draw(t, "room")
		got := forecastOf(levels[end]+room, end, func(i int) float64 { return levels[i] })
		for from := range end - 2 {
			rise := levels[end] - levels[from]
			if truth := room / rise * float64(end-from); truth < 86000 && (got.FullIn == 0 || got.FullIn.Seconds() > max(1, truth)+0.001) {
				t.Fatalf("%+v, but at the rate since second %d it takes %v s", got, from, truth)
			}
			if rise > room && got.Burst {
				t.Fatalf("%+v, but another such rise would not fit", got)
			}
		}
	})
}

func TestAWobbleIsNoAlarm(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		low, swing := rapid.Float64Range(0, 150*mib).Draw(t, "low"), rapid.Float64Range(1, 100*mib).Draw(t, "swing")
		cycle := rapid.SliceOfN(rapid.Float64Range(0, 1), 2, 10).Draw(t, "cycle")
		got := forecastOf(256*mib, rapid.IntRange(20, 40).Draw(t, "seconds"), func(i int) float64 { return low + swing*cycle[i%len(cycle)] })
		if got.FullIn > 0 && !got.Burst {
			t.Fatalf("%+v", got)
		}
	})
}
