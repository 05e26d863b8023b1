package provision

import (
	"context"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/pgtempest/pgtempest/internal/state"
)

// PlanSetup plans what is missing for the temp tables of spec's databases to be
// in RAM, now and after a reboot. On a standby it prepares the host for a promotion.
func (t Target) PlanSetup(ctx context.Context, spec Spec) (*Plan, error) {
	return t.plan(ctx, "setup", t.setupMaker(spec, nil))
}

// setupMaker plans a setup. Proposals drift with the load, so the second plan
// is held to what the reviewed one decided.
func (t Target) setupMaker(spec Spec, reviewed *state.Setup) maker {
	return func(ctx context.Context, link *link) (*Plan, error) {
		site, err := t.observe(ctx, link)
		if err != nil {
			return nil, err
		}
		s := &setup{site: site, spec: spec, reviewed: reviewed}
		title := "Move temp tables to RAM"
		if site.server.Standby {
			title = "Prepare a standby to keep temp tables in RAM"
		}
		s.plan = site.newPlan(title, &s.record)
		for _, stage := range []func(context.Context) error{
			s.decidePlace, s.decideDisks, s.decideRecord,
			s.planTablespace, s.planGuards, s.planDisks, s.planUse, s.planEnd,
		} {
			if err := stage(ctx); err != nil {
				return nil, err
			}
		}
		s.plan.remake = t.setupMaker(spec, &s.record)
		return s.plan, nil
	}
}

// A setup is a plan in the making. Its order is what keeps the application
// safe: guard, mount, grant, set.
type setup struct {
	*site
	spec     Spec
	reviewed *state.Setup
	plan     *Plan

	record   state.Setup
	disks    []disk
	stale    []string // RAM disks of no database of this server
	diverted bool
}

func (s *setup) decidePlace(ctx context.Context) error {
	if _, err := s.settleLocation(s.spec); err != nil {
		return err
	}
	if s.server.Standby && s.tablespace == nil && s.stored == nil && s.spec.Location == "" {
		return refuse("run setup on the primary, which prints the command for its standbys",
			"this standby needs the same --location as its primary")
	}
	if err := s.checkLocation(ctx); err != nil {
		return err
	}
	return s.checkTwins()
}

// storedDatabase knows a database by name, which survives a restore, or else by
// directory, which survives a rename.
func (s *site) storedDatabase(d database) *state.Database {
	if s.stored == nil {
		return nil
	}
	if named := find(s.stored.Databases, func(stored state.Database) bool { return stored.Name == d.Name }); named != nil {
		return named
	}
	return find(s.stored.Databases, func(stored state.Database) bool { return stored.MountPath == s.pathOf(d) })
}

// chosenDatabases are those stored, those with a RAM disk made by hand, and the one asked for.
func (s *site) chosenDatabases(asked string) ([]database, error) {
	ramDisks := s.ramDisksIn(s.location)
	chosen := slices.DeleteFunc(slices.Clone(s.databases), func(d database) bool {
		return d.Name != asked && s.storedDatabase(d) == nil && !slices.Contains(ramDisks, s.pathOf(d)) || !d.Connectable
	})
	switch d := s.databaseNamed(asked); {
	case asked != "" && (d == nil || !d.Connectable):
		return nil, refuse("name another with -d", "database %.80q does not exist or takes no connections", asked)
	case len(chosen) == 0 && s.stored != nil:
		return nil, refuse("restore it, name another with -d, or run pgtempest undo", "the database that was set up is gone or takes no connections: %s",
			listed(mapped(s.stored.Databases, func(d state.Database) string { return d.Name })))
	case len(chosen) == 0:
		return []database{*s.databaseNamed(s.server.Database)}, nil
	}
	return chosen, nil
}

func (s *site) diskOf(d database) (_ disk, err error) {
	found := disk{database: d, path: s.pathOf(d)}
	if found.mounted, err = tmpfsOn(found.path); err == nil && found.mounted == nil && covering(s.mounts, found.path).Mountpoint == found.path {
		err = refuse("unmount it by hand once it is empty", "something other than a tmpfs is mounted on %s", found.path)
	}
	return found, err
}

