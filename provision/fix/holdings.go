package fix

import (
	"context"
	"fmt"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/temptables"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
)

// holdings are the temp tables of a session that is to be ended.
type holdings struct {
	database string
	tables   temptables.Tables
	locks    temptables.Locks
	known    bool
}

// holdings are not known if the tables cannot be read. That must not keep a
// session from being ended: it may be the one that locks the catalog.
func (s Session) holdings(ctx context.Context, db *provision.DB, database string) holdings {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	defer db.Close()
	h := holdings{database: database}
	conn, err := db.In(database).Open(ctx)
	if err != nil {
		return h
	}
	list, err := db.OtherBackends(ctx)
	session := backendOf(list, s.PID, s.Started)
	if err != nil || session == nil || session.MinSlot != session.MaxSlot {
		return h
	}
	if h.tables, err = temptables.Of(ctx, conn, *session); err == nil {
		h.locks, err = temptables.LocksToDrop(ctx, conn, *session)
	}
	h.known = err == nil
	return h
}

func (h holdings) nextStep() string {
	return advice.Command{Job: advice.Fix, Finding: "orphaned-temp-tables", Database: h.database}.Line()
}

func (h holdings) warn(p *provision.Plan) {
	if !h.known {
		p.Warn("Its temp tables cannot be counted, so it cannot be checked that they go. " +
			"A session with very many can run out of locks, and leave them.")
	} else if h.locks.Needed > h.locks.Capacity {
		p.Warn("This may free nothing. To drop its %s the session needs %s at once, and the lock table has room for about %s. "+
			"Other sessions can get \"out of shared memory\" at that moment. If the tables stay, drop them with %s",
			units.Plural(int64(len(h.tables)), "temp table"), units.Plural(h.locks.Needed, "lock"), units.Count(h.locks.Capacity), h.nextStep())
	}
}

// freed checks that the tables have gone with their session. Its result continues a sentence.
func (h holdings) freed(ctx context.Context, db *provision.DB) (string, error) {
	if !h.known {
		return "; whether it left temp tables is unknown: pgtempest doctor looks for them", nil
	}
	if len(h.tables) == 0 {
		return "", nil
	}
	before := units.Plural(int64(len(h.tables)), "temp table") + " in " + h.database
	left, err := connect.Value[int64](ctx, db.In(h.database), `select count(*) from pg_class where oid = any($1)`,
		lists.Map(h.tables, func(t temptables.Table) uint32 { return t.OID }))
	switch {
	case err != nil: // a session that it had blocked may now lock the catalog
		return fmt.Sprintf("; whether its %s went too is unknown: %v", before, err), nil
	case left > 0:
		return "", fmt.Errorf("%w: the session has ended, but could not drop its tables, most likely for lack of locks.\n"+
			"Before: %s. After: %s.\nNext: run %s", provision.ErrNotCured, before, units.Count(left), h.nextStep())
	}
	return "; " + before + " before, none after", nil
}
