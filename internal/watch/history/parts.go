package history

import (
	"reflect"
	"slices"
	"time"
)

// A part is a field of a sample or of its snapshot, which is stored only when it changes.
type part struct {
	name    string
	path    []int // from a sample
	charted bool
}

var parts = findParts(reflect.TypeFor[sample](), nil)

func findParts(in reflect.Type, path []int) (found []part) {
	for field := range in.Fields() {
		path := slices.Concat(path, field.Index)
		if field.Name == "Snapshot" {
			found = append(found, findParts(field.Type, path)...)
		} else if field.Name != "TakenAt" {
			found = append(found, part{field.Name, path, field.Tag.Get("history") == "charted"})
		}
	}
	return found
}

func (p part) of(s *sample) reflect.Value { return reflect.ValueOf(s).Elem().FieldByIndex(p.path) }

func (p part) same(a, b *sample) bool {
	return reflect.DeepEqual(p.of(a).Addr().Interface(), p.of(b).Addr().Interface())
}

// A reading is a [section] of any type.
type reading interface {
	state() (at *time.Time, problem string)
}

func (s *section[T]) state() (at *time.Time, problem string) { return &s.At, s.Problem }

// state returns a section's time of reading, which is stored apart from its value. Other parts have none.
func (p part) state(s *sample) (at *time.Time, problem string) {
	if section, ok := reflect.TypeAssert[reading](p.of(s).Addr()); ok {
		return section.state()
	}
	return new(time.Time), ""
}
