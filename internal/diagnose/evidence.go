package diagnose

import (
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// maxListed keeps a list short enough to read.
const maxListed = 5

func (f *Finding) note(format string, args ...any) {
	f.Evidence = append(f.Evidence, fmt.Sprintf(format, args...))
}

// noteEach adds the first few lines, and says how many it left out.
func (f *Finding) noteEach(lines []string) {
	f.Evidence = append(f.Evidence, lines[:min(len(lines), maxListed)]...)
	if more := len(lines) - maxListed; more > 0 {
		f.note("and %s more", units.Count(int64(more)))
	}
}

// addStatement quotes a session's statement, without its literals.
func (f *Finding) addStatement(statement string) { f.addShape(sqltext.Shape(statement)) }

func (f *Finding) addShape(statement string) {
	if statement != "" && len(f.Statements) < maxListed && !slices.Contains(f.Statements, statement) {
		f.Statements = append(f.Statements, statement)
	}
}

// sessionsWhere returns pointers, not copies, because the rules run every second on hundreds of sessions.
func sessionsWhere(s Subject, keep func(*pgstat.Session) bool) []*pgstat.Session {
	var kept []*pgstat.Session
	sessions := s.Sessions.OrZero()
	for i := range sessions {
		if keep(&sessions[i]) {
			kept = append(kept, &sessions[i])
		}
	}
	return kept
}

// listedSession is nil if no session is known to have the pid.
func listedSession(s Subject, pid int32) *pgstat.Session {
	sessions := s.Sessions.OrZero()
	for i := range sessions {
		if sessions[i].PID == pid {
			return &sessions[i]
		}
	}
	return nil
}

func filter[T any](values []T, keep func(T) bool) []T {
	var kept []T
	for _, value := range values {
		if keep(value) {
			kept = append(kept, value)
		}
	}
	return kept
}

func perSecond(rate float64) string { return units.Count(int64(rate + 0.5)) }

// ramDiskOf returns the RAM disk that serves a database.
func ramDiskOf(s Subject, database string) (pgstat.RAMDisk, bool) {
	for _, disk := range s.RAMDisks.OrZero() {
		if disk.Database == database || disk.Database == "" {
			return disk, true
		}
	}
	return pgstat.RAMDisk{}, false
}
