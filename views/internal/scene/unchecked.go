package scene

import (
	"cmp"

	"github.com/pgtempest/pgtempest/internal/diagnose"
)

// UncheckedIn says what could not be checked in a database, or in all that is shown if the name is empty.
func (s *Scene) UncheckedIn(database string) []diagnose.UncheckedGroup {
	if s.Do.Replay != nil {
		return nil // a recording lacks many readings, which tells nothing of what was checked then
	}
	database = cmp.Or(database, s.Opened)
	groups, known := s.unchecked[database]
	if known {
		return groups
	}
	snapshot := s.Snapshot
	snapshot.Only = cmp.Or(database, snapshot.Only)
	groups = diagnose.GroupByReason(diagnose.Unchecked(snapshot))
	if s.unchecked == nil {
		s.unchecked = map[string][]diagnose.UncheckedGroup{}
	}
	s.unchecked[database] = groups
	return groups
}

// AnythingUnchecked first tries the quietest database, which is the last to be visited. That usually spares going through them all.
func (s *Scene) AnythingUnchecked() bool {
	databases := s.Snapshot.Databases.Value
	if s.ShowsAll() && len(databases) > 0 && s.UncheckedIn(databases[len(databases)-1].Name) != nil {
		return true
	}
	return s.UncheckedIn("") != nil
}
