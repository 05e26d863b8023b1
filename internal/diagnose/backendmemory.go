package diagnose

import (
	"cmp"
	"fmt"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// BackendMemory is the id of private memory that only a reconnect frees.
const BackendMemory = "backend-memory"

func init() {
	register(rule{id: BackendMemory, priority: slowness, check: backendMemory, whyUnchecked: func(s Subject) *pgstat.Reason {
		return cmp.Or(s.SessionCosts.Missing, s.Waits.Missing)
	}})
}

const largeBackend, shareOfMemory = 128 * units.MiB, 0.2

func backendMemory(s Subject) (Finding, bool) {
	var total int64
	var sessions []pgstat.Session
	for _, kept := range s.SessionCosts.OrZero().Kept {
		if session := listedSession(s, kept.PID); session != nil {
			sessions, total = append(sessions, *session), total+kept.Bytes
			sessions[len(sessions)-1].MemoryBytes = kept.Bytes
		}
	}
	host := s.Host.OrZero()
	share := units.Share(total, host.MemoryBytes)
	if len(sessions) == 0 || sessions[0].MemoryBytes < largeBackend && share < shareOfMemory {
		return Finding{}, false
	}
	largest := sessions[0]
	f := Finding{
		Summary: fmt.Sprintf("%s keeps %s of memory until it disconnects", sessionName(largest), units.Bytes(largest.MemoryBytes)),
		Cost: "A session keeps its temp buffers, and a cache entry for every table name that it has looked up. " +
			"DISCARD ALL frees neither, and a RAM disk cannot use that memory.",
		Risk: "A session that is ended loses its temp tables and its open transaction.",
	}
	if share >= shareOfMemory {
		f.Severity = Warning
		f.Summary = fmt.Sprintf("Sessions keep %s, or %s of the memory, until they disconnect", units.Bytes(total), units.Percent(share))
	}
	lines := make([]string, len(sessions))
	for i, session := range sessions[:min(len(sessions), maxListed)] {
		lines[i] = fmt.Sprintf("%s of %s in %s keeps %s, after %s", sessionName(session), applicationName(session.Application), session.Database,
			units.Bytes(session.MemoryBytes), units.Duration(s.TakenAt.Sub(session.Started)))
	}
	f.noteEach(lines)
	if host.MemoryBytes > 0 {
		f.note("%s of %s memory is available", units.Bytes(host.AvailableBytes), units.Bytes(host.MemoryBytes))
	}
	// At the largest session's rate of growth, this lifetime holds it to a quarter.
	lifetime := min(max(s.TakenAt.Sub(largest.Started)/4, time.Minute), time.Hour).Round(time.Minute)
	f.advise("Have the pool renew its connections: in PgBouncer, set server_lifetime = %d.", int(lifetime.Seconds()))
	buffers := s.Database(largest.Database).TempSettings.OrZero().TempBuffers
	if buffers >= largest.MemoryBytes/2 {
		f.note("temp_buffers is %s, which can explain most of that", units.Bytes(buffers))
		f.propose(lowerBuffers(s.in(largest.Database), buffers))
	} else if buffers > 0 {
		f.note("temp_buffers is %s, so the rest is caches, unless the session set its own", units.Bytes(buffers))
		f.advise("Have the application reuse its table names.")
	}
	f.propose(endSession(BackendMemory, largest.PID).Run("To free it now, ", "."))
	return f, true
}
