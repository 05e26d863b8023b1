package provision

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

const undoTitle = "Move temp tables back to disk"

// PlanUndo plans moving temp tables back to disk, and removing all that setup
// made or took over. It never ends a session: the plan waits for them, and
// fails, naming them, if they keep their tables.
func (t Target) PlanUndo(ctx context.Context) (*Plan, error) {
	return t.plan(ctx, "undo", func(ctx context.Context, db *lazyConn) (*Plan, error) {
		o, err := t.observe(ctx, db)
		if err != nil {
			return nil, err
		}
		if o.Record() == nil {
			return nothingToUndo(ctx, o)
		}
		u, err := newUndoPlanner(ctx, o, undoTitle)
		if err != nil {
			return nil, err
		}
		return u.plan, u.planAll(ctx)
	})
}

func nothingToUndo(ctx context.Context, o *observer) (*Plan, error) {
	plan := &Plan{Title: undoTitle}
	places, err := o.existingPlaces(ctx, "")
	for _, place := range places {
		plan.warn("Tablespace %s has a setup that pgtempest did not make on this host. To remove it, take it over with setup, then run undo.", place.Name)
	}
	return plan, err
}

// An undoPlanner takes nothing away until new temp tables go elsewhere, and
// every transaction that could still make one in RAM has ended.
type undoPlanner struct {
	setup.Place
	target Target
	db     *lazyConn
	plan   *Plan
	record state.Setup
}

func newUndoPlanner(ctx context.Context, o *observer, title string) (*undoPlanner, error) {
	record := *o.Record()
	location, err := resolveLocation(record.Location)
	if err != nil {
		return nil, err
	}
	u := &undoPlanner{Place: o.PlaceAt(location, record.Name), target: o.target, db: o.db, record: record}
	u.Stored, u.record.DataDir = &record, o.Process.DataDir
	u.plan = newRecordedPlan(u.Place, title, &u.record)
	if err := cmp.Or(o.target.checkPrivileges(), checkNotShared(u.Place)); err != nil {
		return nil, err
	}
	return u, checkServersView(ctx, o.db, u.Place)
}

func (u *undoPlanner) planAll(ctx context.Context) error {
	ramDisks := slices.DeleteFunc(u.RAMDiskPaths(), func(path string) bool { return u.UsedByNeighbour(filepath.Dir(path)) })
	users, err := u.users(ctx)
	if err != nil {
		return err
	}
	if err := u.checkNothingIsLost(ctx, users, ramDisks); err != nil {
		return err
	}
	if err := u.planLeaving(ctx); err != nil {
		return err
	}
	if err := u.planHost(ramDisks); err != nil {
		return err
	}
	if u.Standby {
		u.plan.add(Step{ID: "forget", Title: "Forget the setup"}, func(context.Context, waiter) (string, error) { return "", nil })
		u.plan.note("%s stays: this standby needs it for as long as it may replay the tablespace's creation.", u.Location)
	} else if err := u.planServer(ctx); err != nil {
		return err
	}
	u.planSELinux(ctx)
	u.addClosingNotes()
	save := u.plan.remember
	u.plan.remember = func(run *state.Run) error {
		if run == nil {
			return u.StateDir.Forget(u.record)
		}
		return save(run)
	}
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
	dependent, err := values[uint32](ctx, u.db, anyDatabase,
		`select distinct dbid from pg_shdepend where refclassid = 'pg_tablespace'::regclass and refobjid = $1`, u.Tablespace.OID)
	return slices.DeleteFunc(slices.Clone(u.Databases), func(d setup.Database) bool {
		return !slices.Contains(dirs, u.PathOf(d)) && !slices.Contains(dependent, d.OID) && u.StoredDatabase(d) == nil && d.Tablespace != u.Tablespace.OID
	}), err
}

