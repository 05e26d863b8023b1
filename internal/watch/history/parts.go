package history

import (
	"reflect"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/output/figures"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A part is a piece of a sample that is stored only when it changes. Parts are
// found by reflection, so a new section of a snapshot is recorded with no change here.
type part struct {
	name string
	path []int // from a Sample
	// section is set for a pgstat.Section, whose age is stored apart from its value.
	section bool
	// charted parts are stored even when the budget is spent.
	charted bool
}

var parts = findParts()

func findParts() []part {
	sample := reflect.TypeFor[Sample]()
	var found []part
	for field := range sample.Fields() {
		if field.Type != reflect.TypeFor[pgstat.Snapshot]() {
			found = append(found, part{name: field.Name, path: field.Index})
			continue
		}
		for inner := range field.Type.Fields() {
			if inner.Name != "TakenAt" && inner.Name != "Clues" {
				section := inner.Type.Implements(reflect.TypeFor[interface{ Known() bool }]())
				charted := slices.ContainsFunc(figures.Sections, func(s *figures.Section) bool { return s.Field == inner.Name && s.Charted })
				charted = charted || inner.Name == "Database" // it says whose the charted churn and catalogs are
				found = append(found, part{inner.Name, slices.Concat(field.Index, inner.Index), section, charted})
			}
		}
	}
	return found
}

func (p part) of(s *Sample) reflect.Value { return reflect.ValueOf(s).Elem().FieldByIndex(p.path) }

// The fields of a pgstat.Section.
const (
	atField      = 1
	problemField = 2
)

func (p part) readAt(s *Sample) *time.Time {
	at, _ := reflect.TypeAssert[*time.Time](p.of(s).Field(atField).Addr())
	return at
}

func (p part) same(a, b *Sample) bool {
	return reflect.DeepEqual(p.of(a).Addr().Interface(), p.of(b).Addr().Interface())
}

func (p part) problem(s *Sample) string {
	if !p.section {
		return ""
	}
	return p.of(s).Field(problemField).String()
}
