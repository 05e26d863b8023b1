package history

import (
	"cmp"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
)

// The most entries that are kept of each list.
const (
	mostSessions  = 24
	mostWaits     = 12
	mostDatabases = 8
	mostOfAny     = 32
)

// reduce returns the part of a sample that is worth keeping and safe to keep.
// The result shares nothing that can change with the original.
func reduce(s Sample) *Sample {
	sessions, waits, activity := &s.Snapshot.Sessions.Value, &s.Snapshot.Waits.Value, &s.Snapshot.Activity.Value
	s.Snapshot.Clues = nil // the findings already hold what the clues showed
	s.Snapshot.Databases.Value = worstDatabases(s.Snapshot.Databases.Value)
	s.SessionsLeftOut += max(0, len(*sessions)-mostSessions)
	*sessions = worthKeeping(*sessions)
	waits.Average, waits.Latest, *activity = head(waits.Average, mostWaits), head(waits.Latest, mostWaits), head(*activity, mostWaits)

	taken := s.Snapshot.TakenAt
	coarsen(reflect.ValueOf(&s).Elem())
	s.Snapshot.TakenAt = taken
	return &s
}

// worstDatabases keeps their figures, and drops the times of reading, which change at every tick.
func worstDatabases(databases []pgstat.Database) []pgstat.Database {
	databases = slices.Clone(head(databases, mostDatabases))
	for i := range databases {
		d := &databases[i]
		d.Clues, d.Catalogs, d.Ownership = nil, pgstat.Section[[]pgstat.Catalog]{}, pgstat.Section[pgstat.Ownership]{}
		stampDatabase(d, time.Unix(1, 0))
	}
	return databases
}

// stampDatabase gives one time of reading to all of a database's figures that have one.
func stampDatabase(d *pgstat.Database, at time.Time) {
	for _, readAt := range []*time.Time{&d.TempFiles.At, &d.TempBytes.At, &d.Churn.At, &d.CatalogBytes.At} {
		if !readAt.IsZero() {
			*readAt = at
		}
	}
}

func head[T any](list []T, n int) []T { return list[:min(len(list), n)] }

// keepRules are tried in order. Each keeps up to so many of the remaining sessions: those with
// the highest measure, if it is above zero.
var keepRules = []struct {
	places  int
	measure func(*pgstat.Session) int64
}{
	{10, func(s *pgstat.Session) int64 { return s.TempBytes.Total() }},
	{2, func(s *pgstat.Session) int64 { return s.TempFiles.Total() }},
	{2, func(s *pgstat.Session) int64 { return s.XminAge }},
	{2, func(s *pgstat.Session) int64 { return s.SpillBytes }},
	{mostSessions, func(s *pgstat.Session) int64 { // the oldest transactions
		if s.Transaction.IsZero() {
			return 0
		}
		return math.MaxInt64 - s.Transaction.UnixMilli()
	}},
	{mostSessions, func(s *pgstat.Session) int64 { return 1 + s.TempBytes.Total() }},
}

// worthKeeping picks the sessions that somebody would look for afterwards, in their order.
func worthKeeping(sessions []pgstat.Session) []pgstat.Session {
	if len(sessions) <= mostSessions {
		return sessions
	}
	type candidate struct {
		index   int
		measure int64
	}
	picked, left := make([]bool, len(sessions)), mostSessions
	for _, rule := range keepRules {
		var best []candidate
		places := min(rule.places, left)
		for i := 0; i < len(sessions) && places > 0; i++ {
			measure := rule.measure(&sessions[i])
			if picked[i] || measure <= 0 || len(best) == places && measure <= best[places-1].measure {
				continue
			}
			at, _ := slices.BinarySearchFunc(best, measure, func(c candidate, m int64) int { return cmp.Or(cmp.Compare(m, c.measure), -1) })
			best = head(slices.Insert(best, at, candidate{i, measure}), places)
		}
		for _, c := range best {
			picked[c.index] = true
		}
		left -= len(best)
	}
	kept := make([]pgstat.Session, 0, mostSessions)
	for i := range sessions {
		if picked[i] {
			kept = append(kept, sessions[i])
		}
	}
	return kept
}

// holdsStatement goes by a field's name, so that it also covers sections that are added later.
func holdsStatement(field string) bool {
	return slices.Contains([]string{"Statement", "Statements", "Query", "SQL"}, field) ||
		strings.HasSuffix(field, "Statement")
}

// coarsen drops statement text and needless precision, and copies every list before it changes it.
func coarsen(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		if t, ok := reflect.TypeAssert[*time.Time](v.Addr()); ok {
			*t = t.Truncate(time.Second)
			return
		}
		for _, field := range fieldsOf(v.Type()) {
			if field.secret {
				v.Field(field.index).SetZero()
			} else {
				coarsen(v.Field(field.index))
			}
		}
	case reflect.Slice:
		length := min(v.Len(), mostOfAny)
		list := reflect.MakeSlice(v.Type(), length, length)
		reflect.Copy(list, v)
		v.Set(list)
		for i := range length {
			coarsen(list.Index(i))
		}
	case reflect.Pointer:
		if !v.IsNil() {
			target := reflect.New(v.Type().Elem())
			target.Elem().Set(v.Elem())
			v.Set(target)
			coarsen(target.Elem())
		}
	case reflect.Float64:
		const dropped = 40 // of the mantissa's 52 bits
		v.SetFloat(math.Float64frombits((math.Float64bits(v.Float()) + 1<<(dropped-1)) >> dropped << dropped))
	}
}

type field struct {
	index  int
	secret bool
}

var knownFields sync.Map // of reflect.Type to []field

func fieldsOf(t reflect.Type) []field {
	if known, ok := knownFields.Load(t); ok {
		return known.([]field)
	}
	var fields []field
	for i := range t.NumField() {
		if f := t.Field(i); f.IsExported() {
			fields = append(fields, field{i, holdsStatement(f.Name)})
		}
	}
	knownFields.Store(t, fields)
	return fields
}
