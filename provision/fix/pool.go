package fix

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
)

// A Pool is the sessions whose temp tables would be in RAM if they reconnected.
type Pool struct {
	Work map[int32]Work // by pid
	// Reconnect is the ways to renew them that end no session.
	Reconnect advice.Remedy
}

// Work is what a session does with its temp tables on disk Now, and how much it has worked Ever. Each is in any one unit.
type Work struct{ Now, Ever float64 }

// MostLeftOnDisk is the share of the work that may stay, for a recycling to count as a success.
const MostLeftOnDisk = 0.2

func (p Pool) sum(counts func(pid int32) bool) (sum Work, sessions float64) {
	for pid, work := range p.Work {
		if counts(pid) {
			sum, sessions = Work{sum.Now + work.Now, sum.Ever + work.Ever}, sessions+1
		}
	}
	return sum, sessions
}

func anySession(int32) bool { return true }

// Share is that of some sessions in the work that goes on now or, while the pool rests, in all that it has done.
func (p Pool) Share(pids []int32) float64 {
	all, _ := p.sum(anySession)
	theirs, _ := p.sum(func(pid int32) bool { return slices.Contains(pids, pid) })
	switch {
	case all.Now > 0:
		return theirs.Now / all.Now
	case all.Ever > 0:
		return theirs.Ever / all.Ever
	}
	return 0
}

// worthEnding picks from the sessions that can be ended. One that does not work now gains only if the pool will come round
// to it. That takes a pool whose work is not all with sessions that stay, and a past like that of those that work.
func (p Pool) worthEnding(endable []provision.Client) []provision.Client {
	like, sessions := p.sum(func(pid int32) bool { return p.Work[pid].Now > 0 })
	comesRound := sessions == 0 || p.Share(pidsOf(endable)) >= 0.5
	if sessions == 0 {
		like, sessions = p.sum(anySession)
	}
	return slices.DeleteFunc(slices.Clone(endable), func(c provision.Client) bool {
		return p.Work[c.PID].Now == 0 && (!comesRound || p.Work[c.PID].Ever < like.Ever/sessions/5)
	})
}

func pidsOf(clients []provision.Client) []int32 {
	return lists.Map(clients, func(c provision.Client) int32 { return c.PID })
}

func namesOf(clients []provision.Client) []string {
	return lists.Map(clients, func(c provision.Client) string { return c.Name })
}

// A choice is what the review has found: no other session is ended later.
type choice struct {
	chosen []provision.Client
	// left says why each of those is left that could lose something. The busy never rest, and the unused gain nothing.
	left   []string
	busy   []provision.Client
	unused int
}

// PlanRecycle plans to end those sessions of a pool that have nothing to lose and something to gain, a few at a time,
// so that it reconnects. It takes up to ten seconds to see which of them ever rest.
func PlanRecycle(ctx context.Context, t provision.Target, pool Pool) (*provision.Plan, error) {
	var c choice
	return t.Plan(ctx, "fix", func(ctx context.Context, db *provision.DB) (*provision.Plan, error) {
		_, err := catalogConn(ctx, t, db)
		r := &Recycler{DB: db}
		if err == nil && c.chosen == nil {
			c, err = r.choose(ctx, pool)
		}
		if err != nil {
			return nil, err
		}
		if len(c.chosen) == 0 {
			return nil, c.whyNone(pool)
		}
		count, share := units.Plural(int64(len(c.chosen)), "idle session"), pool.Share(pidsOf(c.chosen))
		plan := &provision.Plan{Title: fmt.Sprintf("End %s, to move %s of the work on disk to RAM", count, units.Percent(share))}
		if 1-share > MostLeftOnDisk {
			plan.Warn("The other %s stays on disk, so this will not count as a cure.", units.Percent(1-share))
		}
		for _, line := range c.leftAlone(pool) {
			plan.Warn("Left alone: %s.", line)
		}
		for _, way := range pool.Reconnect.Paragraphs() {
			plan.Warn("%s", strings.TrimSpace(way.Words+" "+way.Paste))
		}
		plan.Warnings = append(plan.Warnings, RecycleRisk, RecycleRule)
		names := lists.Map(c.chosen, func(c provision.Client) string {
			return "-- " + strings.NewReplacer("\n", " ", "\r", " ").Replace(c.Name)
		})
		title := fmt.Sprintf("End %s, %d at a time", count, recycleBatch)
		plan.Add(provision.Step{ID: "recycle", Title: title, Commands: append([]string{recycleSQL}, names...)},
			func(ctx context.Context, wait provision.Waiter) (string, error) {
				result, err := r.endAll(ctx, wait, c.chosen)
				return result, r.Partly(err)
			})
		return plan, nil
	})
}

