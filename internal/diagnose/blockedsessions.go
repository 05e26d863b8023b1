package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// BlockedSessions is the id of sessions that have long waited for a lock.
const BlockedSessions = "blocked-sessions"

func init() {
	register(rule{
		id: BlockedSessions, priority: outage, scope: anyDatabase, check: blockedSessions,
		about:        "Sessions have waited five seconds for a lock",
		whyUnchecked: func(s Subject) *pgstat.Reason { return cmp.Or(s.LockWaits.Missing, s.Sessions.Missing) },
	})
}

const longWait = 5 * time.Second

// waitsOfDatabase returns the lock waits of the snapshot's database, the longest first, with their sessions.
func waitsOfDatabase(s Subject) (waits []pgstat.LockWait, sessions []*pgstat.Session) {
	for _, wait := range s.LockWaits.OrZero() {
		session := listedSession(s, wait.PID)
		if session != nil && s.covers(session.Database) {
			waits, sessions = append(waits, wait), append(sessions, session)
		}
	}
	return waits, sessions
}

// RootBlockers returns the trees that hold up a session of the snapshot's database, the worst first.
func RootBlockers(s Subject) []*Block {
	waits, _ := waitsOfDatabase(s)
	return filter(BlockTrees(s.Snapshot), func(root *Block) (holds bool) {
		root.Walk(func(b *Block, _ int) {
			holds = holds || slices.ContainsFunc(waits, func(w pgstat.LockWait) bool {
				return slices.Contains(w.Blockers, b.PID) && s.TakenAt.Sub(w.Since) >= longWait
			})
		})
		return holds
	})
}

// CanBeEnded reports whether a root is a client that waits for nobody.
func (b *Block) CanBeEnded() bool {
	return b.Wait == nil && b.Session != nil && b.Session.User != "" && b.Session.WaitType != "Lock"
}

func blockedSessions(s Subject) (Finding, bool) {
	waits, sessions := waitsOfDatabase(s)
	if len(waits) == 0 || s.TakenAt.Sub(waits[0].Since) < longWait {
		return Finding{}, false
	}
	longest, count := s.TakenAt.Sub(waits[0].Since), units.Plural(int64(len(waits)), "session")
	f := Finding{
		Severity: Warning,
		Summary:  fmt.Sprintf("%s blocked for up to %s", count, units.Duration(longest)),
		Cost:     "They wait for as long as the lock is held, and others can queue behind them until no connection is free.",
		Risk:     "A session that is ended loses its open transaction and its temp tables.",
	}
	switch {
	case slices.ContainsFunc(waits, func(w pgstat.LockWait) bool { return w.Catalog != "" }) && len(waits) > 1, len(waits) >= 20:
		f.Severity = Critical
	case !slices.ContainsFunc(sessions, func(s *pgstat.Session) bool { return s.WaitEvent != "advisory" && s.WaitEvent != "virtualxid" }):
		f.Severity, f.Cost = Info, "Job queues and CREATE INDEX CONCURRENTLY wait like this on purpose."
	}
	roots := RootBlockers(s)
	if len(roots) == 0 {
		f.note("pid %d has waited longest, and its blocker is unknown: %s", waits[0].PID,
			cmp.Or(waits[0].WhyUnknown.Error(), "it is in a deadlock"))
		f.propose(command(advice.Doctor).Within("Look again with ", ", or with r in the console."))
		return f, true
	}
	f.Summary += ", by " + roots[0].Name()
	var stakes []stake
	for _, root := range roots {
		stakes = append(stakes, stakeOf(cmp.Or(root.Session, &pgstat.Session{}), int64(root.Holds)))
	}
	f.blame(stakes, 0, nil)
	for _, root := range roots[:min(len(roots), maxListed)] {
		noteTree(&f, s, root)
	}
	if more := len(roots) - maxListed; more > 0 {
		f.note("and %s more", units.Plural(int64(more), "chain"))
	}
	f.Fixable = roots[0].CanBeEnded()
	adviseOnRoot(&f, roots[0])
	if len(roots) > 1 {
		f.advise("There are %d such chains, so ending one session may not be enough.", len(roots))
	}
	return f, true
}

func noteTree(f *Finding, s Subject, root *Block) {
	line := fmt.Sprintf("%s is first in the chain, and holds up %s", root.Name(), units.Plural(int64(root.Holds), "session"))
	if session := root.Session; session != nil {
		if !session.Transaction.IsZero() {
			line += "; its transaction began " + units.Duration(s.TakenAt.Sub(session.Transaction)) + " ago"
		}
		f.addStatement(session.Statement)
	}
	f.note("%s", line)
	var lines []string
	root.Walk(func(blocker *Block, _ int) {
		if len(blocker.Behind) == 0 {
			return
		}
		first, pids := blocker.Behind[0], make([]int32, len(blocker.Behind))
		for i := range pids {
			pids[i] = blocker.Behind[i].PID
		}
		session := cmp.Or(first.Session, &pgstat.Session{})
		name, waited := (&Block{PID: blocker.PID}).Name(), units.Duration(s.TakenAt.Sub(first.Wait.Since))
		lines = append(lines, fmt.Sprintf("%s blocks %s: %s has waited %s for %s",
			name, namePIDs(pids, len(pids)), cmp.Or(session.Kind, "a statement"), waited, first.Wants()))
		f.addStatement(session.Statement)
	})
	f.noteEach(lines)
}

func adviseOnRoot(f *Finding, root *Block) {
	whichRuns := fmt.Sprintf(", which runs SELECT pg_terminate_backend(%d).", root.PID)
	switch session := root.Session; {
	case root.PID == 0:
		f.advise("Commit or roll back the transaction in pg_prepared_xacts, as its transaction manager decided.")
	case session == nil:
		f.advise("Pid %d is no client, so wait for it.", root.PID)
		f.propose(command(advice.Doctor).Run("On a standby it replays a lock of the primary: ", " there."))
	case session.User == "":
		f.advise("This autovacuum gives way to nobody, because it prevents wraparound. Let it finish, or cancel the statement that waits for it.")
	case !root.CanBeEnded():
		f.advise("Pid %d waits for a lock too, and its blocker is not known yet. Look again in a few seconds.", root.PID)
	case strings.HasPrefix(session.State, "idle in"):
		f.propose(fix(BlockedSessions).Within("Have its application commit, or end it with ", whichRuns))
		f.propose(advice.SQL{
			Before:     "To prevent it:",
			Statements: "ALTER ROLE " + quote.Identifier(session.User) + " SET idle_in_transaction_session_timeout = '5min';",
		})
	default:
		f.propose(fix(BlockedSessions).Within("Let it finish, or end it with ", whichRuns))
	}
}
