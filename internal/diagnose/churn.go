package diagnose

// heavyChurn is in relations a second. It equals about 25 tables with a primary key and TOAST.
const heavyChurn = 100

func churnRate(s Subject) float64 {
	churn := s.DB.Churn.OrZero()
	return churn.Created + churn.Truncated
}

// heavilyChurns has a lower mark for emptying in place, which gains the most from a change.
func heavilyChurns(s Subject) bool {
	return churnRate(s) >= heavyChurn || s.DB.Churn.OrZero().Emptied >= heavyChurn/2
}

func noteChurn(f *Finding, s Subject) {
	if churn := s.DB.Churn.Value; s.DB.Churn.Known() {
		f.note("relations each second: %s created, %s truncated and %s dropped, in %s",
			perSecond(churn.Created), perSecond(churn.Truncated), perSecond(churn.Dropped), s.DB.Name)
		if churn.Emptied >= 1 {
			f.note("%s of those truncated keep their files", perSecond(churn.Emptied))
		}
	}
}
