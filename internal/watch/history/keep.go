package history

import (
	"cmp"
	"math"
	"slices"

	"github.com/pgtempest/pgtempest/pgstat"
)

// The most entries that are kept of each list.
const (
	mostSessions  = 24
	mostWaits     = 12
	mostDatabases = 8
	mostOfAny     = 32
)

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
