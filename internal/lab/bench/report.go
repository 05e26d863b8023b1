package bench

import (
	"math"
	"slices"
	"time"
)

// A Report is the outcome of a run, and the document that bench --json prints.
type Report struct {
	Format       int       `json:"format"`
	TakenAt      time.Time `json:"taken_at"`
	Seconds      float64   `json:"seconds"`
	VersionNum   int       `json:"version_num"`
	FileSystem   string    `json:"file_system"`
	WALElsewhere bool      `json:"wal_elsewhere"` // the real server's WAL is on another file system
	CPUs         int       `json:"cpus"`
	Settings     []Setting `json:"settings"`
	Rounds       int       `json:"rounds"`
	TurnSeconds  float64   `json:"turn_seconds"`
	Workloads    []Result  `json:"workloads"`
	Levers       []Lever   `json:"levers"` // the best first
}

// A Result is one workload on disk and in RAM.
type Result struct {
	ID        string    `json:"id"`
	Title     string    `json:"title"`
	Clients   int       `json:"clients"`
	LatencyOf LatencyOf `json:"latency_of"`
	Disk      Measures  `json:"disk"`
	RAM       Measures  `json:"ram"`
	Gain
}

// A Lever is one change to the pooled workload on disk.
type Lever struct {
	ID        string `json:"id"`
	Title     string `json:"title"`
	PerSecond Spread `json:"per_s"`
	Gain
}

// Measures describe one side. A cost that this host does not count is nil.
type Measures struct {
	PerSecond     Spread  `json:"per_s"`
	P99Seconds    Spread  `json:"p99_seconds"`
	WrittenBytes  *Spread `json:"written_bytes_per_op"`
	KernelSeconds *Spread `json:"kernel_seconds_per_op"`
}

// A Spread is one measure over all rounds.
type Spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

// percent is half the range, as a share of the median.
func (s Spread) percent() float64 {
	if s.Max == s.Min {
		return 0
	}
	return 50 * (s.Max - s.Min) / s.Median
}

// A Gain compares a throughput with that on disk.
type Gain struct {
	Ratio   float64 `json:"ratio"` // of the medians
	Verdict Verdict `json:"verdict"`
}

// A Verdict says whether a ratio can be believed.
type Verdict string

// The verdicts.
const (
	Faster      Verdict = "faster"
	Slower      Verdict = "slower"
	WithinNoise Verdict = "within_noise"
)

// studentT holds the two-sided 99% quantiles for two sides of so many rounds each.
var studentT = [mostRounds + 1]float64{
	3: 4.604, 3.707, 3.355, 3.169, 3.055, 2.977, 2.921, 2.878, 2.845, 2.819, 2.797, 2.779, 2.763, 2.750, 2.738, 2.728, 2.719, 2.712,
}

// compare judges by nothing but the medians and ranges that are shown. So with the same
// ranges, a larger gain never gets a weaker verdict. A gain must also be large enough to matter.
func compare(before, after []sample) Gain {
	const least = 1.05
	n, old, changed := float64(len(before)), summarise(before).PerSecond, summarise(after).PerSecond
	// The range of n rounds is about √n standard deviations, but from 8 rounds on that makes a median look too exact.
	standardError := math.Hypot(math.Log(old.Max/old.Min), math.Log(changed.Max/changed.Min)) / min(math.Sqrt(n), 2.7) / math.Sqrt(n)
	ratio, margin := changed.Median/old.Median, max(math.Exp(studentT[len(before)]*standardError), least)
	switch {
	case ratio >= margin:
		return Gain{ratio, Faster}
	case ratio <= 1/margin:
		return Gain{ratio, Slower}
	default:
		return Gain{ratio, WithinNoise}
	}
}

func summarise(samples []sample) Measures {
	return Measures{
		PerSecond:     *spreadOf(samples, func(s sample) float64 { return s.perSecond }),
		P99Seconds:    *spreadOf(samples, func(s sample) float64 { return s.p99Seconds }),
		WrittenBytes:  spreadOf(samples, func(s sample) float64 { return s.writtenBytes }),
		KernelSeconds: spreadOf(samples, func(s sample) float64 { return s.kernelSeconds }),
	}
}

func spreadOf(samples []sample, measure func(sample) float64) *Spread {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = measure(s)
	}
	if slices.ContainsFunc(values, math.IsNaN) {
		return nil
	}
	slices.Sort(values)
	n := len(values)
	return &Spread{(values[(n-1)/2] + values[n/2]) / 2, values[0], values[n-1]}
}
