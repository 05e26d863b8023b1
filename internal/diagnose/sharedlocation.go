package diagnose

import "github.com/pgtempest/pgtempest/pgstat"

// SharedLocation is the id of a tablespace directory that two running servers use.
const SharedLocation = "shared-location"

func init() {
	register(rule{
		id: SharedLocation, priority: outage, check: sharedLocation,
		about:        "Another server on this host uses the same tablespace directory, so each can delete the other's files",
		whyUnchecked: func(s Subject) *pgstat.Reason { return s.Drift.Missing },
	})
}

func sharedLocation(s Subject) (Finding, bool) {
	f := Finding{
		Severity: Critical,
		Summary:  "Another running server uses the same directory for its temp tables",
		Cost:     "Each server takes the other's temp files for its own. It deletes them when it starts, or when it cleans up orphaned tables.",
		Risk:     "Stopping the copy harms nothing here. Until then, pgtempest changes nothing in that directory.",
	}
	for _, drift := range s.Drift.OrZero() {
		if drift.Shared {
			f.note("%s", drift.Detail)
			f.advise("%s", drift.Next)
		}
	}
	return f, len(f.Evidence) > 0
}
