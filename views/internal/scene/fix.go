package scene

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/remedy"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/views/internal/input"
)

// Fix returns what opens the review of a remedy.
func (s *Scene) Fix(id string, options remedy.Options) func() {
	return func() {
		snapshot := s.Snapshot
		s.Propose(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
			return remedy.Plan(ctx, target, snapshot, id, options)
		})
	}
}

// RecycleBinding is for one database, or for all that are shown.
func (s *Scene) RecycleBinding(database string) input.Binding {
	return s.ChangeBinding("c", "recycle the pool",
		s.Fix(diagnose.RoleOnDisk, remedy.Options{Recycle: true, Database: cmp.Or(database, s.Opened)}))
}

// WhyOnDisk says what keeps a session's temp tables from a RAM disk.
func (s *Scene) WhyOnDisk(session *pgstat.Session) string {
	disks := s.Snapshot.RAMDisks
	if disks.Known() && len(disks.Value) == 0 {
		return "there is no RAM disk"
	}
	routes := s.Snapshot.Routes.Value
	i := slices.IndexFunc(routes, func(r pgstat.Route) bool { return r.Role == session.User && r.Database == session.Database })
	if i < 0 {
		return "…"
	}
	switch routes[i].Obstacle {
	case pgstat.NoRAMDisk:
		return "database " + session.Database + " has no RAM disk"
	case pgstat.NotSet:
		return "temp_tablespaces does not name the RAM disk"
	case pgstat.Overridden:
		return "its role or database sets temp_tablespaces"
	case pgstat.NotGranted:
		return "its role has no grant: add it to the setup"
	}
	return "older tables: they move when it reconnects"
}
