package bench

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"
)

// A plan is a list of comparisons, and every round runs each of them once.
// So if something else slows the host for a while, it slows all sides alike.
type plan struct {
	server      server
	comparisons []comparison
	rounds      int
	turnTime    time.Duration
	// budget is the time that the run should take: a slow host gets fewer rounds. Zero is no limit.
	budget  time.Duration
	started time.Time
}

// A comparison is one workload: on disk, in RAM, and then under any levers.
type comparison []*side

type side struct {
	workload
	inRAM   bool
	samples []sample
}

func newPlan(o Options, s server) *plan {
	p := &plan{server: s, rounds: cmp.Or(o.Rounds, defaultRounds), turnTime: cmp.Or(o.TurnTime, defaultTurn), started: time.Now()}
	if o.Rounds == 0 && o.TurnTime == 0 {
		p.budget = 55 * time.Second
		if o.Levers {
			p.budget += 15 * time.Second
		}
	}
	for _, w := range workloads {
		if len(o.Only) > 0 && !slices.Contains(o.Only, w.id) {
			continue
		}
		sides := comparison{{workload: w}, {workload: w, inRAM: true}}
		if o.Levers && w.id == pooled.id {
			for _, lever := range levers(s.TempBuffers) {
				sides = append(sides, &side{workload: lever})
			}
		}
		p.comparisons = append(p.comparisons, sides)
	}
	return p
}

func (p *plan) turns() int { return p.rounds * len(slices.Concat(p.comparisons...)) }

// turnOf gives the pooled workload longer turns, unless the operator chose their length or
// asked for the levers. Its ratio is the one that people decide by, and short turns make it unsteady.
func (p *plan) turnOf(s *side, in comparison) time.Duration {
	if s.id == pooled.id && p.budget > 0 && len(in) == 2 {
		return 4 * p.turnTime
	}
	return p.turnTime
}

// timeLimit is when to give up on a host that is nearly stalled.
func (p *plan) timeLimit() time.Duration {
	return time.Minute + time.Duration(p.turns())*(p.turnTime+2*time.Second)
}

func (p *plan) run(ctx context.Context, r testCluster, progress func(Progress)) (Report, error) {
	if err := r.prepare(ctx); err != nil {
		return Report{}, err
	}
	taken, began := 0, time.Now()
	for round := 1; round <= p.rounds; round++ {
		if err := r.recycleWAL(ctx); err != nil {
			return Report{}, err
		}
		for _, comparison := range p.comparisons {
			order := slices.Clone(comparison)
			if round%2 == 0 {
				slices.Reverse(order) // no side always goes first
			}
			for _, side := range order {
				progress(Progress{float64(taken) / float64(p.turns()), fmt.Sprintf("round %d of %d: %s", round, p.rounds, comparison[0].id)})
				sample, err := r.turn(ctx, side.script, side.inRAM, p.turnOf(side, comparison))
				if err == nil {
					err = r.vacuumCatalogs(ctx)
				}
				if err != nil {
					return Report{}, fmt.Errorf("workload %s failed in the throwaway cluster: %w", side.id, err)
				}
				side.samples = append(side.samples, sample)
				taken++
			}
		}
		if p.budget > 0 {
			more := int((p.budget - time.Since(p.started)) / (time.Since(began) / time.Duration(round)))
			p.rounds = min(p.rounds, max(round+more, round, fewestRounds))
		}
	}
	progress(Progress{1, "cleaning up"})
	return p.report(), nil
}

func (p *plan) report() Report {
	report := Report{
		Format: 1, TakenAt: p.started.UTC().Truncate(time.Second), Seconds: time.Since(p.started).Seconds(),
		VersionNum: p.server.VersionNum, FileSystem: p.server.FileSystem, WALElsewhere: p.server.WALElsewhere, CPUs: runtime.NumCPU(),
		Settings: append(slices.Clone(p.server.Settings), Setting{"temp_buffers", kilobytes(min(p.server.TempBuffers, maxTempBuffers))}),
		Rounds:   p.rounds, TurnSeconds: p.turnTime.Seconds(), Levers: []Lever{},
	}
	for _, comparison := range p.comparisons {
		w, disk, ram := comparison[0].workload, summarise(comparison[0].samples), summarise(comparison[1].samples)
		gain := compare(comparison[0].samples, comparison[1].samples)
		report.Workloads = append(report.Workloads, Result{w.id, w.title, w.clients, w.latency, disk, ram, gain})
		if len(comparison) > 2 {
			report.Levers = append(report.Levers, Lever{"ram-disk", "RAM disk", ram.PerSecond, gain})
		}
		for _, lever := range comparison[2:] {
			rate := summarise(lever.samples).PerSecond
			report.Levers = append(report.Levers, Lever{lever.id, lever.title, rate, compare(comparison[0].samples, lever.samples)})
		}
	}
	slices.SortStableFunc(report.Levers, func(a, b Lever) int { return cmp.Compare(b.Ratio, a.Ratio) })
	return report
}