func (u *undoPlanner) checkNothingIsLost(ctx context.Context, databases []setup.Database, ramDisks []string) error {
	if err := checkNothingPermanent(ctx, u.db, u.Place, databases...); err != nil {
		return err
	}
	for _, path := range ramDisks {
		if permanent, err := setup.HoldsPermanentData(ctx, path); err != nil {
			return err
		} else if permanent && (u.Tablespace == nil || u.DatabaseAt(path) == nil) {
			return refuse("copy them elsewhere if they matter, delete them, then run this again",
				"%s holds files of permanent tables that this server does not know", path)
		}
	}
	return nil
}

func (u *undoPlanner) planLeaving(ctx context.Context) error {
	if u.Standby && u.Patroni {
		// Its configuration is the whole cluster's. A standby makes no temp tables, so it can do without the change.
		return nil
	}
	if err := (&switcher{Place: u.Place, db: u.db, plan: u.plan}).planOff(ctx); err != nil || u.Tablespace == nil {
		return err
	}
	u.record.Logins = u.Logins()
	planFullDrain(u.plan, u.db, u.Place, &u.record) // on a standby, a spill would hold up the replay of the drop
	if u.Standby {
		return nil
	}
	return planRevoke(ctx, u.plan, u.db, u.Place)
}

func (u *undoPlanner) planHost(ramDisks []string) error {
	if err := planUnmount(u.plan, u.db, "Unmount the RAM disk", ramDisks); err != nil {
		return err
	}
	return planFstabEdit(u.plan, u.Place, "Take the RAM disk out of fstab", nil, ramDisks)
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
		u.plan.warn("Run undo on each standby first. One that still has its RAM disk pauses replay at DROP TABLESPACE, "+
			"and then cancels all its queries. The WAL goes to: %s.", listed(replicas))
	}
	if len(replicas) > 0 {
		u.plan.note("A restore that replays the tablespace's creation still needs %s to exist.", u.Location)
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
		planInstall(u.plan, u.Place, Step{ID: "directories", Title: "Give the server back its directories, so that it can remove them"}, misowned...)
	}
	drop := "DROP TABLESPACE " + quote.Identifier(u.Name) + ";"
	u.plan.add(Step{ID: "drop", Title: "Drop the tablespace, with any temp files that crashed sessions left in it", Commands: []string{drop}},
		func(ctx context.Context, wait waiter) (string, error) {
			if err := removeLeftovers(ctx, u.db, wait, u.Place); err != nil {
				return "", err
			}
			return "", u.db.exec(ctx, anyDatabase, drop)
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
		text := fmt.Sprintf("Undo cannot reach these databases: %s. A guard there stays, and does no harm. To remove it, run this there later: "+
			"DROP SCHEMA IF EXISTS %s, %s CASCADE;", strings.Join(unreached, ", "), u.Guard().Schema, guard.Detour(u.Name).Schema)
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
		u.plan.warn("Schema %s in database %s stays, since its owner is no superuser. See who made it, and drop it.", u.Guard().Schema, d.Name)
	}
	if found, err = readTriggers(ctx, u.db, guard.Detour(u.Name), d); found.Installed() {
		planDetourRemoval(u.plan, u.db, u.Place, d)
	}
	return err
}

func (u *undoPlanner) addClosingNotes() {
	base, names := u.Setting.Base, u.Names()
	if base != nil && base.Value.Has(names...) && !u.Patroni {
		u.plan.note("%s line %d still names %s. Delete that line, then run ALTER SYSTEM RESET temp_tablespaces.", base.File, base.Line, u.Name)
	}
	if former := u.record.FormerSetting; former != "" && (base == nil || string(base.Value.Without(names...)) != former) {
		u.plan.note("Before setup, temp_tablespaces was %s. Set it again if you still want it.", former)
	}
	if service, err := u.target.service(); err == nil && service.name.Configured() {
		u.plan.note("%s goes on recording. To remove it: pgtempest watch --disable -p %d", service.name, service.address.Port)
	}
}
