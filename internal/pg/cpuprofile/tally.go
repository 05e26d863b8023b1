package cpuprofile

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/perf"
	"github.com/pgtempest/pgtempest/internal/host/symbols"
)

// Counts holds samples by cause.
type Counts [causeCount]int64

// Total is all the samples.
func (c Counts) Total() (sum int64) {
	for _, n := range c {
		sum += n
	}
	return sum
}

// Plus returns the sum of two.
func (c Counts) Plus(more Counts) Counts {
	for cause, n := range more {
		c[cause] += n
	}
	return c
}

// Shares needs at least one sample.
func (c Counts) Shares() (shares Shares) {
	for cause, n := range c {
		shares[cause] = float64(n) / float64(c.Total())
	}
	return shares
}

// A functionClass is what a function's name tells.
type functionClass struct {
	marks mark
	kind  kind
}

type function struct {
	name     string
	inKernel bool
}

// A tally counts samples, and keeps none of them.
type tally struct {
	all        Counts
	functions  map[function]*Counts
	statements map[function]*Counts // by the kind's name
	classes    map[function]functionClass
}

func newTally() *tally {
	return &tally{functions: map[function]*Counts{}, statements: map[function]*Counts{}, classes: map[function]functionClass{}}
}

func (t *tally) classOf(f function) functionClass {
	m, ok := t.classes[f]
	if ok {
		return m
	}
	m.marks = marksOf(f.name, serverRules)
	if f.inKernel {
		m.marks = kernelMarks(f.name)
	}
	for _, k := range kinds {
		if slices.Contains(strings.Fields(k.functions), f.name) {
			m.kind = k.kind
		}
	}
	t.classes[f] = m
	return m
}

// add counts one stack, and returns its cause for [Profile.Processes]. Both parts have the innermost function first.
func (t *tally) add(kernel []string, user []symbols.Frame) Cause {
	stack := functionClass{kind: unknownKind}
	include := func(f function) {
		m := t.classOf(f)
		stack.marks |= m.marks
		if m.kind.name != "" && m.kind.rank >= stack.kind.rank {
			stack.kind = m.kind
		}
	}
	for _, name := range kernel {
		include(function{name, true})
	}
	for _, frame := range user {
		include(function{frame.Function, false})
	}
	cause := stack.marks.cause()
	t.all[cause]++
	count(t.functions, innermost(kernel, user), cause)
	count(t.statements, function{name: stack.kind.name}, cause)
	if cause == FileSystem && stack.marks&readsFile != 0 {
		return Other
	}
	return cause
}

func count[K comparable](in map[K]*Counts, key K, cause Cause) {
	if in[key] == nil {
		in[key] = &Counts{}
	}
	in[key][cause]++
}

// innermost names the running function. One that stripping has left unnamed is told by its nearest named caller.
func innermost(kernel []string, user []symbols.Frame) function {
	switch named := slices.IndexFunc(user, func(f symbols.Frame) bool { return f.Function != "" }); {
	case len(kernel) > 0:
		return function{cmp.Or(kernel[0], "(unnamed)"), true}
	case named == 0:
		return function{name: user[0].Function}
	case named > 0:
		return function{name: "code called by " + user[named].Function}
	case len(user) > 0 && user[0].File != "":
		return function{name: "code in " + user[0].File}
	}
	return function{name: "(unnamed)"}
}

// ranked lists the largest parts first.
func (t *tally) ranked(in map[function]*Counts, most int) []Part {
	var parts []Part
	for key, c := range in {
		parts = append(parts, Part{strings.Clone(key.name), key.inKernel, float64(c.Total()) / float64(t.all.Total()), c.Shares()})
	}
	slices.SortFunc(parts, func(a, b Part) int { return cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(a.Name, b.Name)) })
	return slices.Clone(parts[:min(len(parts), most)])
}

// A stackNamer turns samples into stacks of names.
type stackNamer struct {
	kernel  symbols.Table
	program *symbols.Program

	kernelNames []string
	frames      []symbols.Frame
}

// stack returns slices that are reused for the next sample.
func (n *stackNamer) stack(s *perf.Sample) (kernel []string, user []symbols.Frame) {
	n.kernelNames = n.kernelNames[:0]
	for i, address := range s.Kernel {
		n.kernelNames = append(n.kernelNames, n.kernel.Name(address-uint64(min(i, 1))))
	}
	n.frames = n.program.Stack(n.frames[:0], s)
	return n.kernelNames, n.frames
}
