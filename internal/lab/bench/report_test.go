package bench

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func TestVerdictsFollowFromWhatIsShown(t *testing.T) {
	rounds := func(median, percent float64) []sample {
		return []sample{{perSecond: median * (1 + percent/100)}, {perSecond: median}, {perSecond: median * (1 - percent/100)}}
	}
	for after, want := range map[[2]float64]string{
		{731, 6}: "1.52x faster", {629, 4}: "1.31x faster", {240, 5}: "2.00x slower", {560, 6}: "within noise", {731, 30}: "within noise",
	} {
		if got := compare(rounds(480, 6), rounds(after[0], after[1])).String(); got != want {
			t.Errorf("%v: got %s, want %s", after, got, want)
		}
	}
	if got := compare(rounds(480, 0), rounds(495, 0)); got.Verdict != WithinNoise {
		t.Errorf("a gain too small to matter is %s", got)
	}
}

func TestNoiseIsSeldomTakenForAGain(t *testing.T) {
	const trials = 2000
	random := rand.New(rand.NewPCG(1, 2))
	for rounds := fewestRounds; rounds <= mostRounds; rounds++ {
		believed := 0
		for range trials {
			sides := make([]sample, 2*rounds)
			for i := range sides {
				sides[i].perSecond = math.Exp(random.NormFloat64())
			}
			if compare(sides[:rounds], sides[rounds:]).Verdict != WithinNoise {
				believed++
			}
		}
		if believed == 0 || believed > trials/50 {
			t.Errorf("%d rounds: %d of %d equal pairs were told apart, want about 1%%", rounds, believed, trials)
		}
	}
}

func TestP99IsTheNearestRank(t *testing.T) {
	for count, want := range map[time.Duration]time.Duration{1: 1, 3: 3, 100: 99, 1000: 990} {
		var latencies []time.Duration
		for latency := count; latency > 0; latency-- {
			latencies = append(latencies, latency)
		}
		if got := p99(latencies); got != want {
			t.Errorf("of %d: got %d, want %d", count, got, want)
		}
	}
}

func TestLines(t *testing.T) {
	p := newPlan(Options{Levers: true, Rounds: 4}, server{VersionNum: 170010, FileSystem: "zfs\x1b[2J", WALElsewhere: true})
	for _, comparison := range p.comparisons {
		for i, side := range comparison {
			for _, rate := range []float64{90_000, 98_000, 102_000, 110_000} {
				side.samples = append(side.samples, sample{rate * float64(1+i), 0.0042, math.NaN(), 0.000310})
			}
		}
	}
	report := p.report()

	text := strings.Join(report.Lines(76, true), "\n")
	for _, want := range []string{
		"A RAM disk made 9 of 9 workloads faster here, by up to 2.00x.",
		"Pooled: TRUNCATE, INSERT, ANALYZE, SELECT                       2.00x faster\n" +
			"  disk ######       100,000 +-10%  4.2 ms  +-0%        unknown  310 us  +-0%\n" +
			"  RAM  ############ 200,000 +-10%  4.2 ms  +-0%        unknown  310 us  +-0%\n",
		"  200 more idle sessions     ################### 800,000 +-10%  8.00x faster\n",
		"PostgreSQL 17.10", "bystander", "WAL on another file system",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no\n%s\nin\n%s", want, text)
		}
	}

	report.FileSystem = "ext4"
	for width := 1; width <= 130; width++ {
		for _, ascii := range []bool{false, true} {
			for _, line := range report.Lines(width, ascii) {
				cells := utf8.RuneCountInString(line)
				if cells > width || ascii && cells != len(line) {
					t.Fatalf("width %d, ascii %v: %q", width, ascii, line)
				}
			}
		}
	}
	if strings.Contains(text, "\x1b") {
		t.Error("an escape got through")
	}
}
