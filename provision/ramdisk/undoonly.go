package ramdisk

import (
	"context"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/provision"
)

// PlanUndoOnly plans moving the temp tables of one database back to disk. The
// other databases keep their RAM disks throughout. For the last one it is [PlanUndo].
func PlanUndoOnly(ctx context.Context, t provision.Target, database string) (*provision.Plan, error) {
	return planUndo(ctx, t, "Move the temp tables of one database back to disk", func(ctx context.Context, u *undoPlanner) error {
		rest, err := (&setup.Checker{Visit: u.db.Visit}).Wanted(ctx, u.Place)
		if err != nil {
			return err
		}
		rest.Disks, rest.LeftAlone = lists.Filter(rest.AllDisks(), func(d setup.Disk) bool { return d.Name != database }), nil
		u.followRenames()
		gone := u.leaving(database)
		switch {
		case len(gone.paths) == 0 && gone.database == nil:
			return provision.Refuse("name one of these: "+lists.Brief(rest.DatabaseNames()),
				"database %.80q is not set up, and does not exist", database)
		case len(gone.paths) == 0:
			u.plan.Warn("Database %s has no RAM disk.", database)
			return nil
		case len(rest.Disks) == 0:
			u.plan.Warn("No other database has a RAM disk, so this removes the whole setup.")
			return u.planAll(ctx)
		}
		return u.planOnly(ctx, gone, rest)
	})
}

// followRenames gives each recorded directory the present name of its database, since another may have the old name.
func (u *undoPlanner) followRenames() {
	u.record.Databases = slices.Clone(u.record.Databases)
	for i, stored := range u.record.Databases {
		if d := u.DatabaseAt(stored.MountPath); d != nil {
			u.record.Databases[i].Name = d.Name
		}
	}
	slices.SortStableFunc(u.record.Databases, func(a, b state.Database) int { return strings.Compare(a.Name, b.Name) })
}

// A leaver is a database that gives up its RAM disk.
type leaver struct {
	name     string
	database *setup.Database // nil if it has been dropped
	paths    []string        // two if it was restored since its setup
}

func (u *undoPlanner) leaving(name string) leaver {
	l := leaver{name: name, database: u.DatabaseNamed(name)}
	stored := lists.Find(u.record.Databases, func(d state.Database) bool { return d.Name == name })
	if stored != nil && u.DatabaseAt(stored.MountPath) == nil {
		l.paths = append(l.paths, stored.MountPath)
	}
	if l.database != nil && u.IsSetUp(*l.database) {
		l.paths = append(l.paths, u.PathOf(*l.database))
	}
	return l
}

func (u *undoPlanner) planOnly(ctx context.Context, gone leaver, rest setup.Wanted) error {
	var databases []setup.Database
	if gone.database != nil {
		databases = append(databases, *gone.database)
	}
	if err := u.checkNothingIsLost(ctx, databases, gone.paths); err != nil {
		return err
	}
	// If its RAM disk is not mounted, its temp tables are on disk and can stay.
	if gone.database != nil && !u.Standby && u.InMemory(u.PathOf(*gone.database)) {
		if err := u.planEmptying(ctx, *gone.database); err != nil {
			return err
		}
	}
	if err := u.planHost(gone.paths); err != nil {
		return err
	}
	if u.Standby {
		u.addForgetting("Delete the record of the RAM disk of database " + gone.name)
	} else if err := u.planOnlyOnPrimary(ctx, databases, rest); err != nil {
		return err
	}
	u.plan.Mark(state.Change{Name: state.ChangeRAMDisk, Database: gone.name, Lasts: true, Undone: true})
	remember := u.plan.Remember
	u.plan.Remember = func(run state.Run) error {
		run.Only = gone.name
		return remember(run)
	}
	u.plan.Finish = func() error {
		u.record.Databases = lists.Filter(u.record.Databases, func(d state.Database) bool { return !slices.Contains(gone.paths, d.MountPath) })
		u.record.Unfinished = nil
		return u.StateDir.Save(u.record)
	}
	return nil
}

func (u *undoPlanner) planEmptying(ctx context.Context, d setup.Database) error {
	// With no detour, its next temp table would keep the RAM disk in use.
	if d.Connectable && needsDetour(u.Place) {
		if err := u.addDetour(ctx, d); err != nil {
			return err
		}
	}
	u.addDrain("Wait until no session has temp tables on the RAM disk of database "+d.Name, closedNow, d)
	return nil
}

func (u *undoPlanner) planOnlyOnPrimary(ctx context.Context, databases []setup.Database, rest setup.Wanted) error {
	u.planTriggerRemovals(ctx, databases...)
	if u.plan.Has("detour") && !u.plan.Has("end-detour") {
		u.addDetourRemoval(databases[0])
	}
	if u.Tablespace != nil {
		u.addLabel(rest)
	}
	u.plan.Note("Its new temp tables go to the disk beneath %s, like those of every database without a RAM disk.", u.Location)
	replicas, err := replicasOf(ctx, u.db)
	if len(replicas) > 0 {
		u.plan.Warn("Run the same undo on each standby first. One that keeps this RAM disk has it without the guard. The WAL goes to: %s.",
			lists.Brief(replicas))
	}
	return err
}
