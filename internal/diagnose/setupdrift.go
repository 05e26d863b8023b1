package diagnose

import (
	"slices"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/pgstat"
)

// SetupDrift is the id of a setup that is not as it should be.
const SetupDrift = "setup-drift"

func init() {
	register(rule{
		id: SetupDrift, priority: outage, check: setupDrift,
		about:        "The mount, fstab, tablespace, grants, guard or service is not as setup left it",
		whyUnchecked: func(s Subject) *pgstat.Reason { return s.Drift.Missing },
	})
}

func setupDrift(s Subject) (Finding, bool) {
	drifts := slices.DeleteFunc(slices.Clone(s.Drift.OrZero()), func(d setup.Drift) bool { return d.Shared })
	if len(drifts) == 0 {
		return Finding{}, false
	}
	f := Finding{
		Summary: "The setup works, but is not up to date: " + drifts[0].Problem,
		Cost:    "Nothing fails because of this.",
		Risk:    "Setup shows its plan first, and changes only what differs.",
	}
	if i := slices.IndexFunc(drifts, func(d setup.Drift) bool { return !d.Minor }); i >= 0 {
		f.Severity, f.Summary = Warning, "The setup needs repair: "+drifts[i].Problem
		f.Cost = "Temp tables can miss the RAM disk with no error, or a boot or a failover can go wrong."
		f.Risk = "If a RAM disk must be mounted, new temp tables of its database go to disk until sessions have left its directory."
	}
	if drifts[0].Command == state.UndoCommand {
		f.Cost, f.Risk = "What undo has not removed yet stays, the RAM disk perhaps among it.", "None: undo waits for sessions, and ends none."
	}
	for _, drift := range drifts {
		f.note("%s", drift.Detail)
		if drift.Command == "" {
			f.advise("%s", drift.Next)
		} else {
			f.Fixable = true
			f.propose(fix(SetupDrift).Run("", ": it plans only what is missing."))
		}
	}
	return f, true
}
