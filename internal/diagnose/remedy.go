package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/advice"
)

// advise adds a sentence about what the operator can do.
func (f *Finding) advise(format string, args ...any) { f.propose(advice.Textf(format, args...)) }

// adviseVendor adds a sentence about the application's SQL, which the operator cannot change.
func (f *Finding) adviseVendor(format string, args ...any) {
	f.propose(advice.ForVendor(fmt.Sprintf(format, args...)))
}

// propose adds the actions that the remedy does not have yet.
func (f *Finding) propose(actions ...advice.Action) {
	for _, action := range actions {
		if !slices.Contains(f.Remedy, action) {
			f.Remedy = append(f.Remedy, action)
		}
	}
}

// adviseFirst puts a sentence before the rest of the remedy.
func (f *Finding) adviseFirst(format string, args ...any) {
	f.Remedy = append(advice.Remedy{advice.Textf(format, args...)}, f.Remedy...)
}

// arrangeRemedy puts what is for the vendor last, under a heading. It keeps the commands
// to the finding's database, since they would otherwise act on others too.
func (f *Finding) arrangeRemedy() {
	var own, vendors advice.Remedy
	for _, action := range f.Remedy {
		switch action := action.(type) {
		case advice.Command:
			action.Database = cmp.Or(action.Database, f.Database)
			own = append(own, action)
		case advice.ForVendor:
			if vendors == nil {
				action = advice.ForVendor(advice.VendorHeading+cmp.Or(f.Platform, "the application")+": ") + action
			}
			vendors = append(vendors, action)
		default:
			own = append(own, action)
		}
	}
	f.Remedy = slices.Concat(own, vendors)
}

func fix(id string) advice.Command { return advice.Command{Job: advice.Fix, Finding: id} }

func endSession(id string, pid int32) advice.Command {
	return advice.Command{Job: advice.EndSession, Finding: id, PID: pid}
}

func command(job advice.Job) advice.Command { return advice.Command{Job: job} }
