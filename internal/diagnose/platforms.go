package diagnose

import (
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/platform"
	"github.com/pgtempest/pgtempest/pgstat"
)

// platformIn returns the database whose platform a finding is about, or nil. Another application in that database is not the platform.
func (f *Finding) platformIn(s Subject) *pgstat.Database {
	d := s.DB
	if d == nil && len(f.Who) > 0 && len(f.Who[0].PIDs) > 0 {
		d = s.Database(sessionByPID(s, f.Who[0].PIDs[0]).Database)
	}
	if d == nil || d.Platform == nil || len(f.Who) > 0 && !d.IsFromPlatform(f.Who[0].Client) {
		return nil
	}
	return d
}

func (f *Finding) namePlatform(s Subject) {
	if d := f.platformIn(s); d != nil {
		f.Platform = d.Platform.Name
		f.note("the application in %s is %s, to judge by its SQL", d.Name, f.Platform)
	}
}

// proposeLevers adds what the operator can change in the platform or in its build, and reports whether there was any.
func (f *Finding) proposeLevers(s Subject, need platform.Need) (found bool) {
	d := f.platformIn(s)
	if d == nil {
		return false
	}
	for _, lever := range d.Platform.Levers {
		if slices.Contains(lever.For, need) && (lever.Setting == "" || d.Build.Known() && d.Build.Value.State(lever.Setting) == lever.When) {
			f.propose(advice.SQL{Before: lever.Words, Statements: lever.SQL})
			found = true
		}
	}
	return found
}

// adviseReconnect gives the platform's own way to renew connections, or else the sentence.
func (f *Finding) adviseReconnect(s Subject, format string, args ...any) {
	if d := f.platformIn(s); d != nil {
		format, args = "%s", []any{d.Platform.Reconnect}
	}
	f.advise(format, args...)
}