func (c choice) leftAlone(pool Pool) (lines []string) {
	if len(c.busy) > 0 {
		lines = append(lines, fmt.Sprintf("%s with %s of the work, never idle for ten seconds: %s",
			units.Plural(int64(len(c.busy)), "session"), units.Percent(pool.Share(pidsOf(c.busy))), lists.Brief(namesOf(c.busy))))
	}
	if c.unused > 0 {
		lines = append(lines, units.Plural(int64(c.unused), "idle session")+" with next to none of the work, whose end would gain nothing")
	}
	return append(lines, c.left...)
}

// ErrStaysOnDisk is in the error of a recycling that can move no work, although no safety check has refused it.
var ErrStaysOnDisk = errors.New("no session is ended, and the work stays on disk")

func (c choice) whyNone(pool Pool) error {
	next := strings.TrimSuffix(pool.Reconnect.String(), ".")
	if len(c.busy) == 0 && c.unused == 0 {
		return provision.Refuse(next, "no session can be ended safely now").With(c.left...)
	}
	return fmt.Errorf("%w: recycling can move 0%% of it.\nLeft alone: %s.\nNext: %s",
		ErrStaysOnDisk, strings.Join(c.leftAlone(pool), ".\nLeft alone: "), next)
}

func (r *Recycler) choose(ctx context.Context, pool Pool) (c choice, err error) {
	if err := CheckCanRecycle(ctx, r.DB); err != nil {
		return c, err
	}
	resting, err := r.awaitRest(ctx, pool, &c.busy)
	if err == nil {
		err = r.beginRound(ctx)
	}
	if err != nil {
		return c, err
	}
	var endable []provision.Client
	for _, client := range resting {
		switch why, _, err := r.whyLeave(ctx, client); {
		case err != nil:
			return c, err
		case why != "":
			c.left = append(c.left, client.Name+" "+why)
		default:
			endable = append(endable, client)
		}
	}
	c.chosen = pool.worthEnding(endable)
	c.unused = len(endable) - len(c.chosen)
	return c, nil
}

// awaitRest watches until each session has rested for long enough, or has shown itself busy by going on with its work.
func (r *Recycler) awaitRest(ctx context.Context, pool Pool, busy *[]provision.Client) (resting []provision.Client, err error) {
	const toFinish = 2 * time.Second // what a session is doing at the start
	pids, began := slices.Collect(maps.Keys(pool.Work)), time.Now()
	err = provision.Waiter{Report: func(string) {}}.Until(ctx, func() (string, error) {
		found, err := r.DB.Clients(ctx, pids)
		pids = nil
		for _, c := range found {
			idle := c.IdleSeconds
			if !strings.HasPrefix(c.State, "idle") {
				idle = 0
			}
			switch {
			case idle >= recycleIdle.Seconds():
				resting = append(resting, c)
			case (time.Since(began) - toFinish).Seconds() > idle:
				*busy = append(*busy, c)
			default:
				pids = append(pids, c.PID)
			}
		}
		if len(pids) == 0 {
			return "", err
		}
		return "the sessions to rest", err
	})
	slices.SortStableFunc(resting, func(a, b provision.Client) int { return strings.Compare(a.Database, b.Database) })
	return resting, err
}
