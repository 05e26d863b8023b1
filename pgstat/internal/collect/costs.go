package collect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
)

var _ = register(schedule.Slow, (*costReader).read).publish(publishCosts)

// sessionCosts are the CPU and the memory of the sessions' processes.
type sessionCosts struct {
	pgstat.SessionCosts
	byProcess map[sessions.Process]processCost
}

type processCost struct {
	cpu           time.Duration // since it began
	written       int64         // since it began
	cores, writes pgstat.Rate
	memory        int64
	// kept is the memory at the last reading that fell between two statements.
	kept int64
}

// A costReader asks the kernel, and not the server.
type costReader struct {
	last           map[sessions.Process]processCost
	lastAt, before time.Time // of the last two readings
	allMeasured    time.Time
}

func (c *costReader) read(ctx context.Context, r Run) (costs sessionCosts, err error) {
	facts, err := Server.Require(ctx, r)
	if err != nil {
		return costs, err
	}
	if facts.Elsewhere() {
		return costs, pgstat.ErrRemote
	}
	list, err := Sessions.Require(ctx, r)
	if err != nil {
		return costs, err
	}
	// An idle session's memory changes only when an invalidation frees some of it.
	now := time.Now()
	all := r.Effort >= pgstat.Complete || now.Sub(c.allMeasured) > 5*time.Minute
	if all {
		c.allMeasured = now
	}
	costs = sessionCosts{byProcess: make(map[sessions.Process]processCost, len(list.Sessions))}
	r.OnThread(func() {
		for _, b := range list.Sessions {
			cost, err := c.measure(b, list.All.At, now, all)
			if err != nil {
				continue // it has ended, or /proc hides it
			}
			costs.byProcess[sessions.ProcessOf(&b.Session)] = cost
			if cost.kept >= pgstat.MuchMemory && b.Role != 0 {
				costs.Kept = append(costs.Kept, pgstat.KeptMemory{PID: b.PID, Bytes: cost.kept})
			}
		}
	})
	if facts.whyNoProcess != nil && len(costs.byProcess) == 0 && len(list.Sessions) > 0 {
		return sessionCosts{}, pgstat.ErrNoAccess
	}
	slices.SortFunc(costs.Kept, func(a, b pgstat.KeptMemory) int { return cmp.Compare(b.Bytes, a.Bytes) })
	c.last, c.lastAt, c.before = costs.byProcess, now, c.lastAt
	return costs, nil
}

func (c *costReader) measure(b *sessions.Backend, listed, now time.Time, evenIfIdle bool) (cost processCost, err error) {
	last, seen := c.last[sessions.ProcessOf(&b.Session)]
	cost = processCost{memory: last.memory, kept: last.kept, written: last.written, writes: pgstat.Rate{Known: last.writes.Known}}
	if !seen || evenIfIdle || b.WorkedSince(c.before) {
		cost.written, cost.writes.Known = postmaster.DiskWritten(b.PID)
		if cost.memory, err = postmaster.PrivateMemory(int(b.PID)); err != nil {
			return cost, err
		}
		const tooShortToFillMemory = 250 * time.Millisecond
		justIdle := b.Transaction.IsZero() && b.Idle() && now.Sub(listed) < tooShortToFillMemory
		cost.kept = min(cost.kept, cost.memory)
		if b.State != "" && (justIdle || now.Sub(b.Transaction) < tooShortToFillMemory) {
			cost.kept = cost.memory
		}
	}
	cost.cpu, cost.cores.Known = postmaster.CPUUsed(b.PID)
	seconds := now.Sub(c.lastAt).Seconds()
	cost.cores.PerSecond = min(1, max(cost.cpu-last.cpu, 0).Seconds()/min(seconds, now.Sub(b.Started).Seconds()))
	cost.writes.PerSecond = float64(max(cost.written-last.written, 0)) / seconds
	if !seen && (c.lastAt.IsZero() || b.Started.Before(c.lastAt)) { // a rate needs two readings
		cost.cores, cost.writes.PerSecond = pgstat.Rate{}, 0
	}
	return cost, nil
}

func publishCosts(to *Assembly, costs pgstat.Reading[sessionCosts]) {
	to.SessionCosts = pgstat.Derive(costs, costs.Value.SessionCosts)
	byProcess := costs.OrZero().byProcess
	for i := range to.Sessions.Value {
		s := &to.Sessions.Value[i]
		cost, known := byProcess[sessions.ProcessOf(s)]
		s.MemoryKnown, s.MemoryBytes, s.CPU, s.DiskWrites = known, cost.memory, cost.cores, cost.writes
		s.DiskWrites.Known = s.DiskWrites.Known && s.CPU.Known
	}
}
