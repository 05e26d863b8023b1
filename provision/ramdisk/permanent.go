package ramdisk

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
)

// permanentIn names the permanent and unlogged objects that some databases have
// in the tablespace, and gives the statements that move them out.
func (p planner) permanentIn(ctx context.Context, databases []setup.Database) (names, moves []string, err error) {
	if p.Tablespace == nil {
		return nil, nil, nil
	}
	for _, d := range databases {
		if d.Tablespace == p.Tablespace.OID {
			names = append(names, "the whole of database "+d.Name)
			moves = append(moves, fmt.Sprintf("ALTER DATABASE %s SET TABLESPACE pg_default;", quote.Identifier(d.Name)))
			continue
		}
		conn, err := enter(ctx, p.db, d)
		if err != nil {
			continue // its files, if it has any, still stop an unmount
		}
		strays, err := guard.Strays(ctx, conn, p.Tablespace.OID)
		if err != nil {
			return nil, nil, err
		}
		for _, stray := range strays {
			names = append(names, fmt.Sprintf("%s in database %s", stray.Name, d.Name))
			moves = append(moves, fmt.Sprintf("%s -- in database %q", stray.Statement, d.Name))
		}
	}
	return names, moves, nil
}

// checkNothingPermanent refuses to mount over, or unmount beneath, permanent data.
func (p planner) checkNothingPermanent(ctx context.Context, databases ...setup.Database) error {
	names, moves, err := p.permanentIn(ctx, databases)
	if len(names) == 0 {
		return err
	}
	return provision.Refuse("move it out or drop it, then run this again",
		"tablespace %q holds permanent data that this would lose: %s", p.Name, lists.Brief(names)).With(moves...)
}

func (s *setupPlanner) warnOfPermanentData(ctx context.Context) error {
	mounted := slices.DeleteFunc(slices.Clone(s.wanted.Disks), func(d setup.Disk) bool { return d.Mounted == nil })
	names, moves, err := s.permanentIn(ctx, databasesOf(mounted))
	if len(names) > 0 {
		s.plan.Warn("Permanent data is in RAM, and the next reboot loses it: %s. Move it now, starting with: %s", lists.Brief(names), moves[0])
	}
	return err
}

func databasesOf(disks []setup.Disk) []setup.Database {
	return lists.Map(disks, func(d setup.Disk) setup.Database { return d.Database })
}

// enter does not try a database that is known to take no connections.
func enter(ctx context.Context, db *provision.DB, d setup.Database) (*connect.Conn, error) {
	if !d.Connectable {
		return nil, errors.New("it takes no connections")
	}
	return db.In(d.Name).Open(ctx)
}