func (s *setup) decideDisks(ctx context.Context) error {
	databases, err := s.chosenDatabases(s.spec.Database)
	if err != nil {
		return err
	}
	for _, database := range databases {
		d, err := s.diskOf(database)
		if err != nil {
			return err
		}
		if s.createsTablespace() {
			d.mounted = nil // whatever is there must make way
		}
		limits, err := s.limitsFor(ctx, s.plan, &d, s.askedSize(d))
		if err != nil {
			return err
		}
		s.disks = append(s.disks, d)
		s.record.Databases = append(s.record.Databases, state.Database{Name: d.Name, MountPath: d.path, Size: limits.Size, Inodes: limits.Inodes})
	}
	for _, path := range s.ramDisksIn(s.location) {
		if s.databaseAt(path) != nil || s.usedByNeighbour(filepath.Dir(path)) {
			continue
		}
		switch lasting, err := holdsLastingFiles(ctx, path); {
		case err != nil:
			return err
		case lasting:
			s.plan.warn("The RAM disk on %s belongs to no database of this server, but holds files of permanent tables, so it is left alone.", path)
		default:
			s.stale = append(s.stale, path)
		}
	}
	return s.checkMemory(ctx, s.plan, s.disks)
}

func (s *setup) askedSize(d disk) int64 {
	if s.reviewed != nil {
		if decided := find(s.reviewed.Databases, func(r state.Database) bool { return r.Name == d.Name }); decided != nil {
			return decided.Size
		}
	}
	if s.spec.Database == "" || s.spec.Database == d.Name {
		return s.spec.Size
	}
	return 0
}

func (s *setup) createsTablespace() bool { return s.tablespace == nil && !s.server.Standby }

func (s *setup) decideRecord(ctx context.Context) (err error) {
	databases := s.record.Databases
	if s.stored != nil {
		s.record = *s.stored
	} else {
		s.record.FormerSetting = string(s.setting.serverWide().without(s.name))
	}
	s.record.Name, s.record.Location, s.record.Databases = s.name, s.location, databases
	s.record.DataDir, s.record.ServerUID = s.process.DataDir, s.process.UID
	s.record.NoGuard = s.spec.NoGuard || s.record.NoGuard && !s.spec.Guard
	asked := s.spec.Roles
	if s.reviewed != nil {
		asked = append([]string{}, s.reviewed.Roles...)
	} else if len(asked) == 0 {
		asked = nil
	}
	s.record.Roles, err = s.settleRoles(ctx, s.plan, asked, s.disks)
	return err
}

func (s *setup) planTablespace(ctx context.Context) error {
	if err := s.planLocation(s.plan, &s.record); err != nil {
		return err
	}
	if err := s.planUnmount(s.plan, "Unmount the RAM disks that no database uses any more", s.stale); err != nil {
		return err
	}
	if s.createsTablespace() {
		if err := s.planCreate(ctx); err != nil {
			return err
		}
	}
	return s.planDirectories(s.plan, s.disks)
}

func (s *setup) planCreate(ctx context.Context) error {
	if err := s.checkReplayers(ctx, s.plan, s.spec.StandbysReady, s.disks); err != nil {
		return err
	}
	if err := s.planClearing(ctx); err != nil {
		return err
	}
	if err := s.divert(ctx); err != nil {
		return err
	}
	create := fmt.Sprintf("CREATE TABLESPACE %s LOCATION %s;", identifier(s.name), literal(s.location))
	s.plan.add(Step{ID: "tablespace", Title: "Create the tablespace", Commands: []string{create}}, s.link.sql(anyDatabase, create))
	if dataDisk, ours := covering(s.mounts, s.process.DataDir), covering(s.mounts, s.location); dataDisk.Major != ours.Major || dataDisk.Minor != ours.Minor {
		s.plan.warn("Sort and hash spills, and temp tables of other databases, move to the file system on %s, which is not the data directory's. Make sure that it has room.", ours.Mountpoint)
	}
	return nil
}

// planClearing removes a version directory that no tablespace owns, since
// CREATE TABLESPACE refuses one. A crash or an early promotion leaves it.
func (s *setup) planClearing(ctx context.Context) error {
	if found, err := ownershipOf(s.versionDir()); err != nil || found == nil {
		return err
	}
	dirs, err := s.tablespaceDirs()
	if err != nil {
		return err
	}
	foreign := s.stored == nil || s.usedByNeighbour(s.versionDir())
	for _, dir := range dirs {
		lasting, err := holdsLastingFiles(ctx, dir)
		if foreign = foreign || lasting; err != nil {
			return err
		}
	}
	if foreign {
		return refuse("choose another --location", "%s is, or was, another server's tablespace", s.versionDir())
	}
	if err := s.planUnmount(s.plan, "Unmount the RAM disk while the tablespace is created", mapped(s.disks, func(d disk) string { return d.path })); err != nil {
		return err
	}
	s.plan.add(Step{ID: "clear", Title: "Remove the empty directories of a former tablespace",
		Commands: []string{shell("find", s.versionDir(), "-type", "d", "-empty", "-delete")}},
		func(context.Context, waiter) (string, error) {
			_, err := removeIfEmpty(s.versionDir(), 1)
			return "", err
		})
	return nil
}

