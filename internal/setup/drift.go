package setup

import "github.com/pgtempest/pgtempest/internal/setup/state"

// A Drift is a [Gap] as doctor reports it.
type Drift struct {
	Tablespace string
	// Problem is a short clause, and Detail names the path and says what follows from it.
	Problem, Detail string
	Minor           bool // all works, but setup would bring it up to date
	Shared          bool // another running server uses the location; no other drift of the place is then reported
	// Command repairs it. An undo may be of Only one database.
	// It is empty if only a person can, and Next then says how.
	Command    state.Command
	Only, Next string
}

// Drifts returns those of the place's gaps that are worth reporting.
func (p Place) Drifts(gaps Gaps) (drifts []Drift) {
	command, only := state.SetupCommand, ""
	if unfinished := gaps.Of(Unfinished); len(unfinished) > 0 {
		// The other gaps are only the steps that it has not come to, or has undone.
		gaps, command, only = unfinished, p.Stored.Unfinished.Command, p.Stored.Unfinished.Only
	}
	for _, gap := range gaps {
		drift := Drift{
			Tablespace: p.Name, Problem: gap.Problem, Detail: gap.Detail, Next: gap.Next,
			Minor: gap.Weight == Minor, Shared: gap.Kind == SharedLocation,
		}
		if gap.Next == "" {
			drift.Command, drift.Only = command, only
		}
		if gap.Weight != Harmless {
			drifts = append(drifts, drift)
		}
	}
	return drifts
}
