package proof

import (
	"slices"

	"github.com/pgtempest/pgtempest/pgstat"
)

// LeastCores is the CPU under which a database counts as idle.
const LeastCores = 0.005

// A Meter turns snapshots into spans.
type Meter struct {
	last map[string]pgstat.Totals // at which each database's next span begins
}

// Add puts the spans that a snapshot completes into a ledger.
func (m *Meter) Add(s *pgstat.Snapshot, to *Ledger) {
	const shortest, longest = 1.9, 120 // seconds
	if m.last == nil {
		m.last = map[string]pgstat.Totals{}
	}
	for i := range s.Databases.Value {
		d := &s.Databases.Value[i]
		now, last := d.Totals.OrZero(), m.last[d.Name]
		span := Span{
			From: last.At.Round(0), To: now.At.Round(0), Seconds: now.At.Sub(last.At).Seconds(),
			Time: now.Time.Plus(-1, last.Time), Done: now.Done.Plus(-1, last.Done),
		}
		if span.Seconds < shortest {
			continue
		}
		m.last[d.Name] = now
		wasReset := !now.Since.Equal(last.Since) || span.Done.Transactions < 0
		if !wasReset && span.Seconds <= longest && span.Time.CPU >= LeastCores*span.Seconds {
			to.add(d.Name, span, func(t *Trial) bool { return t.reached(s, d, span) })
		}
	}
}

// reached reports whether the change applies to the sessions that do the work.
func (t *Trial) reached(s *pgstat.Snapshot, d *pgstat.Database, span Span) bool {
	const mostLeftBehind = 0.2
	if !s.Sessions.Known() || t.Change == RAMDisk && !s.HasRAMDisk(d.Name) {
		return false
	}
	var cores float64
	for i := range s.Sessions.Value {
		session := &s.Sessions.Value[i]
		hasOldSetting := session.Started.Before(t.At) && slices.Contains(t.Roles, session.User)
		if session.Database == d.Name && (hasOldSetting || t.Change == RAMDisk && worksOnDisk(s, d, session)) {
			cores += session.CPU.PerSecond
		}
	}
	return cores <= mostLeftBehind*span.Time.CPU/span.Seconds
}

func worksOnDisk(s *pgstat.Snapshot, d *pgstat.Database, session *pgstat.Session) bool {
	files := session.TempFiles
	if !session.TempKnown && files.Total() == 0 {
		files = d.TempFiles.OrZero()
	}
	return files.OnDisk > files.InRAM || session.Churn.PerSecond() > 0 && slices.ContainsFunc(s.Routes.Value, func(r pgstat.Route) bool {
		return r.Role == session.User && r.Database == d.Name && r.Obstacle != pgstat.NoObstacle
	})
}
