package bench

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"
)

// A plan is a list of contests, each of which is held once in every round. So
// whatever else slows the host for a while meets all sides alike.
type plan struct {
	server   server
	contests []contest
	rounds   int
	turnTime time.Duration
	// budget ends the run after fewer rounds on a slow host. Zero is none.
	budget  time.Duration
	started time.Time
}

// A contest is one workload: on disk, in RAM, and then under any levers.
type contest []*side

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
			p.budget += 10 * time.Second
		}
	}
	for _, w := range workloads {
		if len(o.Only) > 0 && !slices.Contains(o.Only, w.id) {
			continue
		}
		sides := contest{{workload: w}, {workload: w, inRAM: true}}
		if o.Levers && w.id == pooled.id {
			for _, lever := range levers(s.TempBuffers) {
				sides = append(sides, &side{workload: lever})
			}
		}
		p.contests = append(p.contests, sides)
	}
	return p
}

func (p *plan) turns() int { return p.rounds * len(slices.Concat(p.contests...)) }

// timeLimit is when to give up on a host that has all but stopped.
func (p *plan) timeLimit() time.Duration {
	return time.Minute + time.Duration(p.turns())*(p.turnTime+2*time.Second)
}

func (p *plan) run(ctx context.Context, r rig, progress func(Progress)) (Report, error) {
	if err := r.prepare(ctx); err != nil {
		return Report{}, err
	}
	taken, began := 0, time.Now()
	for round := 1; round <= p.rounds; round++ {
		if err := r.recycleWAL(ctx); err != nil {
			return Report{}, err
		}
		for _, contest := range p.contests {
			order := slices.Clone(contest)
			if round%2 == 0 {
				slices.Reverse(order) // no side always goes first
			}
			for _, side := range order {
				progress(Progress{float64(taken) / float64(p.turns()), fmt.Sprintf("round %d of %d: %s", round, p.rounds, contest[0].id)})
				sample, err := r.turn(ctx, side.script, side.inRAM, p.turnTime)
				if err == nil {
					err = r.tidy(ctx)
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
		Settings: append(slices.Clone(p.server.Settings), Setting{"temp_buffers", kilobytes(min(p.server.TempBuffers, mostTempBuffers))}),
		Rounds:   p.rounds, TurnSeconds: p.turnTime.Seconds(), Levers: []Lever{},
	}
	for _, contest := range p.contests {
		w, disk, ram := contest[0].workload, summarise(contest[0].samples), summarise(contest[1].samples)
		gain := compare(contest[0].samples, contest[1].samples)
		report.Workloads = append(report.Workloads, Result{w.id, w.title, w.clients, w.latency, disk, ram, gain})
		if len(contest) > 2 {
			report.Levers = append(report.Levers, Lever{"ram-disk", "RAM disk", ram.PerSecond, gain})
		}
		for _, lever := range contest[2:] {
			rate := summarise(lever.samples).PerSecond
			report.Levers = append(report.Levers, Lever{lever.id, lever.title, rate, compare(contest[0].samples, lever.samples)})
		}
	}
	slices.SortStableFunc(report.Levers, func(a, b Lever) int { return cmp.Compare(b.Ratio, a.Ratio) })
	return report
}
