package diagnose

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// TempBuffers is the id of a temp_buffers that does not suit the work.
const TempBuffers = "temp-buffers"

func init() {
	register(rule{
		id: TempBuffers, priority: slowness, scope: watchedDatabase, check: tempBuffers, sampled: true,
		about:        "temp_buffers is too small for the temp tables, or so large that it costs time or memory",
		whyUnchecked: func(s Subject) *pgstat.Reason { return cmp.Or(s.DB.TempSettings.Missing, s.DB.Churn.Missing) },
		causes:       []string{ChurnPattern},
	})
}

const (
	largeBuffers = 256 * units.MiB
	// frequentDiscards is relations truncated or dropped a second.
	frequentDiscards = 50
	// A session has outgrown temp_buffers when its tables are this many times as large.
	outgrown = 2
)

func tempBuffers(s Subject) (Finding, bool) {
	f, value := judgeBuffers(s)
	if value == 0 {
		return Finding{}, false
	}
	f.Fixable = len(rolesToSet(s, f, value)) > 0
	if f.Fixable {
		f.propose(fix(TempBuffers).Run("To set that for the roles concerned, ", "."))
	}
	return f, true
}

// BuffersToSet is the proposed temp_buffers of a database, and the roles that should get it.
func BuffersToSet(s Subject) (value int64, roles []string) {
	f, value := judgeBuffers(s)
	return value, rolesToSet(s, f, value)
}

// rolesToSet are the culprits and, for a lower value, all others that have temp tables.
func rolesToSet(s Subject, f Finding, value int64) (roles []string) {
	for _, culprit := range f.Who {
		roles = append(roles, culprit.Role)
	}
	for _, session := range tempTableUsers(s) {
		if value < s.DB.TempSettings.Value.TempBuffers {
			roles = append(roles, session.User)
		}
	}
	slices.Sort(roles)
	return filter(slices.Compact(roles), func(role string) bool { return role != "" })
}

// judgeBuffers proposes no value if temp_buffers suits the work.
func judgeBuffers(s Subject) (_ Finding, value int64) {
	buffers := s.DB.TempSettings.OrZero().TempBuffers
	if buffers == 0 {
		return Finding{}, 0
	}
	users := tempTableUsers(s)
	ceiling, memory := buffers*int64(len(users)), s.Host.OrZero().MemoryBytes
	st, its := stormIn(s, frequentDiscards), s.ServerTime.OrZero().In(s.DB.Name)
	discards := st.Truncated + st.Dropped
	f := Finding{Risk: "A session keeps its value once it has used a temp table. Tables that do not fit are read back through the kernel."}
	switch largest := slices.IndexFunc(users, func(s *pgstat.Session) bool { return s.TempBytes.Total() >= outgrown*buffers }); {
	case buffers >= largeBuffers && discards >= frequentDiscards && (memory == 0 || ceiling <= memory):
		value = lowerBuffers(s, buffers)
		f.Remedy = advice.Remedy{adviceToLower(s, value)}
		f.Summary = fmt.Sprintf("temp_buffers of %s is too large for %s truncations and drops a second",
			units.Bytes(buffers), perSecond(discards))
		f.Cost = "Each TRUNCATE and DROP scans all of the session's buffers, filled or not."
		st.note(&f, s)
		h, _ := dominantHabit(s, st)
		f.blameHabit(s, h)
		// Only a profile sees the scans.
		large := f.price(s, its.DueTo(cpuprofile.TempBuffers), pgstat.Gain{Low: 0.7, High: 1})
		if its.Estimated() {
			large = f.price(s, bufferScans(its, discards, buffers), pgstat.Gain{Low: 0.4, High: 1})
		}
		f.warnIf(large && st.lasts)
	case memory > 0 && ceiling > memory:
		value = lowerBuffers(s, buffers)
		f.Severity, f.Remedy = Warning, advice.Remedy{adviceToLower(s, value)}
		f.Summary = fmt.Sprintf("temp_buffers lets sessions take %s, but the server has %s", units.Bytes(ceiling), units.Bytes(memory))
		f.Cost = "A session keeps the buffers that it has filled until it ends, so memory use only rises."
		var stakes []stake
		for _, session := range users {
			stakes = append(stakes, stakeOf(session, buffers))
		}
		f.blame(stakes, 0, units.Bytes)
	case largest >= 0 && largerBuffersHelp(s, users[largest]):
		f.Summary = fmt.Sprintf("temp_buffers of %s is too small for the temp tables of %s", units.Bytes(buffers), sessionName(*users[largest]))
		f.blameSession(users[largest])
		f.price(s, its.Where(func(w *pgstat.Work) bool { return f.isBlamed(w.Client) }).DueTo(cpuprofile.FileSystem, cpuprofile.Tmpfs),
			pgstat.Gain{Low: 0.3, High: 0.9})
		f.Cost = "Pages that do not fit are written out, and read back on every scan."
		value = roundUpMiB(users[largest].TempBytes.Total()) * units.MiB
		f.advise("If that session reads its tables more than once, raise temp_buffers to %dMB for its role.", value/units.MiB)
		f.adviseVendor("Or have that job alone run SET temp_buffers = '%dMB'; before its first temp table.", value/units.MiB)
		f.Risk = "The session keeps that memory until it ends, beside its files on a RAM disk, and each TRUNCATE gets slower."
		f.note("%s has %s of temp tables", sessionName(*users[largest]), units.Bytes(users[largest].TempBytes.Total()))
	default:
		return Finding{}, 0
	}
	f.note("temp_buffers is %s, unless a session sets its own", units.Bytes(buffers))
	if len(users) > 0 {
		f.note("%s with temp tables can take up to %s of memory", units.Plural(int64(len(users)), "session"), units.Bytes(ceiling))
	}
	return f, value
}

