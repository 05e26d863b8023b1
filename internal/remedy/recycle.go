package remedy

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/fix"
)

func planRecycling(ctx context.Context, all []request) (*provision.Plan, error) {
	requests := slices.DeleteFunc(slices.Clone(all), func(r request) bool { return len(diagnose.Stragglers(r.snapshot)) == 0 })
	if len(requests) == 0 {
		const cause = "new connections would miss the RAM disk too, so no session is ended"
		return nil, &provision.RefusalError{Cause: cause, Next: all[0].finding.Remedy.String()}
	}
	pool := poolIn(requests[0].snapshot.Snapshot, requests)
	plan, err := fix.PlanRecycle(ctx, requests[0].target, pool)
	if err != nil {
		return nil, err
	}
	plan.Verify = verifier(requests, func(after *pgstat.Snapshot) (line, next string) {
		left := shareLeft(pool, poolIn(after, requests))
		if left > fix.MostLeftOnDisk {
			next = pool.Reconnect.String()
		}
		return fmt.Sprintf("Of the work, %s is still on disk.", units.Percent(left)), next
	})
	return plan, nil
}

// shareLeft also counts the work of new sessions, which may have missed the RAM disk again.
func shareLeft(before, after fix.Pool) float64 {
	var was, anew float64
	for _, work := range before.Work {
		was += work.Now
	}
	for pid, work := range after.Work {
		if _, old := before.Work[pid]; !old && was > 0 {
			anew += work.Now / was
		}
	}
	return min(1, anew+before.Share(slices.Collect(maps.Keys(after.Work))))
}

// poolIn weighs the sessions that keep temp tables on disk, in the databases of the requests.
func poolIn(s *pgstat.Snapshot, requests []request) fix.Pool {
	pool := fix.Pool{Work: map[int32]fix.Work{}}
	var pids []int32
	for _, r := range requests {
		subject := diagnose.About(s, r.finding.Database)
		pids = append(pids, diagnose.Stragglers(subject)...)
		for _, way := range diagnose.WaysToReconnect(subject) {
			if !slices.Contains(pool.Reconnect, way) {
				pool.Reconnect = append(pool.Reconnect, way)
			}
		}
	}
	for _, session := range s.Sessions.OrZero() {
		if slices.Contains(pids, session.PID) {
			pool.Work[session.PID] = workOf(s, session)
		}
	}
	return pool
}

// workOf leaves out the tables that a session creates, since those are in RAM already.
// From another host, all that is known is whether it has lately run a statement.
func workOf(s *pgstat.Snapshot, session pgstat.Session) fix.Work {
	if used, ok := postmaster.CPUUsed(session.PID); ok && session.CPU.Known {
		onDisk := float64(session.TempFiles.OnDisk) / float64(session.TempFiles.Total())
		return fix.Work{Now: session.Churn.Truncated * onDisk, Ever: used.Seconds()}
	}
	if !strings.HasPrefix(session.State, "idle") || s.TakenAt.Sub(session.StateSince) < pgstat.ChurnTime {
		return fix.Work{Now: 1, Ever: 1}
	}
	return fix.Work{Ever: 1}
}
