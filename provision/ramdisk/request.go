package ramdisk

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/provision"
)

// chooseWanted returns what the place should have already, with the Spec's changes.
func (s *setupPlanner) chooseWanted(ctx context.Context) (setup.Wanted, error) {
	w, err := s.observer.Checker.Wanted(ctx, s.Place)
	if err != nil {
		return w, err
	}
	if w.Disks, err = s.withDatabases(w.Disks); err != nil {
		return w, err
	}
	if s.spec.Guard != nil {
		w.NoGuard = !*s.spec.Guard
	}
	if s.spec.NoService != nil {
		w.NoService = *s.spec.NoService
	}
	if w.NoGuard && !s.Standby {
		s.plan.Warn("Without the guard, %s can hold a permanent table, whose rows are lost at the next reboot with no error. "+
			"REFRESH MATERIALIZED VIEW CONCURRENTLY also builds its copy on the RAM disk, and fails if that does not fit.", s.Name)
	}
	for i := range w.Disks {
		given := s.spec.givenSize(w.Disks[i].Name)
		if given.Bytes > 0 && !s.spec.KeepMayGrow {
			w.Disks[i].MayGrow = given.MayGrow
		}
		if err := s.chooseSize(ctx, &w.Disks[i]); err != nil {
			return w, err
		}
	}
	if err := s.checkMemory(ctx, w.Disks); err != nil {
		return w, err
	}
	w.Roles, err = s.chooseRoles(ctx, w)
	return w, err
}

// databases are all that the spec names.
func (s Spec) databases() []string {
	return slices.Concat(s.Databases, slices.Sorted(maps.Keys(s.Sizes)))
}

func (s Spec) resizes() bool { return s.Size > 0 || len(s.Sizes) > 0 }

// givenSize is zero if none was given for the database.
func (s Spec) givenSize(database string) Size {
	if size, ok := s.Sizes[database]; ok {
		return size
	}
	asked := s.databases()
	if len(asked) > len(s.Sizes) && !slices.Contains(asked, database) {
		return Size{}
	}
	return Size{s.Size, s.MayGrow}
}

func (s *setupPlanner) withDatabases(disks []setup.Disk) ([]setup.Disk, error) {
	asked := s.spec.databases()
	switch {
	case len(asked)+len(disks) > 0:
	case s.Stored != nil:
		return nil, provision.Refuse("restore it, run setup with another -d, or run pgtempest undo",
			"the database that was set up is gone or takes no connections: %s",
			lists.Brief(lists.Map(s.Stored.Databases, func(d state.Database) string { return d.Name })))
	default:
		asked = []string{s.observer.Database}
	}
	for _, name := range asked {
		database := s.DatabaseNamed(name)
		if database == nil || !database.Connectable {
			return nil, provision.Refuse("name another with -d", "database %.80q does not exist or takes no connections", name)
		}
		if !slices.ContainsFunc(disks, func(d setup.Disk) bool { return d.OID == database.OID }) {
			added, _ := s.DiskOf(*database)
			disks = append(disks, added)
		}
	}
	slices.SortFunc(disks, func(a, b setup.Disk) int { return strings.Compare(a.Name, b.Name) })
	return disks, nil
}
