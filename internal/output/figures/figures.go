// Package figures defines each single number of a snapshot once. Status, the
// metrics, history and the charts all go by this table, so a figure that is
// added here reaches them all. Lists, such as the sessions, are not figures.
package figures

import (
	"math"

	"github.com/pgtempest/pgtempest/pgstat"
)

// A Figure is one number. It is left out of each output whose field is empty.
type Figure struct {
	Section *Section
	// Key is its place in status --json, as "object.key".
	Key string
	// Text is its phrase in the status report, with %s for the value as Format writes it.
	Text   string
	Format func(float64) string
	// Metric is its name for Prometheus, without the prefix. Figures that share a
	// name stand together and differ in Label, and the first has the Help.
	Metric, Help string
	Label        Label

	// Index is its place in All.
	Index int
	read  func(*pgstat.Snapshot) float64
}

// A Label tells the figures of one metric apart.
type Label struct{ Name, Value string }

// All is every figure, in the order of the table.
var All []*Figure

func add(f Figure, read func(*pgstat.Snapshot) float64) *Figure {
	f.Index, f.read = len(All), read
	All = append(All, &f)
	return &f
}

// Of returns the figure's value, or NaN if it is unknown or stale.
func (f *Figure) Of(s *pgstat.Snapshot) float64 {
	if !f.Section.Of(s).Known() {
		return math.NaN()
	}
	return f.read(s)
}

// A Section stands for one [pgstat.Reading] of every snapshot.
type Section struct {
	// Name is the value of the label "section" in the metrics.
	Name string
	// Of returns its age, and why it is missing.
	Of func(*pgstat.Snapshot) State
}

// A State is a [pgstat.Reading] without its value.
type State = pgstat.Reading[struct{}]

// Sections is every section in the table, in order.
var Sections []*Section

func section[T any](name string, in func(*pgstat.Snapshot) *pgstat.Reading[T]) *Section {
	s := &Section{Name: name, Of: func(snapshot *pgstat.Snapshot) State { return pgstat.Derive(*in(snapshot), struct{}{}) }}
	Sections = append(Sections, s)
	return s
}
