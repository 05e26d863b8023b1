package churn

import (
	"regexp"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/pgstat"
)

// Explain says what a statement did, if it was running at an event. The weight is that of all such events of its session.
func (r Rates) Explain(event Event, shape string) pgstat.ChurnStatement {
	rates := r.BySlot[event.Slot]
	s := pgstat.ChurnStatement{Act: actOf(event.Op, shape, rates)}
	s.Statement, s.Explicit = partThatDoes(s.Act, shape)
	// A slot that is too new to have a rate counts for little.
	s.Weight = max(1, map[fileevents.Op]float64{
		fileevents.Created:  rates.Created + rates.Truncated - rates.Emptied,
		fileevents.Modified: rates.Emptied,
		fileevents.Deleted:  rates.Dropped,
	}[event.Op])
	return s
}

// ExplainLock says what a statement did, if its transaction held the lock of a CREATE, or else of a TRUNCATE or a DROP.
func ExplainLock(creates bool, shape string) pgstat.ChurnStatement {
	s := pgstat.ChurnStatement{Act: pgstat.Replace, Weight: 1}
	switch {
	case creates:
		s.Act = pgstat.Create
	case namesAct[pgstat.Drop].MatchString(shape):
		s.Act = pgstat.Drop
	}
	s.Statement, s.Explicit = partThatDoes(s.Act, shape)
	return s
}

// CreatesTemp matches a statement that creates a temp table.
var CreatesTemp = regexp.MustCompile(`(?i)\b(?:(?:create|into)\s+(?:(?:local|global)\s+)?temp(?:orary)?\s|create\s+table\s+pg_temp\.)`)

var namesAct = map[pgstat.Act]*regexp.Regexp{
	pgstat.Create:  CreatesTemp,
	pgstat.Replace: regexp.MustCompile(`(?i)\btruncate\s`),
	pgstat.Empty:   regexp.MustCompile(`(?i)\b(?:fasttruncate"?\s*\(|truncate\s|vacuum\b)`),
	pgstat.Drop:    regexp.MustCompile(`(?i)\b(?:drop\b|discard\s)`),
}

// actOf tells CREATE from TRUNCATE by the statement, or else by what its session does most.
func actOf(op fileevents.Op, shape string, rates pgstat.Churn) pgstat.Act {
	creates, truncates := CreatesTemp.MatchString(shape), namesAct[pgstat.Replace].MatchString(shape)
	switch {
	case op == fileevents.Deleted:
		return pgstat.Drop
	case op == fileevents.Modified:
		return pgstat.Empty
	case creates && !truncates, creates == truncates && rates.Created >= rates.Truncated-rates.Emptied:
		return pgstat.Create
	}
	return pgstat.Replace
}

// partThatDoes picks the statement that names an act from a message of several. If none does, it is the whole message.
func partThatDoes(act pgstat.Act, shape string) (part string, explicit bool) {
	const longest = 200
	part = shape
	if at := namesAct[act].FindStringIndex(shape); at != nil {
		part, _, _ = strings.Cut(shape[strings.LastIndex(shape[:at[0]], ";")+1:], ";")
		explicit = true
	}
	if runes := []rune(part); len(runes) > longest {
		part = string(runes[:longest]) + "..."
	}
	return strings.TrimSpace(part), explicit
}
