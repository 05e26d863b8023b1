package pgstat

import (
	"slices"
	"time"
)

// A ChurnLog is a database's churn in the last minute, the oldest first. It leaves out the time that had none.
type ChurnLog []ChurnSpan

// A ChurnSpan is the churn of about a second or, from another host, of the time between two visits.
type ChurnSpan struct {
	From, To time.Time
	Churn
}

// With returns the log with one more span. It never changes what an earlier snapshot holds.
func (l ChurnLog) With(span ChurnSpan) ChurnLog {
	if span.Churn != (Churn{}) {
		l = append(l, span)
	}
	first := slices.IndexFunc(l, func(old ChurnSpan) bool { return span.To.Sub(old.To) < time.Minute })
	if first < 0 {
		return nil
	}
	return l[first:]
}

// PastChurn is what is remembered of the time before a monitor began. It includes permanent tables, so it proves nothing alone.
type PastChurn struct {
	// Relations were dropped or truncated in the time Over, since the server began or its counters were reset.
	Relations float64
	Over      time.Duration
	// FilesChanged is when a file was last made or removed in the database. Only the host shows it.
	FilesChanged time.Time
}

// Times scales all the figures.
func (c Churn) Times(factor float64) Churn {
	return Churn{c.Created * factor, c.Truncated * factor, c.Dropped * factor, c.Emptied * factor}
}
