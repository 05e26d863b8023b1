package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/internal/pg/temptables"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

const (
	recycleIdle  = 10 * time.Second
	recycleBatch = 4
	// recyclePause lets the pool reconnect before the next sessions go.
	recyclePause = 500 * time.Millisecond

	recycleRisk = "An ended session loses its empty temp tables, its settings, its prepared statements, its cursors and its LISTENs. " +
		"Most pools reconnect by themselves. An application that expects those things gets an error at its next statement, " +
		"and so does one that sends a statement at the very moment."
	recycleRule = "A session is ended only if it has been idle for ten seconds, is in no transaction, has no advisory lock, " +
		"and has only empty temp tables. That is checked again just before it is ended."

	// recycleSQL sends no signal if the session has run anything since its tables were looked at.
	recycleSQL = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = $1 AND backend_start = $2 AND state = 'idle' AND state_change = $3;"
)

// PlanRecycle plans to end those of some sessions that are idle and have only empty temp
// tables, a few at a time, so that their pool reconnects. It lists the others, and leaves them.
func (t Target) PlanRecycle(ctx context.Context, pids []int32) (*Plan, error) {
	var chosen []client // at the review: no other session is ended later
	var left []string
	return t.plan(ctx, "fix", func(ctx context.Context, db *lazyConn) (*Plan, error) {
		if _, err := t.catalogConn(ctx, db); err != nil {
			return nil, err
		}
		r := &recycler{db: db}
		if chosen == nil {
			found, err := clients(ctx, db, pids)
			if err == nil {
				chosen, left, err = r.choose(ctx, found)
			}
			if err != nil {
				return nil, err
			}
		}
		if len(chosen) == 0 {
			return nil, refuse("have the application reconnect them when their users have saved their work", "no session can be ended safely now").with(left...)
		}
		count := units.Plural(int64(len(chosen)), "idle session")
		plan := &Plan{Title: "End " + count + ", so that the pool reconnects", Warnings: []string{recycleRisk, recycleRule}}
		for _, line := range left {
			plan.warn("Left alone: %s.", line)
		}
		if len(left) > 0 {
			plan.note("These stay on disk until they reconnect, so have their users save their work first: %s.", listed(left))
		}
		names := mapped(chosen, func(c client) string { return "-- " + strings.NewReplacer("\n", " ", "\r", " ").Replace(c.Name) })
		plan.add(Step{ID: "recycle", Title: fmt.Sprintf("End %s, %d at a time", count, recycleBatch), Commands: append([]string{recycleSQL}, names...)},
			func(ctx context.Context, wait waiter) (string, error) { return r.endAll(ctx, wait, chosen) })
		return plan, nil
	})
}

// A recycler ends sessions that have nothing to lose.
type recycler struct {
	db    *lazyConn
	ended []string

	// These are read once for each round.
	slots    slots.List
	advisory []int32
	held     map[int32]holdings // by pid, of the sessions that may be ended
}

// checkCanRecycle refuses a server on which no session can be proved to have nothing to lose.
func checkCanRecycle(ctx context.Context, db *lazyConn) error {
	conn, err := db.to(ctx, anyDatabase)
	if err != nil {
		return err
	}
	setting, err := temptables.HiddenByBuild(ctx, conn)
	if err == nil && setting != "" {
		return refuse("leave out --recycle, and have the application reconnect its sessions",
			"this server has %s, so its files cannot prove that a temp table is empty", setting)
	}
	return err
}

func (r *recycler) beginRound(ctx context.Context) error {
	if err := checkCanRecycle(ctx, r.db); err != nil {
		return err
	}
	conn, err := r.db.to(ctx, anyDatabase)
	if err != nil {
		return err
	}
	r.held = map[int32]holdings{}
	if r.advisory, err = advisoryLockHolders(ctx, conn); err != nil {
		return err
	}
	r.slots, err = otherBackends(ctx, r.db)
	return err
}

// whyLeave returns what a session could lose, or "". It does not look at how long it has been idle.
func (r *recycler) whyLeave(ctx context.Context, c client) (string, error) {
	slot := backendOf(r.slots, c.PID, c.Started)
	switch {
	case c.State != "idle", slot == nil:
		return "is at work", nil
	case slices.Contains(r.advisory, c.PID):
		return "holds an advisory lock", nil
	}
	conn, err := r.db.to(ctx, c.Database)
	if err != nil {
		return "", err
	}
	tables, err := temptables.Of(ctx, conn, *slot)
	if err != nil || !tables.ProvablyEmpty() {
		return "may have rows in its temp tables", err
	}
	if locks, err := temptables.LocksToDrop(ctx, conn, *slot); err != nil || locks.Needed > locks.Capacity/recycleBatch {
		return "has more temp tables than the lock table lets it drop safely", err
	}
	_, certain := slot.Slot() // else some of the tables may be a neighbour's
	r.held[c.PID] = holdings{database: c.Database, tables: tables, known: certain}
	return "", nil
}

