package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// BackendMemory is the id of private memory that only a reconnect frees.
const BackendMemory = "backend-memory"

func init() {
	register(rule{
		id: BackendMemory, priority: slowness, check: backendMemory,
		about:        "Sessions keep much memory for temp buffers and table names, which only a reconnect frees",
		whyUnchecked: func(s Subject) *pgstat.Reason { return cmp.Or(s.SessionCosts.Missing, s.Waits.Missing) },
	})
}

const largeBackend, largePool, shareOfMemory = 128 * units.MiB, 256 * units.MiB, 0.2

func backendMemory(s Subject) (Finding, bool) {
	var total int64
	var stakes []stake
	for _, kept := range s.SessionCosts.OrZero().Kept {
		if session := listedSession(s, kept.PID); session != nil {
			stakes, total = append(stakes, stakeOf(session, kept.Bytes)), total+kept.Bytes
		}
	}
	f := Finding{
		Cost: "A session keeps its temp buffers, and a cache entry for every table name that it has looked up. " +
			"DISCARD ALL frees neither, and a RAM disk cannot use that memory.",
		Risk: "A session that is ended loses its temp tables and its open transaction.",
	}
	f.blame(stakes, 0, units.Bytes)
	host := s.Host.OrZero()
	share := units.Share(total, host.MemoryBytes)
	if f.Who == nil || int64(stakes[0].amount) < largeBackend && int64(f.Who[0].Share*float64(total)) < largePool && share < shareOfMemory {
		return Finding{}, false
	}
	top := f.Who[0]
	largest := sessionByPID(s, top.PIDs[0])
	largest.MemoryBytes = int64(stakes[slices.IndexFunc(stakes, func(s stake) bool { return s.pid == largest.PID })].amount)
	f.Summary = fmt.Sprintf("%s of memory is kept until a disconnect, by %s", top.Amount, top.Name())
	if share >= shareOfMemory {
		f.Severity = Warning
		f.Summary = fmt.Sprintf("Sessions keep %s, or %s of the memory, until they disconnect", units.Bytes(total), units.Percent(share))
		f.nameCulprit(", above all ")
	}
	f.note("pid %d in %s keeps %s, after %s",
		largest.PID, largest.Database, units.Bytes(largest.MemoryBytes), units.Duration(s.TakenAt.Sub(largest.Started)))
	if host.MemoryBytes > 0 {
		f.note("%s of %s memory is available", units.Bytes(host.AvailableBytes), units.Bytes(host.MemoryBytes))
	}
	// At the largest session's rate of growth, this lifetime holds it to a quarter.
	lifetime := min(max(s.TakenAt.Sub(largest.Started)/4, time.Minute), time.Hour).Round(time.Minute)
	f.adviseReconnect(s, "Have the pool renew its connections: in PgBouncer, set server_lifetime = %d.", int(lifetime.Seconds()))
	buffers := s.Database(largest.Database).TempSettings.OrZero().TempBuffers
	if buffers >= largest.MemoryBytes/2 {
		f.note("temp_buffers is %s, which can explain most of that", units.Bytes(buffers))
		its := s.in(largest.Database)
		f.propose(adviceToLower(its, lowerBuffers(its, buffers)))
	} else if buffers > 0 {
		f.note("temp_buffers is %s, so the rest is caches, unless the session set its own", units.Bytes(buffers))
		if f.platformIn(s) == nil { // the platforms do that already
			f.adviseVendor("Reuse the table names.")
		}
	}
	if units.Share(largest.MemoryBytes, total) >= blamedShare {
		f.propose(endSession(BackendMemory, largest.PID).Run("To free the most now, ", "."))
	}
	return f, true
}
