package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Culprit is a pool of connections with its part in a finding.
type Culprit struct {
	pgstat.Client
	Sessions int     // that are connected now
	PIDs     []int32 // the first few of them, the largest first
	Share    float64 // of what the finding is about, from 0 to 1
	Amount   string  // that share in the finding's own unit, if it has one: "400 MiB"
}

// Name is for a summary: "pid 4121 of role usr1c at 10.0.0.7", or only the client if it has several sessions.
func (c Culprit) Name() string {
	if c.Sessions == 1 {
		return sessionName(pgstat.Session{PID: c.PIDs[0], User: c.Role, Application: c.Application, Client: c.Address})
	}
	return c.String()
}

// WhoLines has a line for each culprit.
func (f Finding) WhoLines() (lines []string) {
	for _, c := range f.Who {
		lines = append(lines, c.line())
	}
	return lines
}

// line has all that is known: "role usr1c at 10.0.0.7: 91% (400 MiB), in 20 sessions: pid 7, 8, 9, 10, 11 and 15 more".
func (c Culprit) line() string {
	line := c.String() + ": " + units.Percent(c.Share)
	if c.Amount != "" {
		line += " (" + c.Amount + ")"
	}
	if c.Sessions > 0 {
		line += ", in " + units.Plural(int64(c.Sessions), "session") + ": " + namePIDs(c.PIDs, c.Sessions)
	}
	return line
}

// namePIDs names the first few of all: "pid 7, 8, 9, 10, 11 and 15 more".
func namePIDs(pids []int32, all int) string {
	numbers := make([]string, min(len(pids), maxListed))
	for i := range numbers {
		numbers[i] = strconv.Itoa(int(pids[i]))
	}
	names := "pid " + strings.Join(numbers, ", ")
	if more := all - len(numbers); more > 0 {
		names += fmt.Sprintf(" and %d more", more)
	}
	return names
}

// A stake is what a client holds or causes: bytes, locks or time. Its pid is zero if no one session is meant.
type stake struct {
	client pgstat.Client
	pid    int32
	amount float64
}

// stakeOf charges a parallel worker's amount to its leader.
func stakeOf[T int64 | float64](session *pgstat.Session, amount T) stake {
	return stake{session.Who(), cmp.Or(session.Leader, session.PID), float64(amount)}
}

// Below these shares, a pool is not listed unless it is the largest, and not named in a summary.
const listedShare, blamedShare = 0.1, 0.2

// blame sets Who: it sums the stakes by pool, the largest first. The shares are of a whole, or of the
// stakes' sum if that is more. If format is not nil, it puts a pool's sum into words.
func (f *Finding) blame(stakes []stake, whole float64, format func(int64) string) {
	slices.SortStableFunc(stakes, func(a, b stake) int { return cmp.Compare(b.amount, a.amount) })
	var pools []Culprit
	var total float64
	indexes, counted := map[pgstat.Client]int{}, map[int32]bool{0: true}
	for _, s := range stakes {
		if _, seen := indexes[s.client]; !seen {
			indexes[s.client], pools = len(pools), append(pools, Culprit{Client: s.client})
		}
		pool := &pools[indexes[s.client]]
		pool.Share, total = pool.Share+s.amount, total+s.amount
		if !counted[s.pid] {
			counted[s.pid], pool.PIDs = true, append(pool.PIDs, s.pid)
		}
	}
	slices.SortStableFunc(pools, func(a, b Culprit) int { return cmp.Compare(b.Share, a.Share) })
	f.Who = nil
	for _, pool := range pools {
		if pool.Share == 0 || pool.Client == (pgstat.Client{}) { // the owner is not known
			continue
		}
		if format != nil {
			pool.Amount = format(int64(pool.Share))
		}
		pool.Share /= max(whole, total)
		pool.Sessions, pool.PIDs = len(pool.PIDs), pool.PIDs[:min(len(pool.PIDs), maxListed)]
		if f.Who == nil || pool.Share >= listedShare && len(f.Who) < maxListed {
			f.Who = append(f.Who, pool)
		}
	}
}

// holdsMuch reports whether ending one session, with its workers, would free a fair part of a whole.
func holdsMuch(stakes []stake, pid int32, whole int64) bool {
	var held float64
	for _, s := range stakes {
		if s.pid == pid {
			held += s.amount
		}
	}
	return held >= blamedShare*float64(whole)
}

// blameSession is for a finding that one session causes.
func (f *Finding) blameSession(session *pgstat.Session) {
	if session != nil {
		f.blame([]stake{stakeOf(session, 1.0)}, 0, nil)
	}
}

// blameTime blames the clients that spent a part of the server's time, with their sessions in its databases.
func (f *Finding) blameTime(s Subject, part pgstat.ServerTime) {
	var stakes []stake
	took := map[pool]bool{}
	for _, w := range part {
		stakes, took[poolOf(&w)] = append(stakes, stake{client: w.Client, amount: w.Sessions}), true
	}
	for _, session := range sessionsWhere(s, func(s *pgstat.Session) bool { return took[pool{s.Who(), s.Database}] }) {
		stakes = append(stakes, stakeOf(session, 0.0))
	}
	f.blame(stakes, 0, nil)
}

// Culprit is the largest pool, if its share is enough to blame it.
func (f Finding) Culprit() (Culprit, bool) {
	if len(f.Who) == 0 || f.Who[0].Share < blamedShare {
		return Culprit{}, false
	}
	return f.Who[0], true
}

// nameCulprit ends the summary with some words and the culprit's pool, if there is one.
func (f *Finding) nameCulprit(words string) {
	if culprit, ok := f.Culprit(); ok {
		f.Summary += words + culprit.String()
	}
}

// sessionName names a session as its pool is named: "pid 4121 of role usr1c at 10.0.0.7".
func sessionName(s pgstat.Session) string {
	if s.Who() == (pgstat.Client{}) {
		return fmt.Sprintf("pid %d", s.PID)
	}
	return fmt.Sprintf("pid %d of %s", s.PID, s.Who())
}
