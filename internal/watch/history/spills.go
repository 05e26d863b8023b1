package history

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
)

const mostSpillers = 10

func storeSpillRate(s pgstat.Spilling) spillRate {
	bytes, files := s.Rates()
	return spillRate{rounded(bytes), rounded(files)}
}

func storeSpillers(s pgstat.Spilling) (stored spillers) {
	if len(s.Spillers) == 0 {
		return stored
	}
	stored.Seconds = int64(s.Over.Round(time.Second).Seconds())
	for _, one := range s.Spillers[:min(len(s.Spillers), mostSpillers)] {
		stored.Each = append(stored.Each, spiller{
			one.Database, one.Role, one.Application, one.Address, one.Slot, one.Statement, one.Kind,
			spillRate{rounded(one.BytesPerSecond), rounded(one.FilesPerSecond)}, rounded(one.Runs), usage(one.Run),
		})
	}
	pids := slices.SortedFunc(maps.Keys(s.ByPID), func(a, b int32) int { return cmp.Compare(s.ByPID[b], s.ByPID[a]) })
	for _, pid := range pids[:min(len(pids), mostSessions)] {
		stored.ByPID = append(stored.ByPID, pidRate{pid, rounded(s.ByPID[pid])})
	}
	return stored
}

// load gives what was left out to a spiller with no name, so that the total is whole.
func (s spillers) load(rest spillRate) pgstat.Spilling {
	loaded := pgstat.Spilling{Over: time.Duration(s.Seconds) * time.Second}
	for _, one := range s.Each {
		loaded.Spillers = append(loaded.Spillers, pgstat.Spiller{
			Database: one.Database, Client: pgstat.Client{Role: one.Role, Application: one.Application, Address: one.Address},
			Slot: one.Slot, Statement: one.Statement, Kind: one.Kind,
			BytesPerSecond: one.Rate.Bytes, FilesPerSecond: one.Rate.Files, Runs: one.Runs, Run: pgstat.Usage(one.Run),
		})
		rest.Bytes, rest.Files = rest.Bytes-one.Rate.Bytes, rest.Files-one.Rate.Files
	}
	if rest.Bytes > 0 && (len(s.Each) == 0 || len(s.Each) == mostSpillers) {
		loaded.Spillers = append(loaded.Spillers, pgstat.Spiller{BytesPerSecond: rest.Bytes, FilesPerSecond: max(0, rest.Files)})
	}
	for _, one := range s.ByPID {
		if loaded.ByPID == nil {
			loaded.ByPID = map[int32]float64{}
		}
		loaded.ByPID[one.PID] = one.Bytes
	}
	return loaded
}
