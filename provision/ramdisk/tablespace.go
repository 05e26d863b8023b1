package ramdisk

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
)

// checkpointSQL follows CREATE TABLESPACE. Crash recovery that replays the
// statement stops for good if the location is gone, or is not the server's.
const checkpointSQL = "CHECKPOINT;"

func (s *setupPlanner) planTablespace(ctx context.Context, _ setup.Gaps) error {
	if err := s.planClearing(ctx); err != nil {
		return err
	}
	create := slices.Concat(s.observer.move.rename, []string{
		fmt.Sprintf("CREATE TABLESPACE %s LOCATION %s;", quote.Identifier(s.Name), quote.Literal(s.Location)),
		labelSQL(s.Place, s.wanted), checkpointSQL,
	})
	s.plan.AddSQL(s.db, "tablespace", "Create the tablespace, and checkpoint (a burst of writes)", create...)
	return nil
}

func (s *setupPlanner) planMissedCheckpoint(context.Context, setup.Gaps) error {
	if !s.NeedsCreating() && s.stoppedAt("tablespace", "checkpoint") {
		s.plan.AddSQL(s.db, "checkpoint", "Checkpoint the new tablespace (a burst of writes)", checkpointSQL)
	}
	return nil
}

// planClearing removes a version directory that no tablespace owns, since
// CREATE TABLESPACE refuses one. A crash or an early promotion leaves it.
func (s *setupPlanner) planClearing(ctx context.Context) error {
	found, err := ownershipOf(s.VersionDir())
	if err != nil || found == nil {
		return err
	}
	dirs, err := tablespaceDirs(s.Place)
	if err != nil {
		return err
	}
	foreign := s.isNewHere() || s.UsedByNeighbour(s.VersionDir())
	for _, dir := range dirs {
		permanent, err := setup.HoldsPermanentData(ctx, dir)
		foreign = foreign || permanent
		if err != nil {
			return err
		}
	}
	if foreign {
		return provision.Refuse("run setup with another --location", "%s is, or was, another server's tablespace", s.VersionDir())
	}
	paths := lists.Map(s.wanted.Disks, func(d setup.Disk) string { return d.Path })
	if err := s.addUnmount("Unmount the RAM disk while the tablespace is created", paths); err != nil {
		return err
	}
	line := quote.Shell("find", s.VersionDir(), "-type", "d", "-empty", "-delete")
	s.plan.Do("clear", "Remove the empty directories of a former tablespace", []string{line}, func(context.Context) error {
		_, err := removeIfEmpty(s.VersionDir(), 1)
		return err
	})
	return nil
}

// tablespaceDirs lists the directories of databases, and that of spills.
func tablespaceDirs(place setup.Place) ([]string, error) {
	names, err := namesIn(place.VersionDir())
	names = slices.DeleteFunc(names, func(name string) bool { return name != spillDir && setup.OIDOf(name) == 0 })
	return lists.Map(names, func(name string) string { return filepath.Join(place.VersionDir(), name) }), err
}

func labelSQL(place setup.Place, w setup.Wanted) string {
	return fmt.Sprintf("COMMENT ON TABLESPACE %s IS %s;", quote.Identifier(place.Name), quote.Literal(place.Comment(w)))
}

func (s *setupPlanner) planLabel(context.Context, setup.Gaps) error {
	s.addLabel(s.wanted)
	return nil
}

func (p planner) addLabel(w setup.Wanted) {
	p.plan.AddSQL(p.db, "label", "List the RAM disks in the tablespace's comment, for standbys and restored servers", labelSQL(p.Place, w))
}
