// Package cpuprofile samples a running server for a few seconds, and tells where its CPU goes.
// It holds nothing and does nothing between two profiles.
package cpuprofile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/perf"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/symbols"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// DefaultLength is how long to sample unless the operator says otherwise.
const DefaultLength = 5 * time.Second

const (
	fewestSamples = 100 // with fewer, chance alone can move a share by more than ten points
	mostFunctions = 40
)

// A Profile is where the CPU of one server went.
type Profile struct {
	Length time.Duration
	// UserCores and KernelCores come from /proc, and are known even if sampling is forbidden.
	UserCores, KernelCores float64
	Samples                int64
	Lost                   int64 // records of any process that were not read in time

	// WhyUnknown is set if the rest is empty.
	WhyUnknown string
	Shares     Shares
	// Functions and Statements have the largest first.
	Functions, Statements []Part
	// Processes is by pid. Here a read from a file counts as Other, since it costs as much on a RAM disk.
	Processes map[int]*Counts
}

// Shares add up to 1.
type Shares [causeCount]float64

// A Part is a function, without those that it calls, or a kind of statement.
type Part struct {
	Name     string
	InKernel bool
	Share    float64 // of the server's CPU
	Shares   Shares  // of this part
}

// Ranked lists the overheads, the largest first, and then Other.
func (s Shares) Ranked() []Cause {
	var overheads []Cause
	for cause := range Other {
		overheads = append(overheads, cause)
	}
	slices.SortStableFunc(overheads, func(a, b Cause) int { return cmp.Compare(s[b], s[a]) })
	return append(overheads, Other)
}

// Largest may be Other.
func (s Shares) Largest() Cause { return Cause(slices.Index(s[:], slices.Max(s[:]))) }

// Take profiles the server of config. If ctx ends while it samples, it returns what it has.
func Take(ctx context.Context, config connect.Config, length time.Duration) (Profile, error) {
	pid, err := findServer(ctx, config)
	if err != nil {
		return Profile{}, err
	}
	return Of(ctx, pid, length)
}

var errStopped = errors.New("the server stopped during the profile: take another when it is back")

// Of is [Take] for a postmaster whose pid is known.
func Of(ctx context.Context, pid int, length time.Duration) (Profile, error) {
	names, whyNot := prepare(pid)
	before, err := postmaster.FamilyOf(pid)
	if err != nil {
		return Profile{}, errStopped
	}
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	var p Profile
	if whyNot == nil {
		p, whyNot = sample(ctx, names, pid, before.Children)
	}
	if whyNot != nil {
		p.WhyUnknown = whyNot.Error()
	}
	<-ctx.Done()
	after, err := postmaster.FamilyOf(pid)
	if err != nil {
		return Profile{}, errStopped
	}
	p.Length = time.Since(began)
	p.UserCores = max(after.Used.User-before.Used.User, 0).Seconds() / p.Length.Seconds()
	p.KernelCores = max(after.Used.Kernel-before.Used.Kernel, 0).Seconds() / p.Length.Seconds()
	return p, nil
}

// prepare reads the names before the timers start, since samples would be lost meanwhile.
func prepare(pid int) (names *stackNamer, err error) {
	if err := perf.Check(); err != nil {
		return nil, err
	}
	names = &stackNamer{}
	names.program, err = symbols.Open(pid)
	if errors.Is(err, fs.ErrPermission) {
		return nil, errors.New("this account may not look into the server's processes: run it with sudo")
	} else if err != nil {
		return nil, err
	}
	names.kernel, err = symbols.Kernel()
	return names, err
}

func sample(ctx context.Context, names *stackNamer, pid int, children []int) (Profile, error) {
	sampler, err := perf.Start()
	if err != nil {
		return Profile{}, err
	}
	defer sampler.Close()
	t, processes := newTally(), map[int]*Counts{}
	sampler.Run(ctx, pid, children, func(s *perf.Sample) { count(processes, s.PID, t.add(names.stack(s))) })
	p := Profile{Samples: t.all.Total(), Lost: sampler.Lost}
	if p.Samples < fewestSamples {
		return p, fmt.Errorf("the server did too little to judge (%s, and %d are needed): sample it while it is busy, or for longer",
			units.Plural(p.Samples, "sample"), fewestSamples)
	}
	p.Shares, p.Processes = t.all.Shares(), processes
	p.Functions, p.Statements = t.ranked(t.functions, mostFunctions), t.ranked(t.statements, len(t.statements))
	return p, nil
}
