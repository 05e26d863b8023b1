package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/internal/pg/temptables"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

const (
	recycleIdle  = 10 * time.Second
	recycleBatch = 4
	// recyclePause lets the pool reconnect before the next sessions go.
	recyclePause = 500 * time.Millisecond

	recycleRisk = "An ended session loses its empty temp tables, its settings, its prepared statements, its cursors and its LISTENs. " +
		"Most pools reconnect by themselves. An application that expects those things gets an error at its next statement, " +
		"and so does one that sends a statement at the very moment. " + unseenPgpool
	recycleRule = "A session is ended only if it has been idle for ten seconds, is in no transaction, and has only empty temp tables. " +
		"It is spared if it is known to hold an advisory lock or a cursor, to listen, or to come through Pgpool-II. " +
		"That is checked again just before it is ended."

	// recycleSQL is how the review shows [Session.signalSQL] for many sessions.
	recycleSQL = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity " +
		"WHERE pid = $1 AND backend_start = $2 AND state = 'idle' AND state_change = $3;"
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
			const next = "have the application reconnect them when their users have saved their work"
			return nil, refuse(next, "no session can be ended safely now").with(left...)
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
		title := fmt.Sprintf("End %s, %d at a time", count, recycleBatch)
		plan.add(Step{ID: "recycle", Title: title, Commands: append([]string{recycleSQL}, names...)},
			func(ctx context.Context, wait waiter) (string, error) {
				result, err := r.endAll(ctx, wait, chosen)
				return result, r.partly(err)
			})
		return plan, nil
	})
}

// A recycler ends sessions that have nothing to lose.
type recycler struct {
	db    *lazyConn
	ended []string

	// These are read once for each round.
	slots   slots.List
	holders []holder
}

type holder struct {
	PID  int32
	What string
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
	var err error
	if r.holders, err = rows[holder](ctx, r.db, anyDatabase, holdersSQL); err != nil {
		return err
	}
	r.slots, err = otherBackends(ctx, r.db)
	return err
}

// keptState is what a session's last statement shows it to have, which its end would take away unnoticed.
func keptState(statement string) string {
	for part := range strings.SplitSeq(statement, ";") {
		switch sqltext.Kind(part) {
		case "LISTEN":
			return "listens for notifications"
		case "DECLARE", "FETCH", "MOVE":
			return "may hold a cursor"
		}
	}
	return ""
}

// whyLeave returns what a session could lose, or else its empty tables. It does not look at how long it has been idle.
func (r *recycler) whyLeave(ctx context.Context, c client) (why string, held holdings, err error) {
	slot := backendOf(r.slots, c.PID, c.Started)
	if c.State != "idle" || slot == nil {
		return "is at work", held, nil
	}
	if h := find(r.holders, func(h holder) bool { return h.PID == c.PID }); h != nil {
		return h.What, held, nil
	}
	risk, err := pgpoolRisk(ctx, r.db, c.PID)
	if why = cmp.Or(risk, keptState(c.Statement)); why != "" || err != nil {
		return why, held, err
	}
	conn, err := r.db.to(ctx, c.Database)
	if err != nil {
		return "", held, err
	}
	tables, err := temptables.Of(ctx, conn, *slot)
	if err != nil || !tables.ProvablyEmpty() {
		return "may have rows in its temp tables", held, err
	}
	locks, err := temptables.LocksToDrop(ctx, conn, *slot)
	if err != nil || locks.Needed > locks.Capacity/recycleBatch {
		return "has more temp tables than the lock table lets it drop safely", held, err
	}
	_, certain := slot.Slot() // else some of the tables may be a neighbour's
	return "", holdings{database: c.Database, tables: tables, known: certain}, nil
}

func (r *recycler) choose(ctx context.Context, found []client) (chosen []client, left []string, err error) {
	if err := r.beginRound(ctx); err != nil {
		return nil, nil, err
	}
	for _, c := range found {
		switch why, _, err := r.whyLeave(ctx, c); {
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
	most := len(r.ended) + recycleBatch
	for _, c := range found {
		before := len(r.ended)
		if before < most && longIdle(c) {
			if err := r.endIfSafe(ctx, c); err != nil {
				return nil, err
			}
		}
		if len(r.ended) == before {
			rest = append(rest, c)
		}
	}
	return rest, nil
}

// endIfSafe sends no signal if the session has run anything since its tables were looked at.
func (r *recycler) endIfSafe(ctx context.Context, c client) error {
	why, held, err := r.whyLeave(ctx, c)
	if why != "" || err != nil {
		return err
	}
	session := Session{PID: c.PID, Started: c.Started, OnlyIf: idleSince(c.StateSince)}
	if err := session.signal(ctx, r.db, anyDatabase, terminateBackend); errors.Is(err, errNoSignal) {
		return nil
	} else if err != nil {
		return err
	}
	r.ended = append(r.ended, c.Name)
	_, err = session.awaitEnd(ctx, r.db, waiter{report: func(string) {}}, held)
	return err
}

// endAll gives each chosen session the time to have been idle for long enough, and leaves one that goes on working.
func (r *recycler) endAll(ctx context.Context, wait waiter, chosen []client) (string, error) {
	pids, lastChance := mapped(chosen, func(c client) int32 { return c.PID }), time.Now().Add(recycleIdle)
	for {
		before := len(r.ended)
		found, err := clients(ctx, r.db, pids)
		if err == nil {
			found, err = r.endSome(ctx, slices.DeleteFunc(found, func(c client) bool {
				return !slices.ContainsFunc(chosen, func(seen client) bool { return seen.PID == c.PID && seen.Started.Equal(c.Started) })
			}))
		}
		if err != nil {
			return "", err
		}
		tooFresh := func(c client) bool { return c.IdleSeconds < recycleIdle.Seconds() }
		worthWaiting := time.Now().Before(lastChance.Add(recyclePause)) && slices.ContainsFunc(found, tooFresh)
		if len(found) == 0 || len(r.ended) == before && !worthWaiting {
			return r.outcome(found)
		}
		wait.report(units.Plural(int64(len(found)), "more session") + " to be idle and get their turn")
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case <-time.After(recyclePause):
		}
	}
}

func (r *recycler) outcome(left []client) (string, error) {
	if len(left) == 0 {
		return r.summary(), nil
	}
	names := mapped(left, func(c client) string { return c.Name })
	result := r.summary() + "; left alone, because they have worked since the review: " + listed(names)
	if len(r.ended) == 0 {
		return "", errors.New(result + ". Try again at a quieter time")
	}
	return result, nil
}

func (r *recycler) summary() string {
	return strings.TrimSuffix("ended "+units.Plural(int64(len(r.ended)), "session")+": "+strings.Join(r.ended, ", "), ": ")
}

// partly adds the sessions that were ended to an error.
func (r *recycler) partly(err error) error {
	if r == nil || len(r.ended) == 0 {
		return err
	}
	return partly(err, r.summary())
}