func (r *recycler) choose(ctx context.Context, found []client) (chosen []client, left []string, err error) {
	if err := r.beginRound(ctx); err != nil {
		return nil, nil, err
	}
	for _, c := range found {
		switch why, err := r.whyLeave(ctx, c); {
		case err != nil:
			return nil, nil, err
		case why != "":
			left = append(left, c.Name+" "+why)
		default:
			chosen = append(chosen, c)
		}
	}
	return chosen, left, nil
}

// endSome ends the first few sessions that meet the rule, and waits until they have gone. It returns the others.
func (r *recycler) endSome(ctx context.Context, found []client) (rest []client, err error) {
	longIdle := func(c client) bool { return c.State == "idle" && c.IdleSeconds >= recycleIdle.Seconds() }
	if !slices.ContainsFunc(found, longIdle) {
		return found, nil
	}
	if err := r.beginRound(ctx); err != nil {
		return nil, err
	}
	defer r.db.endVisit()
	var signalled []int32
	for _, c := range found {
		sent := false
		if len(signalled) < recycleBatch && longIdle(c) {
			if sent, err = r.endIfSafe(ctx, c); err != nil {
				return nil, err
			}
		}
		if sent {
			signalled, r.ended = append(signalled, c.PID), append(r.ended, c.Name)
		} else {
			rest = append(rest, c)
		}
	}
	err = awaitSessions(ctx, r.db, waiter{report: func(string) {}}, "sessions to drop their temp tables and exit", `pid = any($1)`, signalled)
	for _, pid := range signalled {
		if err == nil {
			_, err = r.held[pid].freed(ctx, r.db)
		}
	}
	return rest, err
}

func (r *recycler) endIfSafe(ctx context.Context, c client) (sent bool, err error) {
	if why, err := r.whyLeave(ctx, c); why != "" || err != nil {
		return false, err
	}
	conn, err := r.db.to(ctx, anyDatabase)
	if err != nil {
		return false, err
	}
	results, err := connect.Values[bool](ctx, conn, recycleSQL, c.PID, c.Started, c.StateSince)
	return slices.Contains(results, true), err
}

// endAll gives each chosen session the time to have been idle for long enough, and leaves one that goes on working.
func (r *recycler) endAll(ctx context.Context, wait waiter, chosen []client) (string, error) {
	pids, lastChance := mapped(chosen, func(c client) int32 { return c.PID }), time.Now().Add(recycleIdle)
	for {
		before := len(r.ended)
		found, err := clients(ctx, r.db, pids)
		if err == nil {
			found, err = r.endSome(ctx, slices.DeleteFunc(found, func(c client) bool {
				return !slices.ContainsFunc(chosen, func(reviewed client) bool { return reviewed.PID == c.PID && reviewed.Started.Equal(c.Started) })
			}))
		}
		if err != nil {
			return "", fmt.Errorf("%w (%s)", err, r.summary())
		}
		tooFresh := func(c client) bool { return c.IdleSeconds < recycleIdle.Seconds() }
		if len(found) == 0 || len(r.ended) == before && (time.Now().After(lastChance.Add(recyclePause)) || !slices.ContainsFunc(found, tooFresh)) {
			return r.outcome(found)
		}
		wait.report(units.Plural(int64(len(found)), "more session") + " to be idle and get their turn")
		select {
		case <-ctx.Done():
			return "", fmt.Errorf("%w (%s)", ctx.Err(), r.summary())
		case <-time.After(recyclePause):
		}
	}
}

func (r *recycler) outcome(left []client) (string, error) {
	if len(left) == 0 {
		return r.summary(), nil
	}
	result := r.summary() + "; left alone, because they have worked since the review: " + listed(mapped(left, func(c client) string { return c.Name }))
	if len(r.ended) == 0 {
		return "", errors.New(result + ". Try again at a quieter time")
	}
	return result, nil
}

func (r *recycler) summary() string {
	return strings.TrimSuffix("ended "+units.Plural(int64(len(r.ended)), "session")+": "+strings.Join(r.ended, ", "), ": ")
}
