package ramdisk

import (
	"cmp"
	"slices"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// leaveWaitingDatabases keeps a database whose sessions held up an earlier run
// from also holding up a run for other databases. It reports whether it left any.
func (s *setupPlanner) leaveWaitingDatabases() (left bool) {
	named, detoured := s.spec.databases(), s.gaps.Of(setup.DetourLeft).Disks()
	for _, d := range s.gaps.Of(setup.NotMounted).Disks() {
		if len(named) == 0 || slices.Contains(named, d.Name) || !slices.Contains(detoured, d) {
			continue
		}
		s.plan.Warn("Database %s still waits for its RAM disk, and this run does not mount it. "+
			"Run setup for it again, or give it up with undo --only.", d.Name)
		s.wanted.Disks = slices.DeleteFunc(slices.Clone(s.wanted.Disks), func(other setup.Disk) bool { return other.OID == d.OID })
		s.wanted.LeftAlone, left = append(s.wanted.LeftAlone, d), true
	}
	return left
}

func (s *setupPlanner) warnOfReversedUndo() {
	if s.Stored != nil && s.Stored.Unfinished != nil && s.Stored.Unfinished.Command == state.UndoCommand {
		s.plan.Warn("An undo of %s has not finished, and this reverses it.", cmp.Or(s.Stored.Unfinished.Only, "the whole setup"))
	}
}