// divert keeps new temp tables out of the tablespace until it is ready for them.
func (s *setup) divert(ctx context.Context) error {
	if s.diverted || !s.setting.names(s.name) {
		return nil
	}
	s.diverted = true
	s.plan.warn("New temp tables go to the default tablespace until the RAM disk is mounted. If this stops on the way, they stay there until setup is run again.")
	return s.planSwitchOff(ctx, s.plan, "Keep new temp tables out of the tablespace for now")
}

func (s *setup) planGuards(ctx context.Context) error {
	if s.server.Standby {
		return nil // the primary's arrives by replication
	}
	for _, d := range s.disks {
		var err error
		if s.record.NoGuard {
			err = s.planUnguard(ctx, s.plan, d.database)
		} else {
			err = s.planGuard(ctx, s.plan, d.Name)
		}
		if err != nil {
			return err
		}
	}
	if s.record.NoGuard {
		s.plan.warn("Without the guard, %s can hold a permanent table, whose rows are lost at the next reboot with no error.", s.name)
	}
	return nil
}

func (s *setup) planDisks(ctx context.Context) error {
	var unmounted []database
	for _, d := range s.disks {
		if d.mounted == nil {
			unmounted = append(unmounted, d.database)
			continue
		}
		names, moves, err := s.lastingIn(ctx, d.database)
		if err != nil {
			return err
		}
		if len(names) > 0 {
			s.plan.warn("Data that is meant to last is in RAM, and the next reboot loses it: %s. Move it now, starting with: %s", listed(names), moves[0])
		}
	}
	if len(unmounted) > 0 && s.tablespace != nil {
		if err := s.checkNothingLasting(ctx, unmounted...); err != nil {
			return err
		}
		if !s.server.Standby { // where there are no temp tables
			if err := s.divert(ctx); err != nil {
				return err
			}
			s.planDrain(s.plan, unmounted...)
		}
	}
	if err := s.planFstab(s.plan, "Mount the RAM disk at every boot", s.fstabDisks(), s.stale); err != nil {
		return err
	}
	for _, d := range s.disks {
		s.planMount(s.plan, d)
	}
	return nil
}

// fstabDisks have the stored limits, whatever the live ones must stay at for now.
func (s *setup) fstabDisks() []disk {
	disks := slices.Clone(s.disks)
	for i, stored := range s.record.Databases {
		disks[i].want.Size, disks[i].want.Inodes = stored.Size, stored.Inodes
	}
	return disks
}

func (s *setup) planUse(ctx context.Context) error {
	now := s.setting
	if s.diverted {
		now = now.without(s.name)
	}
	if !s.server.Standby {
		missing, err := s.missingGrants(ctx, s.record.Roles)
		if err != nil {
			return err
		}
		if overrides, serverWide := now.obstacles(s.name, s.disks, s.record.Roles); len(missing) > 0 || len(overrides) > 0 || serverWide {
			for _, d := range s.disks {
				s.planProbe(s.plan, d)
			}
		}
		s.planGrant(s.plan, missing)
	}
	return s.planSwitchOn(ctx, s.plan, now, s.disks, s.record.Roles)
}

func (s *setup) planEnd(context.Context) error {
	if len(s.plan.Steps) == 0 && s.stored != nil && s.stored.Unfinished == nil && reflect.DeepEqual(s.record, *s.stored) {
		return nil
	}
	if s.server.Standby {
		s.plan.add(Step{ID: "confirm", Title: "Check that the server sees the RAM disk"}, func(ctx context.Context, _ waiter) (string, error) {
			for _, d := range s.disks {
				if err := s.confirmMount(ctx, d.path); err != nil {
					return "", err
				}
			}
			return "", nil
		})
		s.plan.note("This host is ready. The tablespace, the grant and the guard come from the primary. After a promotion, run setup here to prove it.")
		return s.checkPrivileges()
	}
	for _, d := range s.disks {
		s.planProof(s.plan, d, s.record.Roles)
	}
	if s.plan.has("mount", "grant", "set", "hand-over") {
		s.plan.note("Temp tables that exist already stay on disk, even after TRUNCATE: pooled connections move when they reconnect.")
		s.plan.note("A RAM disk cures neither catalog bloat nor LockManager waits.")
	}
	if s.plan.has("tablespace") {
		s.plan.note("Take a new base backup: a restore from an older one needs %s to exist. pg_basebackup onto this host now needs -T, and -Ft -D - no longer works.", s.location)
		s.plan.note("After pg_upgrade, or after restoring a database, run setup again. Run undo before pg_upgrade --swap.")
	}
	return s.checkPrivileges()
}
