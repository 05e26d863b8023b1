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

// A request is a Spec with what is needed to fill in its blanks.
type request struct {
	spec     Spec
	reviewed *setup.Wanted // nil for the first plan
	observer *observer
	place    setup.Place
	plan     *provision.Plan // takes the warnings
}

// wanted is what the place should have already, with the Spec's changes.
func (r request) wanted(ctx context.Context) (setup.Wanted, error) {
	w, err := r.observer.Checker.Wanted(ctx, r.place)
	if err != nil {
		return w, err
	}
	if w.Disks, err = r.addDatabases(w.Disks); err != nil {
		return w, err
	}
	if r.spec.Guard != nil {
		w.NoGuard = !*r.spec.Guard
	}
	if r.spec.NoService != nil {
		w.NoService = *r.spec.NoService
	}
	if w.NoGuard && !r.place.Standby {
		r.plan.Warn("Without the guard, %s can hold a permanent table, whose rows are lost at the next reboot with no error. "+
			"REFRESH MATERIALIZED VIEW CONCURRENTLY also builds its copy on the RAM disk, and fails if that does not fit.", r.place.Name)
	}
	for i := range w.Disks {
		given := r.spec.givenSize(w.Disks[i].Name)
		if given.Bytes > 0 && !r.spec.KeepMayGrow {
			w.Disks[i].MayGrow = given.MayGrow
		}
		if err := r.chooseSize(ctx, &w.Disks[i]); err != nil {
			return w, err
		}
	}
	if err := r.checkMemory(ctx, w.Disks); err != nil {
		return w, err
	}
	w.Roles, err = r.chooseRoles(ctx, w)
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

func (s Spec) sizeOf(database string) int64 { return s.givenSize(database).Bytes }

func (r request) addDatabases(disks []setup.Disk) ([]setup.Disk, error) {
	asked := r.spec.databases()
	switch {
	case len(asked)+len(disks) > 0:
	case r.place.Stored != nil:
		return nil, provision.Refuse("restore it, run setup with another -d, or run pgtempest undo",
			"the database that was set up is gone or takes no connections: %s",
			lists.Brief(lists.Map(r.place.Stored.Databases, func(d state.Database) string { return d.Name })))
	default:
		asked = []string{r.observer.Database}
	}
	for _, name := range asked {
		database := r.place.DatabaseNamed(name)
		if database == nil || !database.Connectable {
			return nil, provision.Refuse("name another with -d", "database %.80q does not exist or takes no connections", name)
		}
		if !slices.ContainsFunc(disks, func(d setup.Disk) bool { return d.OID == database.OID }) {
			added, _ := r.place.DiskOf(*database)
			disks = append(disks, added)
		}
	}
	slices.SortFunc(disks, func(a, b setup.Disk) int { return strings.Compare(a.Name, b.Name) })
	return disks, nil
}
