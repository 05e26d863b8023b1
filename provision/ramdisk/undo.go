package ramdisk

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/advice"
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

// An undoPlanner takes nothing away until new temp tables go elsewhere, and
// every transaction that could still make one in RAM has ended.
type undoPlanner struct {
	planner
	record state.Setup
}

type undoSteps func(context.Context, *undoPlanner) error

func planUndo(ctx context.Context, t provision.Target, title string, addSteps undoSteps) (*provision.Plan, error) {
	return planObserved(ctx, t, "undo", func(ctx context.Context, o *observer, p planner) error {
		if o.Record() == nil {
			return nothingToUndo(ctx, o, p.plan)
		}
		record := *o.Record()
		location, err := resolveLocation(record.Location)
		if err != nil {
			return err
		}
		u := &undoPlanner{p.at(o.PlaceAt(location, record.Name)), record}
		u.Stored, u.record.DataDir, u.record.SystemID = &record, o.Process.DataDir, o.SystemID
		u.begin(title, &u.record)
		if err := cmp.Or(checkPrivileges(t), checkNotShared(u.Place), checkServersView(ctx, u.db, u.Place)); err != nil {
			return err
		}
		return addSteps(ctx, u)
	})
}

func nothingToUndo(ctx context.Context, o *observer, plan *provision.Plan) error {
	plan.Title = undoTitle
	places, err := o.existingPlaces(ctx, "")
	for _, place := range places {
		err = cmp.Or(err, checkNotShared(place), checkNotAnotherServers(place))
		plan.Warn("Tablespace %s has a setup that pgtempest did not make on this host. "+
			"To remove it, take it over with setup, then run undo.", place.Name)
	}
	return err
}

func (u *undoPlanner) planAll(ctx context.Context) error {
	named := u.Place // whichever has the name that the setting holds
	former, moving := u.Former()
	if moving && former.Name == u.Name {
		named = former
	}
	err := cmp.Or(u.checkNothingIsLostAnywhere(ctx), (&switcher{planner: u.at(named)}).planOff(ctx), u.planLeaving(ctx))
	if err == nil && moving {
		err = u.addFormerRemoval(ctx, former)
	}
	if u.Standby {
		u.addForgetting("Delete the record of the setup")
		u.plan.Note("%s stays: this standby needs it for as long as it may replay the tablespace's creation.", u.Location)
	} else if err == nil {
		err = u.planServer(ctx)
	}
	if err != nil {
		return err
	}
	u.plan.Mark(state.Change{Name: state.ChangeRAMDisk, Lasts: true, Undone: true})
	service.AddToUndo(ctx, u.plan, *u.Stored)
	u.planSELinux(ctx)
	u.addClosingNotes()
	u.plan.Finish = func() error { return u.StateDir.Forget(u.record) }
	return nil
}

// addForgetting gives a standby's plan a step, so that it is applied even if only the record is left.
func (u *undoPlanner) addForgetting(title string) {
	u.plan.Do("forget", title, nil, func(context.Context) error { return nil })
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
	if err := u.checkNothingPermanent(ctx, databases...); err != nil {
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
		u.addLastDrain("Wait until no session has temp tables in RAM", inRAM...)
	}
	err := u.planHost(u.OwnRAMDiskPaths(), formerRAMDisks(u.Place)...)
	if err != nil || !drains {
		return err
	}
	// On a standby too, where a spill would hold up the replay of the drop.
	u.addLastDrain("Wait until no session of any database uses the tablespace")
	if u.Standby {
		return nil
	}
	return u.addRevoke(ctx)
}

func (u *undoPlanner) planHost(ramDisks []string, otherLines ...string) error {
	var owners []string
	for _, d := range u.record.Databases {
		if slices.Contains(ramDisks, d.MountPath) {
			owners = append(owners, d.Name)
		}
	}
	what := "the RAM disk"
	if len(owners) > 0 {
		what += " of " + lists.Brief(owners)
	}
	return cmp.Or(u.addUnmount("Unmount "+what, ramDisks),
		u.addFstabEdit("Take "+what+" out of fstab", nil, slices.Concat(ramDisks, otherLines)))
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
	u.addRelease(u.record)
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
		u.addInstall("directories", "Give the server back its directories, so that it can remove them", misowned...)
	}
	drop := "DROP TABLESPACE " + quote.Identifier(u.Name) + ";"
	const title = "Drop the tablespace, with any temp files that crashed sessions left in it"
	u.plan.Add(provision.Step{ID: "drop", Title: title, Commands: []string{drop}},
		func(ctx context.Context, wait provision.Waiter) (string, error) {
			dirs, err := tablespaceDirs(u.Place)
			if err == nil {
				err = u.drain(wait).removeLeftovers(ctx, dirs...)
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
	found, err := u.readTriggers(ctx, u.Guard(), d)
	if err != nil {
		return err
	}
	if found.Installed() {
		u.addGuardRemoval(d)
	} else if found == guard.Untrusted {
		u.plan.Warn("The guard of database %s stays, since its owner is no superuser. See who made it, and drop it.", d.Name)
	}
	found, err = u.readTriggers(ctx, guard.Detour(u.Name), d)
	if found.Installed() {
		u.addDetourRemoval(d)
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
	settings, _ := u.StateDir.Settings() // fix reports a file that cannot be read
	for _, setting := range settings {
		database := lists.Find(u.Databases, func(d setup.Database) bool { return d.OID == setting.Database })
		if database == nil || !postmaster.SameFile(setting.DataDir, u.Process.DataDir) {
			continue
		}
		revert := advice.RevertLine(setting.Name, database.Name)
		u.plan.Note("The %s that fix set in database %s stays. To restore it, run %s", setting.Name, database.Name, revert)
	}
}
