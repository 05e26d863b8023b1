package spills

import (
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Tracked is a statement's spills as pg_stat_statements has them. That counts a
// block each time that it is written, and nothing of a statement that has failed or still runs.
type Tracked struct {
	Database, Role, Statement string
	BytesPerSecond            float64
	RunBytes                  int64
}

// Refine divides a database's spills as pg_stat_statements does, where that accounts for most of them.
func Refine(s pgstat.Spilling, tracked []Tracked) pgstat.Spilling {
	sums := map[string]float64{}
	for _, t := range tracked {
		sums[t.Database] += t.BytesPerSecond
	}
	for database, sum := range sums {
		replaced := func(one pgstat.Spiller) bool { return one.Database == database && one.Slot == "" }
		sampled := s.Where(replaced)
		bytes, files := sampled.Rates()
		holdsMore := func(one pgstat.Spiller) bool { return float64(one.Held) > bytes*s.Over.Seconds()/2 }
		if bytes == 0 || sum < bytes*0.6 || slices.ContainsFunc(sampled.Spillers, holdsMore) {
			continue
		}
		s = s.Where(func(one pgstat.Spiller) bool { return !replaced(one) })
		first := len(s.Spillers)
		for _, t := range tracked {
			if t.Database != database {
				continue
			}
			for _, one := range t.among(sampled.Spillers) {
				one.BytesPerSecond *= bytes / sum
				one.Runs = max(1, one.BytesPerSecond*s.Over.Seconds()/float64(max(1, one.Run.Bytes)))
				s.Spillers = append(s.Spillers, one)
			}
		}
		shareFiles(s.Spillers[first:], files)
		Sort(s.Spillers)
	}
	return s
}

// among divides it among the clients that were seen to run it. The extension knows only the role.
func (t Tracked) among(sampled []pgstat.Spiller) []pgstat.Spiller {
	ofRole := pgstat.Spilling{Spillers: sampled}.Where(func(one pgstat.Spiller) bool { return one.Role == t.Role && one.BytesPerSecond > 0 })
	seen := ofRole.Where(func(one pgstat.Spiller) bool { return pgstat.SameStatement(one.Statement, t.Statement) })
	if len(seen.Spillers) == 0 {
		one := pgstat.Spiller{Database: t.Database, Client: pgstat.Client{Role: t.Role}, BytesPerSecond: 1, AtOnce: 1}
		if len(ofRole.Spillers) > 0 {
			likeliest := ofRole.Spillers[0]
			one.Client, one.PIDs, one.AtOnce = likeliest.Client, likeliest.PIDs, likeliest.AtOnce
		}
		one.Statement, one.Kind, one.Run = t.Statement, sqltext.Kind(t.Statement), pgstat.Usage{Files: 1, Bytes: t.RunBytes}
		seen.Spillers = []pgstat.Spiller{one}
	}
	all := seen.BytesPerSecond()
	for i := range seen.Spillers {
		seen.Spillers[i].BytesPerSecond *= t.BytesPerSecond / all
	}
	return seen.Spillers
}
