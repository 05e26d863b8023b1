package ramdisk

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/service"
)

const undoTitle = "Move temp tables back to disk"

// PlanUndo plans moving temp tables back to disk, and removing all that setup
// made or took over. It never ends a session: the plan waits for them, and
// fails, naming them, if they keep their tables.
func PlanUndo(ctx context.Context, t provision.Target) (*provision.Plan, error) {
	return planUndo(ctx, t, undoTitle, func(ctx context.Context, u *undoPlanner) error { return u.planAll(ctx) })
}

func planUndo(ctx context.Context, t provision.Target, title string, addSteps func(context.Context, *undoPlanner) error) (*provision.Plan, error) {
	return planWithDrains(ctx, t, "undo", func(ctx context.Context, db *provision.DB) (*provision.Plan, error) {
		o, err := observeAll(ctx, t, db)
		if err != nil {
			return nil, err
		}
		if o.Record() == nil {
			return nothingToUndo(ctx, o)
		}
		u, err := newUndoPlanner(ctx, o, title)
		if err != nil {
			return nil, err
		}
		return u.plan, addSteps(ctx, u)
	})
}

func nothingToUndo(ctx context.Context, o *observer) (*provision.Plan, error) {
	plan := &provision.Plan{Title: undoTitle}
	places, err := o.existingPlaces(ctx, "")
	for _, place := range places {
		if err := cmp.Or(checkNotShared(place), checkNotAnotherServers(place)); err != nil {
			return nil, err
		}
		plan.Warn("Tablespace %s has a setup that pgtempest did not make on this host. "+
			"To remove it, take it over with setup, then run undo.", place.Name)
	}
	return plan, err
}

// An undoPlanner takes nothing away until new temp tables go elsewhere, and
// every transaction that could still make one in RAM has ended.
type undoPlanner struct {
	setup.Place
	target provision.Target
	db     *provision.DB
	plan   *provision.Plan
	record state.Setup
}

func newUndoPlanner(ctx context.Context, o *observer, title string) (*undoPlanner, error) {
	record := *o.Record()
	location, err := resolveLocation(record.Location)
	if err != nil {
		return nil, err
	}
	u := &undoPlanner{Place: o.PlaceAt(location, record.Name), target: o.Target, db: o.DB, record: record}
	u.Stored, u.record.DataDir, u.record.SystemID = &record, o.Process.DataDir, o.SystemID
	u.plan = newRecordedPlan(u.Place, title, &u.record)
	if err := cmp.Or(checkPrivileges(o.Target), checkNotShared(u.Place)); err != nil {
		return nil, err
	}
	return u, checkServersView(ctx, o.DB, u.Place)
}

func (u *undoPlanner) planAll(ctx context.Context) error {
	if err := u.checkNothingIsLostAnywhere(ctx); err != nil {
		return err
	}
	named := u.Place // whichever has the name that the setting holds
	former, moving := u.Former()
	if moving && former.Name == u.Name {
		named = former
	}
	if err := (&switcher{Place: named, db: u.db, plan: u.plan}).planOff(ctx); err != nil {
		return err
	}
	if err := u.planLeaving(ctx); err != nil {
		return err
	}
	if moving {
		if err := planFormerRemoval(ctx, u.plan, u.db, former); err != nil {
			return err
		}
	}
	if u.Standby {
		u.plan.Add(provision.Step{ID: "forget", Title: "Forget the setup"}, func(context.Context, provision.Waiter) (string, error) { return "", nil })
		u.plan.Note("%s stays: this standby needs it for as long as it may replay the tablespace's creation.", u.Location)
	} else if err := u.planServer(ctx); err != nil {
		return err
	}
	service.AddToUndo(ctx, u.plan, *u.Stored)
	u.planSELinux(ctx)
	u.addClosingNotes()
	u.plan.Finish = func() error { return u.StateDir.Forget(u.record) }
	return nil
}

// users are the databases that have, or may have, objects in the tablespace.
func (u *undoPlanner) users(ctx context.Context) ([]setup.Database, error) {
	if u.Tablespace == nil {
		return nil, nil
	}
	dirs, err := tablespaceDirs(u.Place)
	if err != nil {
		return nil, err
	}
	// A partitioned table has no file, only a dependency.
	dependent, err := connect.Values[uint32](ctx, u.db,
		`select distinct dbid from pg_shdepend where refclassid = 'pg_tablespace'::regclass and refobjid = $1`, u.Tablespace.OID)
	return slices.DeleteFunc(slices.Clone(u.Databases), func(d setup.Database) bool {
		return !slices.Contains(dirs, u.PathOf(d)) && !slices.Contains(dependent, d.OID) &&
			u.StoredDatabase(d) == nil && d.Tablespace != u.Tablespace.OID
	}), err
}

func (u *undoPlanner) checkNothingIsLostAnywhere(ctx context.Context) error {
	users, err := u.users(ctx)
	if err != nil {
		return err
	}
	return u.checkNothingIsLost(ctx, users, u.OwnRAMDiskPaths())
}

func (u *undoPlanner) checkNothingIsLost(ctx context.Context, databases []setup.Database, ramDisks []string) error {
	if err := checkNothingPermanent(ctx, u.db, u.Place, databases...); err != nil {
		return err
	}
	for _, path := range ramDisks {
		if permanent, err := setup.HoldsPermanentData(ctx, path); err != nil {
			return err
		} else if permanent && (u.Tablespace == nil || u.DatabaseAt(path) == nil) {
			return provision.Refuse("copy them elsewhere if they matter, delete them, then run this again",
				"%s holds files of permanent tables that this server does not know", path)
		}
	}
	return nil
}

