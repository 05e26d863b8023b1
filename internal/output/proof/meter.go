package proof

import (
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
)

// LeastCores is the CPU under which a database counts as idle.
const LeastCores = 0.005

// A Meter turns snapshots into spans.
type Meter struct {
	// cuts are each database's totals at which its next spans begin and end.
	cuts map[string][]pgstat.Totals
}

// Add puts the spans that a snapshot completes into a ledger.
func (m *Meter) Add(s *pgstat.Snapshot, to *Ledger) {
	// A span waits for the log of churn, which is up to a tick behind, and holds a minute.
	const shortest, churnLag, churnKept = 1900 * time.Millisecond, 1500 * time.Millisecond, 55 * time.Second
	if m.cuts == nil {
		m.cuts = map[string][]pgstat.Totals{}
	}
	for i := range s.Databases.Value {
		d := &s.Databases.Value[i]
		now, cuts := d.Totals.OrZero(), m.cuts[d.Name]
		switch {
		case now.At.IsZero():
			continue
		case len(cuts) == 0 || !now.Since.Equal(cuts[0].Since):
			cuts = []pgstat.Totals{now}
		case now.At.Sub(cuts[len(cuts)-1].At) >= shortest:
			cuts = append(cuts, now)
		}
		for ; len(cuts) > 1 && s.TakenAt.Sub(cuts[1].At) >= churnLag; cuts = cuts[1:] {
			span := spanOf(cuts[0], cuts[1], d.ChurnLog.OrZero())
			wasReset := span.Done.Transactions < 0
			if span.Time.CPU >= LeastCores*span.Seconds && !wasReset && s.TakenAt.Sub(span.From) < churnKept {
				to.add(d.Name, span, func(t *Trial) bool { return t.reached(s, d, span) })
			}
		}
		m.cuts[d.Name] = cuts
	}
}

func spanOf(first, last pgstat.Totals, log pgstat.ChurnLog) Span {
	span := Span{
		From: first.At.Round(0), To: last.At.Round(0), Seconds: last.At.Sub(first.At).Seconds(),
		Time: last.Time.Plus(-1, first.Time), Done: last.Done.Plus(-1, first.Done),
	}
	for _, c := range log {
		overlap := min(c.To.Sub(first.At), last.At.Sub(first.At)) - max(c.From.Sub(first.At), 0)
		span.Relations += max(0, overlap.Seconds()) * (c.PerSecond() - c.Emptied) // emptying in place is not counted exactly
	}
	return span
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
