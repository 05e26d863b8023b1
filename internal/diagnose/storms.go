package diagnose

import (
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

const (
	// heavyChurn is in relations a second. It equals about 25 tables with a primary key and TOAST.
	heavyChurn = 100
	// lasting is how long something must go on before it is worth a warning.
	lasting = 10 * time.Second
	// shortestProof is the look that will do if something goes on for all of it. It fits into the time that check has.
	shortestProof = 7 * time.Second
	// longestLull is how long a look waits for the next storm.
	longestLull = 25 * time.Second
)

// A storm is the time of the last minute in which a database's churn was above some mark.
type storm struct {
	pgstat.Churn // now, or else while it raged
	mark         float64
	ragesNow     bool
	// length is the time that it raged between from and to, in some bursts.
	from, to time.Time
	length   time.Duration
	bursts   int
	// proved is set if it is known to last. lasts is also set if it has filled a look that was too short for proof.
	proved, lasts bool
}

// above has a lower mark for emptying in place, which gains the most from a change.
func above(c pgstat.Churn, mark float64) bool { return c.PerSecond() >= mark || c.Emptied >= mark/2 }

// stormOf has a lower mark where churn is costly: on a server that is overloaded, or has slow disks, the rate falls as the harm grows.
func stormOf(s Subject) storm {
	const costly = 0.15 // sessions
	if len(s.DB.ChurnLog.OrZero()) > 0 && onFilesAndCatalogs(s).Sessions() >= costly {
		return stormIn(s, heavyChurn/4)
	}
	return stormIn(s, heavyChurn)
}

// onFilesAndCatalogs is the time that a database's users of temp tables spend on those.
func onFilesAndCatalogs(s Subject) pgstat.ServerTime {
	return ofTempUsers(s, s.ServerTime.OrZero().In(s.DB.Name).DueTo(cpuprofile.FileSystem, cpuprofile.Tmpfs, cpuprofile.Catalog))
}

func stormIn(s Subject, mark float64) storm {
	log, habitual := s.DB.ChurnLog.OrZero(), habitualShare(s)
	st := storm{Churn: s.DB.Churn.OrZero(), mark: mark}
	st.Created *= habitual
	st.ragesNow = above(st.Churn, mark)
	var total pgstat.Churn
	for _, span := range log {
		span.Created *= habitual
		if !above(span.Churn, mark) || s.TakenAt.Sub(span.To) > time.Minute {
			continue
		}
		if st.bursts == 0 {
			st.from = span.From
		}
		if span.From.Sub(st.to) > 2*time.Second {
			st.bursts++
		}
		length := span.To.Sub(span.From)
		st.to, st.length, total = span.To, st.length+length, total.Plus(span.Times(length.Seconds()))
	}
	if st.bursts == 0 {
		return st
	}
	mean := total.Times(1 / st.length.Seconds())
	st.judge(s, total, mean)
	if st.lasts && (!st.ragesNow || st.bursts > 1) {
		st.Churn = mean
	}
	return st
}

// judge tells a habit from a job that runs once. The server's counters can make up for a short look.
func (st *storm) judge(s Subject, total, mean pgstat.Churn) {
	span, relations := st.to.Sub(st.from), total.PerSecond()+total.Emptied
	if relations/span.Seconds() < st.mark/5 {
		return
	}
	if onlyCreates(mean) { // so does every job or pool that begins
		st.proved = span >= 3*lasting
		st.lasts = st.proved
		return
	}
	past := pastChurn(s, st.mark/5)
	const manyRelations = 2000
	st.proved = span.Seconds()+past/mean.PerSecond() >= lasting.Seconds() && relations+past >= manyRelations || st.length >= 3*lasting
	fillsLook := s.WatchedFor >= shortestProof && s.WatchedFor-span < 4*time.Second && s.TakenAt.Sub(st.to) < 2*time.Second
	st.lasts = st.proved || fillsLook && st.bursts == 1
}

func onlyCreates(c pgstat.Churn) bool { return c.Dropped+c.Truncated < c.Created/4 }

func (st storm) found() bool { return st.ragesNow || st.lasts }

// pastChurn is the relations that the server remembers from before a look, if their average rate reaches a mark.
func pastChurn(s Subject, mark float64) float64 {
	past := s.DB.PastChurn.OrZero()
	if s.WatchedFor == 0 || past.Relations < mark*past.Over.Seconds() {
		return 0
	}
	return past.Relations
}

// habitualShare is the part of the created relations that is not a new pool's first set of tables.
func habitualShare(s Subject) float64 {
	const smallestPool = 3
	log := s.DB.ChurnLog.OrZero()
	if len(log) == 0 {
		return 1
	}
	var created, kept float64
	for _, span := range log {
		created += span.Created * span.To.Sub(span.From).Seconds()
	}
	pool := sessionsWhere(s, func(session *pgstat.Session) bool {
		return session.Database == s.DB.Name && session.Started.After(log[0].From) && session.TempFiles.Total() > 0
	})
	for _, session := range pool {
		kept += float64(session.TempFiles.Total())
	}
	if len(pool) < smallestPool || created == 0 {
		return 1
	}
	return max(0, 1-kept/created)
}

// stormIsInDoubt reports whether a longer look could show a storm to last, or show one at all.
func stormIsInDoubt(s Subject) bool {
	st := stormOf(s)
	if st.bursts > 0 || st.ragesNow {
		return !st.proved && (st.ragesNow || s.TakenAt.Sub(st.to) < longestLull)
	}
	return s.WatchedFor < longestLull && hasSignsOfStorms(s)
}

// hasSignsOfStorms needs the counters to remember far more churn than is seen now, and a second witness that it was lately.
func hasSignsOfStorms(s Subject) bool {
	const fewest, leastRate = 4 * heavyChurn, heavyChurn / 10
	past := s.DB.PastChurn.OrZero()
	if pastChurn(s, leastRate) < fewest || s.DB.Churn.OrZero().PerSecond() > past.Relations/past.Over.Seconds()/2 {
		return false
	}
	lately := s.TakenAt.Add(-s.WatchedFor - longestLull)
	if !past.FilesChanged.IsZero() {
		return past.FilesChanged.After(lately)
	}
	return s.ServerTime.OrZero().In(s.DB.Name) != nil || slices.ContainsFunc(s.Sessions.OrZero(), func(session pgstat.Session) bool {
		return session.Database == s.DB.Name && session.StateSince.After(lately)
	})
}

func (st storm) note(f *Finding, s Subject) {
	if !s.DB.Churn.Known() {
		return
	}
	f.note("relations each second: %s created, %s truncated and %s dropped, in %s",
		perSecond(st.Created), perSecond(st.Truncated), perSecond(st.Dropped), s.DB.Name)
	if st.Emptied >= 1 {
		f.note("of those truncated, %s are emptied in place: at commit, in the transaction that made them, or by 1C's fasttruncate()",
			perSecond(st.Emptied))
	}
	switch {
	case st.lasts && st.bursts > 1:
		f.note("it came in %d storms within %s, for %s in all", st.bursts, units.Duration(st.to.Sub(st.from)), units.Duration(st.length))
	case st.lasts && !st.ragesNow:
		f.note("that went on for %s, until %s ago", units.Duration(st.length), units.Duration(s.TakenAt.Sub(st.to)))
	case !st.lasts && st.ragesNow:
		f.note("it has not been seen for long enough to be a warning")
	}
}
