package spills

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
)

// A pool sums the sightings of one client in one account.
type pool struct {
	Made
	grown, held, listings float64 // held is summed over the listings that showed a new spill
	workers, atOnce       int
	shortLived            bool
	pids                  map[int32]*float64
	statements            map[[2]string]*statement // by shape and kind
	listed                map[time.Time]bool       // when each statement began that was seen to write a file
}

type statement struct {
	weight float64
	peak   pgstat.Usage
	held   int64
}

// Spilling sums up the last minute.
func (l *Ledger) Spilling(now time.Time) pgstat.Spilling {
	s := pgstat.Spilling{Over: min(now.Sub(l.began), time.Minute), ByPID: map[int32]float64{}, Connected: map[int32]time.Time{}}
	flows, pools := map[Account]*flow{}, map[Account]map[pgstat.Client]*pool{}
	var unowned Made
	for _, e := range l.entries {
		unowned.add(e.unowned)
		for account, f := range e.flows {
			sum := at(flows, account)
			sum.counted.Add(f.counted)
			sum.grown += f.grown
		}
		for pid, seen := range e.sightings {
			s.Connected[pid] = seen.connected
			at(flows, seen.Account)
			if pools[seen.Account] == nil {
				pools[seen.Account] = map[pgstat.Client]*pool{}
			}
			p := at(pools[seen.Account], seen.Client)
			p.add(pid, seen, e.at.Equal(now))
			// Events miss a run that began before its directory was watched. A slot has none, and one statement for ever.
			if l.hasEvents && seen.Slot == "" {
				p.Runs = max(p.Runs, len(p.listed))
			}
			p.shortLived = p.shortLived || e.at.Sub(seen.connected) < 2*time.Second
		}
	}
	shareUnowned(unowned, pools)
	for account, f := range flows {
		// A function that spills in a loop reports nothing until it ends.
		divide(&s, account, pgstat.Usage{Files: f.counted.Files, Bytes: max(f.counted.Bytes, f.grown)}, pools[account])
	}
	Sort(s.Spillers)
	return s
}

// shareUnowned gives the events of connections that came and went between two samples to the pools whose connections are that short.
// A parallel worker can be as short, so pools that have any are left out.
func shareUnowned(unowned Made, accounts map[Account]map[pgstat.Client]*pool) {
	var suspects []*pool
	var runs int
	for _, pools := range accounts {
		for _, p := range pools {
			if p.shortLived && p.workers == 0 && p.Runs > 0 {
				suspects, runs = append(suspects, p), runs+p.Runs
			}
		}
	}
	for _, p := range suspects {
		p.Made.add(Made{unowned.Files * p.Runs / runs, unowned.Runs * p.Runs / runs})
	}
}

// Sort puts the largest first.
func Sort(spillers []pgstat.Spiller) {
	slices.SortFunc(spillers, func(a, b pgstat.Spiller) int {
		return cmp.Or(cmp.Compare(b.BytesPerSecond, a.BytesPerSecond), cmp.Compare(b.Held, a.Held), cmp.Compare(a.Statement, b.Statement))
	})
}

func (p *pool) add(pid int32, seen *sighting, latest bool) {
	if p.pids == nil {
		p.pids, p.statements, p.listed = map[int32]*float64{}, map[[2]string]*statement{}, map[time.Time]bool{}
	}
	p.Files, p.Runs, p.grown = p.Files+seen.Files, p.Runs+seen.Runs, p.grown+float64(seen.grown)
	p.workers, p.atOnce = max(p.workers, seen.workers), max(p.atOnce, seen.atOnce)
	if seen.grown > 0 {
		p.held, p.listings, p.listed[seen.began] = p.held+float64(seen.held.Bytes), p.listings+1, true
	}
	// An open cursor's files say nothing of the statements that its session runs meanwhile.
	unchanged := seen.held.Files > 0 && seen.grown == 0 && seen.Files == 0
	if unchanged && !latest {
		return
	}
	// Where no file was listed, the statement may be a later one. It counts only if no other was caught in the act.
	weight := float64(1 + seen.caught)
	its := at(p.statements, [2]string{seen.statement, seen.kind})
	its.weight += weight
	its.peak = pgstat.Usage{Files: max(its.peak.Files, seen.held.Files), Bytes: max(its.peak.Bytes, seen.held.Bytes)}
	if latest {
		its.held = max(its.held, seen.held.Bytes)
	}
	*at(p.pids, pid) += weight
}

