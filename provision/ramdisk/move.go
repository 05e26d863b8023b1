package ramdisk

import (
	"context"
	"fmt"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// A move takes a setup out of an old version's directory. The old tablespace gets another name, a new one is set up under
// the name that temp_tablespaces has, and the old one is undone. So the setting never changes, and no statement fails.
type move struct {
	formerRecord *state.Setup // set if this plan begins the move
	rename       []string     // the statement, unless it has been run
}

// assumeMove changes what was observed into what the move leaves, so that the rest of setup sees a tablespace that is missing.
func (o *observer) assumeMove(spec Spec) error {
	record := o.Record()
	if record == nil {
		return nil
	}
	to := spec.Location
	if to == "" && !o.Standby && !spec.resizes() { // a resize may be urgent
		to = o.freeDefaultLocation()
	}
	if to != "" && o.PlaceAt(record.Location, record.Name).InOldVersionsDirectory() {
		to, err := resolveLocation(to)
		if err != nil || to == record.Location {
			return err
		}
		o.move.formerRecord = new(*record)
		record.MovedFrom, record.Location, record.OwnedFrom = record.Location, to, ""
		record.DataDir, record.SystemID = o.Process.DataDir, o.SystemID
	}
	old := o.TablespaceAt(record.MovedFrom)
	if old != nil && old.Name == record.Name {
		old.Name = fmt.Sprint("pgtempest_old_", old.OID)
		o.move.rename = []string{fmt.Sprintf("ALTER TABLESPACE %s RENAME TO %s;", quote.Identifier(record.Name), old.Name)}
	}
	return nil
}

func (s *setupPlanner) planEndOfMove(ctx context.Context, gaps setup.Gaps) error {
	former, moving := s.Former()
	if !moving {
		s.plan.Warn("The tablespace stays where it is, though %s. Run setup with no size and no location to move it.", gaps[0].Detail)
		return nil
	}
	s.plan.Warn("The tablespace moves from %s to %s, so that the old version's directory can be deleted.", former.Location, s.Location)
	return s.addFormerRemoval(ctx, former)
}

// addFormerRemoval removes all of a place that a setup has moved from, except its lines in fstab.
func (p planner) addFormerRemoval(ctx context.Context, former setup.Place) error {
	u := &undoPlanner{p.at(former), state.Setup{OwnedFrom: former.Location}}
	if err := u.checkNothingIsLostAnywhere(ctx); err != nil {
		return err
	}
	drops := u.Tablespace != nil && !u.Standby
	if drops {
		u.addDrain("Wait until no session uses the former tablespace", closedNow, u.Databases...)
	}
	err := u.addUnmount("Unmount the RAM disks of the former tablespace", u.OwnRAMDiskPaths())
	if err == nil && drops {
		err = u.planDrop()
	}
	if !u.Standby {
		u.addRelease(u.record)
	}
	return err
}

// formerRAMDisks are those of the place that this one is moving from.
func formerRAMDisks(place setup.Place) []string {
	if former, moving := place.Former(); moving {
		return former.OwnRAMDiskPaths()
	}
	return nil
}

// rememberMove keeps one record for the setup, and ends the move with the plan.
func (s *setupPlanner) rememberMove() {
	former, moving := s.Former()
	if !moving {
		return
	}
	remember, finish := s.plan.Remember, s.plan.Finish
	if begun := s.observer.move.formerRecord; begun != nil {
		s.plan.Remember = func(run state.Run) error {
			if err := remember(run); err != nil {
				return err
			}
			return s.StateDir.Forget(*begun)
		}
	}
	s.plan.Finish = func() error {
		if !s.Standby || former.Tablespace == nil { // a standby has it until its primary drops it
			s.record.MovedFrom = ""
		}
		return finish()
	}
}
