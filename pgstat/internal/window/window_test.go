package window

import (
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
)

func TestFastSamplingDoesNotInflateTheMean(t *testing.T) {
	now := time.Now()
	var samples Tally[string]
	samples.Add(now, nil)
	for i := range 4 {
		samples.Add(now.Add(time.Second+time.Duration(i)*250*time.Millisecond), map[string]float64{"wait": 8})
	}
	if got := samples.Mean(now.Add(2*time.Second), time.Minute)["wait"]; got != 4 {
		t.Errorf("one idle and one busy second average %v, want 4", got)
	}
}

func TestACounterThatIsResetGivesNoNegativeRate(t *testing.T) {
	now := time.Now()
	var counter Series
	for i, step := range []struct {
		value float64
		want  pgstat.Rate
	}{
		{100, pgstat.Rate{}}, {110, pgstat.Rate{PerSecond: 10, Known: true}},
		{5, pgstat.Rate{}}, {7, pgstat.Rate{PerSecond: 2, Known: true}},
	} {
		counter.Count(now.Add(time.Duration(i)*time.Second), step.value, time.Minute)
		if got := counter.Rate(time.Second); got != step.want {
			t.Errorf("at %v the rate is %v, want %v", step.value, got, step.want)
		}
	}
}
