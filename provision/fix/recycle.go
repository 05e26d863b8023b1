package fix

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/internal/pg/temptables"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
)

const (
	recycleIdle  = 10 * time.Second
	recycleBatch = 4
	// recyclePause lets the pool reconnect before the next sessions go.
	recyclePause = 500 * time.Millisecond

	// RecycleRisk is for the review of every plan that recycles.
	RecycleRisk = "An ended session loses its empty temp tables, its settings, its prepared statements, its cursors and its LISTENs. " +
		"Most pools reconnect by themselves. An application that expects those things gets an error at its next statement, " +
		"and so does one that sends a statement at the very moment. " + unseenPgpool
	// RecycleRule says which sessions are ended.
	RecycleRule = "A session is ended only if it has been idle for ten seconds, is in no transaction, and has only empty temp tables. " +
		"It is spared if it is known to hold an advisory lock or a cursor, to listen, or to come through Pgpool-II. " +
		"That is checked again just before it is ended."

	// recycleSQL is how the review shows [Session.signalSQL] for many sessions.
	recycleSQL = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity " +
		"WHERE pid = $1 AND backend_start = $2 AND state = 'idle' AND state_change = $3;"
)

// A Recycler ends sessions that have nothing to lose.
type Recycler struct {
	DB    *provision.DB
	ended []string

	// These are read once for each round.
	slots   slots.List
	holders []holder
}

type holder struct {
	PID  int32
	What string
}

// CheckCanRecycle refuses a server on which no session can be proved to have nothing to lose.
func CheckCanRecycle(ctx context.Context, db *provision.DB) error {
	setting, err := connect.Ask(ctx, db, temptables.HiddenByBuild)
	if err == nil && setting != "" {
		return provision.Refuse("leave out --recycle, and have the application reconnect its sessions",
			"this server has %s, so its files cannot prove that a temp table is empty", setting)
	}
	return err
}

func (r *Recycler) beginRound(ctx context.Context) error {
	err := CheckCanRecycle(ctx, r.DB)
	if err == nil {
		r.holders, err = connect.Rows[holder](ctx, r.DB, holdersSQL)
	}
	if err == nil {
		r.slots, err = r.DB.OtherBackends(ctx)
	}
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
func (r *Recycler) whyLeave(ctx context.Context, c provision.Client) (why string, held holdings, err error) {
	slot := backendOf(r.slots, c.PID, c.Started)
	if c.State != "idle" || slot == nil {
		return "is at work, or in a transaction", held, nil
	}
	if h := lists.Find(r.holders, func(h holder) bool { return h.PID == c.PID }); h != nil {
		return h.What, held, nil
	}
	risk, err := pgpoolRisk(ctx, r.DB, c.PID)
	why = cmp.Or(risk, keptState(c.Statement))
	if why != "" || err != nil {
		return why, held, err
	}
	conn, err := r.DB.In(c.Database).Open(ctx)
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

// EndSome ends the first few sessions that meet the rule, and waits until they have gone. It returns the others.
func (r *Recycler) EndSome(ctx context.Context, found []provision.Client) (rest []provision.Client, err error) {
	longIdle := func(c provision.Client) bool { return c.State == "idle" && c.IdleSeconds >= recycleIdle.Seconds() }
	if !slices.ContainsFunc(found, longIdle) {
		return found, nil
	}
	if err := r.beginRound(ctx); err != nil {
		return nil, err
	}
	defer r.DB.EndVisit()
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
func (r *Recycler) endIfSafe(ctx context.Context, c provision.Client) error {
	why, held, err := r.whyLeave(ctx, c)
	if why != "" || err != nil {
		return err
	}
	session := Session{PID: c.PID, Started: c.Started, OnlyIf: idleSince(c.StateSince)}
	if err := session.signal(ctx, r.DB, terminateBackend); errors.Is(err, errNoSignal) {
		return nil
	} else if err != nil {
		return err
	}
	r.ended = append(r.ended, c.Name)
	_, err = session.awaitEnd(ctx, r.DB, provision.Waiter{Report: func(string) {}}, held)
	return err
}

// endAll gives each chosen session the time to have been idle for long enough, and leaves one that goes on working.
func (r *Recycler) endAll(ctx context.Context, wait provision.Waiter, chosen []provision.Client) (string, error) {
	pids, lastChance := pidsOf(chosen), time.Now().Add(recycleIdle)
	for {
		before := len(r.ended)
		found, err := r.DB.Clients(ctx, pids)
		if err == nil {
			found, err = r.EndSome(ctx, slices.DeleteFunc(found, func(c provision.Client) bool {
				return !slices.ContainsFunc(chosen, func(seen provision.Client) bool { return seen.PID == c.PID && seen.Started.Equal(c.Started) })
			}))
		}
		if err != nil {
			return "", err
		}
		tooFresh := func(c provision.Client) bool { return c.IdleSeconds < recycleIdle.Seconds() }
		worthWaiting := time.Now().Before(lastChance.Add(recyclePause)) && slices.ContainsFunc(found, tooFresh)
		if len(found) == 0 || len(r.ended) == before && !worthWaiting {
			return r.outcome(found), nil
		}
		wait.Report(units.Plural(int64(len(found)), "more session") + " to be idle and get their turn")
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case <-time.After(recyclePause):
		}
	}
}

func (r *Recycler) outcome(left []provision.Client) string {
	if len(left) == 0 {
		return r.Summary()
	}
	return r.Summary() + "; left alone, because they have worked since the review: " + lists.Brief(namesOf(left))
}

// Summary names the sessions that were ended.
func (r *Recycler) Summary() string {
	return strings.TrimSuffix("ended "+units.Plural(int64(len(r.ended)), "session")+": "+strings.Join(r.ended, ", "), ": ")
}

// Partly adds the sessions that were ended to an error.
func (r *Recycler) Partly(err error) error {
	if len(r.ended) == 0 {
		return err
	}
	return provision.Partly(err, r.Summary())
}

// Ended reports whether any session was.
func (r *Recycler) Ended() bool { return len(r.ended) > 0 }

// backendOf finds the process that has a pid and began at a time.
func backendOf(list slots.List, pid int32, started time.Time) *slots.Backend {
	return lists.Find(list.Backends, func(b slots.Backend) bool { return b.PID == pid && b.Started.Equal(started) })
}

// holdersSQL says what sessions are seen to hold. An idle session has a temp file only for a cursor that is kept.
const holdersSQL = `
	select pid, 'holds an advisory lock' from pg_locks where locktype = 'advisory' and pid is not null
	union
	select substring(name from '^pgsql_tmp([0-9]{1,9})\.')::int, 'holds a cursor'
	from pg_tablespace t, pg_ls_tmpdir(t.oid) where name ~ '^pgsql_tmp[0-9]{1,9}\.'`