// bufferScans estimates the time that a database spends on scans of its temp buffers.
func bufferScans(its pgstat.ServerTime, discards float64, buffers int64) pgstat.ServerTime {
	const secondsPerBuffer, bufferBytes = 1.5e-9, 8192
	sessions := min(its.Sessions()/2, discards*secondsPerBuffer*float64(buffers/bufferBytes))
	return pgstat.ServerTime{{Wait: pgstat.Wait{Sessions: sessions}, Estimated: true}}
}

func tempTableUsers(s Subject) []*pgstat.Session {
	return sessionsWhere(s, func(session *pgstat.Session) bool {
		return session.Database == s.DB.Name && session.TempFiles.Total() > 0
	})
}

// lowerBuffers proposes a value that holds the tables of nine sessions in ten, if they all can have that much.
func lowerBuffers(s Subject, buffers int64) int64 {
	const standard, withoutSlowScans = 8 * units.MiB, largeBuffers / 2
	sizes := []int64{0}
	for _, session := range tempTableUsers(s) {
		sizes = append(sizes, session.TempBytes.Total())
	}
	slices.Sort(sizes)
	size := min(roundUpMiB(sizes[len(sizes)*9/10])*units.MiB, buffers/2, withoutSlowScans)
	if memory := s.Host.OrZero().MemoryBytes; memory > 0 {
		size = min(size, memory/4/int64(len(sizes)))
	}
	return max(size, min(standard, buffers/2), units.MiB) / units.MiB * units.MiB
}

func adviceToLower(s Subject, value int64) advice.SQL {
	return advice.SQL{
		Before:     "Lower temp_buffers of the database, and of each role that has its own:",
		Statements: fmt.Sprintf("ALTER DATABASE %s SET temp_buffers = '%dMB';", quote.Identifier(s.DB.Name), value/units.MiB),
	}
}

// roundUpMiB returns a power of two.
func roundUpMiB(bytes int64) int64 { return 1 << bits.Len64(uint64(max(bytes-1, 0)/units.MiB)) }

// largerBuffersHelp reports false if there is no memory for them, or if the tables are filling
// a disk. Their files take the same space whatever the buffers hold, and on a RAM disk they would be in memory twice.
func largerBuffersHelp(s Subject, session *pgstat.Session) bool {
	host := s.Host.OrZero()
	if host.MemoryBytes > 0 && session.TempBytes.Total() > host.AvailableBytes/2 {
		return false
	}
	disk, has := ramDiskOf(s, s.DB.Name)
	return (!has || FillSeverity(disk) == Info) && len(shortages(s)) == 0
}
