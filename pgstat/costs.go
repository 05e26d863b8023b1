package pgstat

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// sessionCosts are the CPU and the memory of the sessions' processes.
type sessionCosts struct {
	clue.SessionCosts
	byProcess map[process]processCost
}

type processCost struct {
	cpu     time.Duration // since it began
	cores   Rate
	memory  int64
	written int64 // since it began
	writes  Rate
	// kept is the memory at the last reading that fell between two statements.
	kept int64
}

// A costReader asks the kernel, and not the server.
type costReader struct {
	server   *source[serverFacts]
	sessions *source[sessionList]

	last           map[process]processCost
	lastAt, before time.Time // of the last two readings
	allMeasured    time.Time
}

func (r *costReader) read(ctx context.Context, meter *pace.Meter) (costs sessionCosts, err error) {
	facts, err := r.server.Require(ctx)
	if err != nil {
		return costs, err
	}
	if facts.elsewhere() {
		return costs, errRemote
	}
	list, err := r.sessions.Require(ctx)
	if err != nil {
		return costs, err
	}
	// An idle session's memory changes only when an invalidation frees some of it.
	now := time.Now()
	all := meter.Asked || now.Sub(r.allMeasured) > 5*time.Minute
	if all {
		r.allMeasured = now
	}
	costs.SessionCosts = r.idleCost(list)
	costs.byProcess = make(map[process]processCost, len(list.sessions))
	meter.OnThread(func() {
		for _, b := range list.sessions {
			if cost, err := r.measure(b, list.all.At, now, all); err == nil { // else it has ended, or /proc hides it
				costs.byProcess[b.process()] = cost
				if cost.kept >= clue.MuchMemory && b.role != 0 {
					costs.Kept = append(costs.Kept, clue.KeptMemory{PID: b.PID, Bytes: cost.kept})
				}
			}
		}
	})
	if facts.whyNoProcess != nil && len(costs.byProcess) == 0 && len(list.sessions) > 0 {
		return sessionCosts{}, errNoAccess
	}
	slices.SortFunc(costs.Kept, func(a, b clue.KeptMemory) int { return cmp.Compare(b.Bytes, a.Bytes) })
	r.last, r.lastAt, r.before = costs.byProcess, now, r.lastAt
	return costs, nil
}

func (r *costReader) measure(b *backend, listed, now time.Time, evenIfIdle bool) (cost processCost, err error) {
	last, seen := r.last[b.process()]
	cost = processCost{memory: last.memory, kept: last.kept, written: last.written, writes: Rate{Known: last.writes.Known}}
	if !seen || evenIfIdle || b.workedSince(r.before) {
		cost.written, cost.writes.Known = postmaster.DiskWritten(b.PID)
		if cost.memory, err = postmaster.PrivateMemory(int(b.PID)); err != nil {
			return cost, err
		}
		const tooShortToFillMemory = 250 * time.Millisecond
		cost.kept = min(cost.kept, cost.memory)
		if b.State != "" && (b.Transaction.IsZero() && b.idle() && now.Sub(listed) < tooShortToFillMemory || now.Sub(b.Transaction) < tooShortToFillMemory) {
			cost.kept = cost.memory
		}
	}
	cost.cpu, cost.cores.Known = postmaster.CPUUsed(b.PID)
	switch {
	case seen:
		cost.cores.PerSecond = max(cost.cpu-last.cpu, 0).Seconds() / now.Sub(r.lastAt).Seconds()
		cost.writes.PerSecond = float64(max(cost.written-last.written, 0)) / now.Sub(r.lastAt).Seconds()
	case !r.lastAt.IsZero() && b.Started.After(r.lastAt):
		cost.cores.PerSecond = min(1, cost.cpu.Seconds()/now.Sub(b.Started).Seconds())
		cost.writes.PerSecond = float64(max(cost.written, 0)) / now.Sub(r.lastAt).Seconds()
	default:
		cost.cores.Known = false
	}
	return cost, nil
}

// idleCost is for the time between the last two readings. Only a list from after both proves who was idle throughout.
func (r *costReader) idleCost(list sessionList) (costs clue.SessionCosts) {
	if r.before.IsZero() || list.all.At.Before(r.lastAt) || list.hidden {
		return costs
	}
	costs.CPUKnown = true
	for _, b := range list.sessions {
		cores := r.last[b.process()].cores.PerSecond
		costs.AllCores += cores
		// A listener wakes for notifications, which are no cost of churn.
		if b.State == "idle" && b.StateSince.Before(r.before) && b.Kind != "LISTEN" {
			costs.IdleCores, costs.IdleSessions = costs.IdleCores+cores, costs.IdleSessions+1
		}
	}
	return costs
}

// chargeCosts gives each session the costs of its process.
func chargeCosts(sessions []Session, costs Section[sessionCosts]) {
	if !costs.Known() {
		return
	}
	for i := range sessions {
		s := &sessions[i]
		cost, known := costs.Value.byProcess[s.process()]
		s.MemoryKnown, s.MemoryBytes, s.CPU, s.DiskWrites = known, cost.memory, cost.cores, cost.writes
		s.DiskWrites.Known = s.DiskWrites.Known && s.CPU.Known // both need two readings
	}
}
