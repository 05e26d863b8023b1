package diagnose

import "github.com/pgtempest/pgtempest/pgstat"

// heavyChurn is in relations a second. It equals about 25 tables with a primary key and TOAST.
const heavyChurn = 100

func churnRate(s pgstat.Snapshot) float64 {
	churn := known(s.Churn)
	return churn.Created + churn.Truncated
}

// heavilyChurns has a lower mark for emptying in place, which gains the most from a change.
func heavilyChurns(s pgstat.Snapshot) bool {
	return churnRate(s) >= heavyChurn || known(s.Churn).Emptied >= heavyChurn/2
}

func noteChurn(f *Finding, s pgstat.Snapshot) {
	if churn := s.Churn.Value; s.Churn.Known() {
		f.note("relations each second: %s created, %s truncated and %s dropped, in %s",
			perSecond(churn.Created), perSecond(churn.Truncated), perSecond(churn.Dropped), s.Database)
		if churn.Emptied >= 1 {
			f.note("%s of those truncated keep their files", perSecond(churn.Emptied))
		}
	}
}
