package setup

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
)

// A Checker asks the server what a comparison needs beyond [Observed].
type Checker struct {
	// Visit runs queries in a database, or in any if the name is empty.
	Visit func(ctx context.Context, database string, queries func(context.Context, *connect.Conn) error) error
	// Remember is for how long a database's triggers need not be read again.
	Remember time.Duration

	seen map[triggersKey]triggers
}

type triggersKey struct {
	database uint32
	location string
}

type triggers struct {
	guard, detour guard.State
	at            time.Time
}

// Forget has every database read again.
func (c *Checker) Forget() { c.seen = nil }

func (c *Checker) triggersIn(ctx context.Context, p Place, d Database) (triggers, error) {
	key := triggersKey{d.OID, p.Location}
	last, ok := c.seen[key]
	if ok && time.Since(last.at) < c.Remember {
		return last, nil
	}
	found := triggers{at: time.Now()}
	err := c.Visit(ctx, d.Name, func(ctx context.Context, conn *connect.Conn) (err error) {
		if found.guard, err = p.Guard().Read(ctx, conn); err == nil {
			found.detour, err = guard.Detour(p.Name).Read(ctx, conn)
		}
		return err
	})
	if err != nil {
		return triggers{}, err
	}
	if c.seen == nil {
		c.seen = map[triggersKey]triggers{}
	}
	c.seen[key] = found
	return found, nil
}

// Places returns where the server has a setup: the stored one first, and then
// those that were made by hand or on another server of the cluster.
func (c *Checker) Places(ctx context.Context, o *Observed) (places []Place, err error) {
	record := o.Record()
	if record != nil {
		places = append(places, o.PlaceAt(record.Location, record.Name))
	}
	for _, t := range o.Tablespaces {
		p := o.PlaceAt(t.Location, t.Name)
		if record != nil && (t.Location == record.Location || t.Location == record.MovedFrom) {
			continue
		}
		guarded, err := c.guardedElsewhere(ctx, p)
		if err != nil {
			return nil, err
		}
		if len(guarded)+len(p.label().Sizes)+len(p.RAMDiskPaths())+len(p.wrongTmpfs()) > 0 {
			places = append(places, p)
		}
	}
	return places, nil
}

// guardedElsewhere finds the databases of a setup that another server made before
// there were labels. Only their guards tell, so it visits them all, if the place looks like one.
func (c *Checker) guardedElsewhere(ctx context.Context, p Place) (guarded []Database, err error) {
	likely := p.Tablespace != nil && (p.Name == DefaultName || p.Standby && p.Setting.Names(p.Name))
	if !likely || p.Stored != nil || len(p.label().Sizes)+len(p.RAMDiskPaths()) > 0 {
		return nil, nil
	}
	for _, d := range p.Databases {
		if !d.Connectable {
			continue
		}
		found, err := c.triggersIn(ctx, p, d)
		if err != nil {
			return nil, err
		}
		if found.guard == guard.Current || found.guard == guard.Outdated {
			guarded = append(guarded, d)
		}
	}
	return guarded, nil
}

// Wanted returns what a place should have if nobody asks for a change.
func (c *Checker) Wanted(ctx context.Context, p Place) (w Wanted, err error) {
	guarded, err := c.guardedElsewhere(ctx, p)
	if err != nil {
		return Wanted{}, err
	}
	for _, database := range p.Databases {
		if !p.IsSetUp(database) && !slices.Contains(guarded, database) {
			continue
		}
		if d, _ := p.DiskOf(database); database.Connectable {
			w.Disks = append(w.Disks, d)
		} else { // it may be closed only for a moment, and its sessions go on
			w.LeftAlone = append(w.LeftAlone, d)
		}
	}
	var roles []string
	switch {
	case p.Stored != nil:
		roles, w.NoGuard, w.NoService = p.Stored.Roles, p.Stored.NoGuard, p.Stored.NoService
	case p.Tablespace != nil:
		roles, w.NoGuard = p.Tablespace.Grantees, p.label().NoGuard
	}
	err = c.Visit(ctx, "", func(ctx context.Context, conn *connect.Conn) (err error) {
		w.Roles, err = ReadRoles(ctx, conn, roles)
		return err
	})
	return w, err
}
