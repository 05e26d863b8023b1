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

// studentT holds the two-sided 99% quantiles, by degrees of freedom.
var studentT = [mostRounds]float64{
	2: 9.925, 5.841, 4.604, 4.032, 3.707, 3.499, 3.355, 3.250, 3.169, 3.106, 3.055, 3.012, 2.977, 2.947, 2.921, 2.898, 2.878, 2.861,
}

// compare pairs the turns of each round, so that a host whose speed drifts hides
// no difference. It believes one that passes a t-test and is large enough to matter.
func compare(before, after []sample) Gain {
	const least = 1.05
	n := float64(len(before))
	var mean, squares float64
	for round := range before {
		logRatio := math.Log(after[round].perSecond / before[round].perSecond)
		mean, squares = mean+logRatio/n, squares+logRatio*logRatio
	}
	margin := studentT[len(before)-1] * math.Sqrt(max(0, squares-n*mean*mean)/(n-1)/n)
	switch ratio := summarise(after).PerSecond.Median / summarise(before).PerSecond.Median; {
	case mean > margin && ratio >= least:
		return Gain{ratio, Faster}
	case mean < -margin && ratio <= 1/least:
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