// planLeaving frees the RAM disks first: a pool of a database that has none must not keep the memory taken.
func (u *undoPlanner) planLeaving(ctx context.Context) error {
	// A Patroni standby keeps the cluster's setting until its primary is undone.
	drains := u.Tablespace != nil && (!u.Standby || !u.Patroni)
	if drains {
		u.record.Logins = u.Logins()
	}
	inRAM := slices.DeleteFunc(slices.Clone(u.Databases), func(d setup.Database) bool { return !u.InMemory(u.PathOf(d)) })
	if drains && len(inRAM) > 0 {
		planLastDrain(u.plan, u.db, u.Place, &u.record, "Wait until no session has temp tables in RAM", inRAM...)
	}
	err := u.planHost(u.OwnRAMDiskPaths(), formerRAMDisks(u.Place)...)
	if err != nil || !drains {
		return err
	}
	// On a standby too, where a spill would hold up the replay of the drop.
	planLastDrain(u.plan, u.db, u.Place, &u.record, "Wait until no session of any database uses the tablespace")
	if u.Standby {
		return nil
	}
	return planRevoke(ctx, u.plan, u.db, u.Place)
}

func (u *undoPlanner) planHost(ramDisks []string, otherLines ...string) error {
	if err := planUnmount(u.plan, u.db, "Unmount the RAM disk", ramDisks); err != nil {
		return err
	}
	return planFstabEdit(u.plan, u.Place, "Take the RAM disk out of fstab", nil, slices.Concat(ramDisks, otherLines))
}

func (u *undoPlanner) planServer(ctx context.Context) error {
	replicas, err := replicasOf(ctx, u.db)
	if err != nil {
		return err
	}
	if u.Tablespace != nil {
		if err := u.planDrop(); err != nil {
			return err
		}
	}
	// CREATE DATABASE copies the triggers of its template, so any database may have them.
	u.planTriggerRemovals(ctx, u.Databases...)
	planRelease(u.plan, u.db, u.Place, u.record)
	if len(replicas) > 0 && u.Tablespace != nil {
		u.plan.Warn("Run undo on each standby first. One that still has its RAM disk pauses replay at DROP TABLESPACE, "+
			"and then cancels all its queries. The WAL goes to: %s.", lists.Brief(replicas))
	}
	if len(replicas) > 0 {
		u.plan.Note("A restore that replays the tablespace's creation still needs %s to exist.", u.Location)
	}
	return nil
}

func (u *undoPlanner) planDrop() error {
	var misowned []string // as a boot leaves them if it had to make them
	for _, path := range []string{u.Location, u.VersionDir()} {
		found, err := ownershipOf(path)
		if err != nil {
			return err
		}
		if found != nil && !u.ServerOwns(found) {
			misowned = append(misowned, path)
		}
	}
	if len(misowned) > 0 {
		planInstall(u.plan, u.Place, "directories", "Give the server back its directories, so that it can remove them", misowned...)
	}
	drop := "DROP TABLESPACE " + quote.Identifier(u.Name) + ";"
	u.plan.Add(provision.Step{ID: "drop", Title: "Drop the tablespace, with any temp files that crashed sessions left in it", Commands: []string{drop}},
		func(ctx context.Context, wait provision.Waiter) (string, error) {
			dirs, err := tablespaceDirs(u.Place)
			if err == nil {
				err = drain{wait, u.db, nil}.removeLeftovers(ctx, dirs...)
			}
			if err != nil {
				return "", err
			}
			return "", u.db.Exec(ctx, drop)
		})
	return nil
}

// planTriggerRemovals visits each database. One that cannot be reached does not stop the undo.
func (u *undoPlanner) planTriggerRemovals(ctx context.Context, databases ...setup.Database) {
	var unreached []string
	for _, d := range databases {
		if d.Name == "template0" {
			continue
		}
		if err := u.planTriggerRemovalsIn(ctx, d); err != nil {
			unreached = append(unreached, fmt.Sprintf("%s (%v)", d.Name, err))
		}
	}
	if len(unreached) > 0 {
		text := fmt.Sprintf("Undo cannot reach these databases: %s. A guard there stays, and does no harm. "+
			"To remove it, run this there later: %s", strings.Join(unreached, ", "), guard.RemoveByHand)
		u.plan.Warnings, u.plan.Afterwards = append(u.plan.Warnings, text), append(u.plan.Afterwards, text)
	}
}

func (u *undoPlanner) planTriggerRemovalsIn(ctx context.Context, d setup.Database) error {
	found, err := readTriggers(ctx, u.db, u.Guard(), d)
	if err != nil {
		return err
	}
	if found.Installed() {
		planGuardRemoval(u.plan, u.db, u.Place, d)
	} else if found == guard.Untrusted {
		u.plan.Warn("The guard of database %s stays, since its owner is no superuser. See who made it, and drop it.", d.Name)
	}
	found, err = readTriggers(ctx, u.db, guard.Detour(u.Name), d)
	if found.Installed() {
		planDetourRemoval(u.plan, u.db, u.Place, d)
	}
	return err
}

func (u *undoPlanner) addClosingNotes() {
	base, names := u.Setting.Base, u.Names()
	if base != nil && base.Value.Has(names...) && !u.Patroni && u.plan.Has("unset") {
		u.plan.Note("%s line %d still names %s. Delete that line, then run ALTER SYSTEM RESET temp_tablespaces.", base.File, base.Line, u.Name)
	}
	former := u.record.FormerSetting
	if former != "" && (base == nil || string(base.Value.Without(names...)) != former) {
		u.plan.Note("Before setup, temp_tablespaces was %s. Set it again if you still want it.", former)
	}
}
