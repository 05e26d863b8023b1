package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/pgtempest/pgtempest/internal/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// waiting returns the average number of sessions in some waits, and their share of all that are not idle.
func waiting(s pgstat.Snapshot, matches func(pgstat.Wait) bool) (sessions, share float64) {
	var all float64
	for _, wait := range known(s.Waits).Average {
		if all += wait.Sessions; matches(wait) {
			sessions += wait.Sessions
		}
	}
	if sessions == 0 {
		return 0, 0
	}
	return sessions, sessions / all
}

// A doer is one kind of statement of one application, with its average number of sessions.
type doer struct {
	application, kind string
	sessions          float64
}

// doers sums up the sampled activity that matches, the busiest first.
func doers(s pgstat.Snapshot, matches func(pgstat.Activity) bool) []doer {
	sums := map[[2]string]doer{}
	for _, a := range filter(known(s.Activity), matches) {
		key := [2]string{a.Application, a.Kind}
		sums[key] = doer{a.Application, a.Kind, sums[key].sessions + a.Sessions}
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b doer) int {
		return cmp.Or(cmp.Compare(b.sessions, a.sessions), cmp.Compare(a.application, b.application), cmp.Compare(a.kind, b.kind))
	})
}

func applicationName(name string) string { return cmp.Or(name, "an unnamed application") }

var numberPattern = regexp.MustCompile(`\$?\d+`)

// noteDoers adds the doers to the evidence, each with the shape of a statement that it runs.
func (f *Finding) noteDoers(s pgstat.Snapshot, doers []doer) {
	var lines []string
	for _, d := range doers {
		if d.sessions >= 0.05 {
			lines = append(lines, fmt.Sprintf("%s of %s: %s sessions on average", cmp.Or(d.kind, "statements"), applicationName(d.application), units.Figure(d.sessions)))
		}
		i := slices.IndexFunc(known(s.Sessions), func(s pgstat.Session) bool { return s.Application == d.application && s.Kind == d.kind })
		if i >= 0 {
			f.quote(numberPattern.ReplaceAllString(s.Sessions.Value[i].Statement, "N"))
		}
	}
	f.noteEach(lines)
}

func usesTempTables(s pgstat.Snapshot) bool {
	return churnRate(s) >= 1 || known(s.TempFiles).Total() > 0
}