// weight is about the bytes that it spilled. Unlisted is the size to assume for runs that were all too short to be listed.
func (p *pool) weight(unlisted float64) float64 {
	if p.listings == 0 {
		return 1 + float64(p.Runs)*unlisted
	}
	return max(p.grown, float64(p.Runs)*p.held/p.listings)
}

// divide adds the spillers of an account.
func divide(s *pgstat.Spilling, account Account, total pgstat.Usage, pools map[pgstat.Client]*pool) {
	seconds, bytes := s.Over.Seconds(), float64(total.Bytes)
	var runs, weights float64
	for _, p := range pools {
		runs += float64(p.Runs)
	}
	unlisted := bytes / max(runs, 1) / 4
	for _, p := range pools {
		weights += p.weight(unlisted)
	}
	if len(pools) == 0 {
		pools, weights = map[pgstat.Client]*pool{{}: {statements: map[[2]string]*statement{{}: {weight: 1}}}}, 1
	}
	var meanFile float64 // unknown if the server has counted none, as for a slot before PostgreSQL 14
	if total.Files > 0 {
		meanFile = bytes / float64(total.Files)
	}
	first := len(s.Spillers)
	for client, p := range pools {
		its := bytes * p.weight(unlisted) / weights
		for _, one := range p.spillers(its, meanFile) {
			one.Database, one.Slot, one.Client = account.Database, account.Slot, client
			one.BytesPerSecond /= seconds
			s.Spillers = append(s.Spillers, one)
		}
		var all float64
		for _, weight := range p.pids {
			all += *weight
		}
		for pid, weight := range p.pids {
			s.ByPID[pid] += its * *weight / all / seconds
		}
	}
	shareFiles(s.Spillers[first:], float64(total.Files)/seconds)
}

// spillers divides a pool's bytes among its statements. It leaves the bytes in BytesPerSecond.
func (p *pool) spillers(bytes, meanFile float64) (spillers []pgstat.Spiller) {
	var weights, runs float64
	for _, s := range p.statements {
		weights += s.weight
	}
	if weights == 0 {
		p.statements[[2]string{}], weights = &statement{weight: 1}, 1
	}
	for key, s := range p.statements {
		const guess = 0.001
		if s.weight < guess*weights && s.held == 0 {
			continue
		}
		one := pgstat.Spiller{
			Statement: key[0], Kind: key[1], PIDs: slices.Sorted(maps.Keys(p.pids)), BytesPerSecond: bytes * s.weight / weights,
			Run: s.peak, Workers: p.workers, Held: s.held, AtOnce: max(p.atOnce, 1),
		}
		if p.Runs == 0 { // there are no events from afar
			one.Run.Bytes = max(one.Run.Bytes, int64(meanFile))
		}
		one.Runs = one.BytesPerSecond / float64(max(one.Run.Bytes, 1))
		spillers, runs = append(spillers, one), runs+one.Runs
	}
	// A listing seldom catches a spill at its largest. The events tell by how much it fell short.
	for i := range spillers {
		one := &spillers[i]
		if p.Runs > 0 && runs > float64(p.Runs) {
			one.Runs *= float64(p.Runs) / runs
			one.Run.Bytes = max(one.Run.Bytes, int64(one.BytesPerSecond/one.Runs))
		}
		if p.Runs > 0 && len(spillers) == 1 {
			one.Run.Files = max(one.Run.Files, int64(p.Files/p.Runs))
		}
		one.Runs, one.Run.Files = max(one.Runs, 1), max(one.Run.Files, 1)
	}
	return spillers
}

func shareFiles(spillers []pgstat.Spiller, perSecond float64) {
	var all float64
	for _, s := range spillers {
		all += s.Runs * float64(s.Run.Files)
	}
	for i := range spillers {
		spillers[i].FilesPerSecond = perSecond * spillers[i].Runs * float64(spillers[i].Run.Files) / all
	}
}
