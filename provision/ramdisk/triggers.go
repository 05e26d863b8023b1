package ramdisk

import (
	"context"
	"slices"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/provision"
)

func (s *setupPlanner) planGuards(ctx context.Context, gaps setup.Gaps) error {
	if !s.wanted.NoGuard {
		s.plan.Warnings = append(s.plan.Warnings, guard.Note)
	}
	for _, gap := range gaps {
		if s.wanted.NoGuard {
			s.addGuardRemoval(gap.Disk.Database)
			continue
		}
		if err := s.checkLanguage(ctx, gap.Disk.Database); err != nil {
			return err
		}
		statements := s.Guard().Install(gap.Found)
		s.plan.AddSQL(s.db.In(gap.Disk.Name), "guard", "Keep permanent tables and indexes out of RAM, in database "+gap.Disk.Name, statements...)
	}
	return nil
}

// checkLanguage installs nothing: an extension that setup made would be in the database's dumps.
func (p planner) checkLanguage(ctx context.Context, d setup.Database) error {
	installed, err := connect.Value[bool](ctx, p.db.In(d.Name), `select exists (select from pg_extension where extname = 'plpgsql')`)
	if err != nil || installed {
		return err
	}
	return provision.Refuse("run this there, or else give --no-guard", "the guard needs PL/pgSQL, which was dropped from database %q", d.Name).
		With("CREATE EXTENSION plpgsql;")
}

func (p planner) addGuardRemoval(d setup.Database) {
	p.addTriggerRemoval(provision.Step{ID: "unguard", Title: "Drop the guard in database " + d.Name}, p.Guard(), d)
}

// needsDetour reports whether sessions may be sending temp tables to the place. A standby makes none.
func needsDetour(place setup.Place) bool {
	return !place.Standby && (place.Setting.Names(place.Name) || len(place.Logins()) > 0)
}

// planDetours keeps new temp tables out of the directories that are about to be
// mounted on. The other databases go on using their RAM disks.
func (s *setupPlanner) planDetours(ctx context.Context, gaps setup.Gaps) error {
	if !needsDetour(s.Place) {
		return nil
	}
	disks := gaps.Disks()
	s.plan.Warn("New temp tables of %s go to the default tablespace until the RAM disk is mounted. If this stops on the way, "+
		"they stay there until setup is run again. No other database is affected.", lists.Brief(setup.Wanted{Disks: disks}.DatabaseNames()))
	for _, d := range disks {
		if err := s.addDetour(ctx, d.Database); err != nil {
			return err
		}
	}
	return nil
}

func (p planner) addDetour(ctx context.Context, d setup.Database) error {
	detour := guard.Detour(p.Name)
	found, err := p.readTriggers(ctx, detour, d)
	switch {
	case err != nil, found == guard.Current:
		return err
	case found == guard.Untrusted:
		return provision.Refuse("see who made it and drop it",
			"event trigger %s in database %q calls code of a role that is no superuser", detour.Schema, d.Name)
	}
	title := "Keep new temp tables of database " + d.Name + " out of the tablespace for now"
	p.plan.AddSQL(p.db.In(d.Name), "detour", title, detour.Install(found)...)
	return nil
}

func (s *setupPlanner) planEndOfDetours(_ context.Context, gaps setup.Gaps) error {
	if !needsDetour(s.Place) {
		gaps = gaps.Of(setup.DetourLeft)
	}
	for _, d := range gaps.Disks() {
		s.addDetourRemoval(d.Database)
	}
	return nil
}

func (p planner) addDetourRemoval(d setup.Database) {
	step := provision.Step{ID: "end-detour", Title: "Let new temp tables of database " + d.Name + " use the tablespace again"}
	p.addTriggerRemoval(step, guard.Detour(p.Name), d)
}

func (p planner) readTriggers(ctx context.Context, triggers guard.Triggers, d setup.Database) (guard.State, error) {
	conn, err := enter(ctx, p.db, d)
	if err != nil {
		return guard.Unknown, err
	}
	return triggers.Read(ctx, conn)
}

func (p planner) addTriggerRemoval(step provision.Step, triggers guard.Triggers, d setup.Database) {
	step.Commands = slices.Concat(triggers.DropTriggers(), triggers.DropSchema())
	p.plan.Add(step, func(ctx context.Context, wait provision.Waiter) (string, error) {
		if err := p.db.In(d.Name).Exec(ctx, triggers.DropTriggers()...); err != nil {
			return "", err
		}
		p.db.EndVisit()
		// A statement under way has already looked up the triggers, and will call the function.
		dropped, err := p.db.Now(ctx)
		if err == nil {
			err = p.drain(wait).awaitTransactions(ctx, dropped, d)
		}
		if err != nil {
			return "", err
		}
		return "", p.db.In(d.Name).Exec(ctx, triggers.DropSchema()...)
	})
}
