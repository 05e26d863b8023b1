package fix

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/orphans"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/internal/observe"
)

// PlanDropOrphans plans to drop the temp tables that sessions which have ended
// left in the target's database. It never drops one that a live session might own.
func PlanDropOrphans(ctx context.Context, t provision.Target) (*provision.Plan, error) {
	return t.Plan(ctx, "fix", func(ctx context.Context, db *provision.DB) (*provision.Plan, error) {
		conn, err := catalogConn(ctx, t, db)
		if err == nil {
			err = observe.CheckSharesNothing(ctx, db)
		}
		if err != nil {
			return nil, err
		}
		schemas, err := orphans.Find(ctx, conn)
		if err != nil {
			return nil, err
		}
		plan := &provision.Plan{Title: "Drop the orphaned temp tables of database " + conn.Database}
		for _, schema := range schemas {
			// Newest first, since tables mostly depend on older ones. The witness must stand to the last.
			tables, err := connect.Rows[orphan](ctx, conn, `
				select c.oid, format('%I.%I', nspname, relname) from pg_class c join pg_namespace n on n.oid = relnamespace
				where nspname = $1 and relkind in ('r', 'p') order by c.oid = $2, c.oid desc`, schema.Name, schema.Witness)
			if err != nil {
				return nil, err
			}
			step := provision.Step{ID: "drop-orphans", Title: fmt.Sprintf("Drop %s of %s", units.Plural(int64(len(tables)), "table"), schema.Name)}
			for batch := range slices.Chunk(tables, orphansAtOnce) {
				step.Commands = append(step.Commands, "DROP TABLE "+orphanNames(batch, "")+";")
			}
			plan.Premises = append(plan.Premises, fmt.Sprint(tables))
			plan.Add(step, func(ctx context.Context, _ provision.Waiter) (string, error) {
				return dropOrphans(ctx, db, schema, tables)
			})
		}
		return plan, nil
	})
}

// orphansAtOnce keeps well within the lock table, whose overflow is a common cause of orphans.
const orphansAtOnce = 20

type orphan struct {
	OID  uint32
	Name string // quoted
}

func orphanNames(tables []orphan, prefix string) string {
	return strings.Join(lists.Map(tables, func(o orphan) string { return prefix + o.Name }), ", ")
}

func dropOrphans(ctx context.Context, db *provision.DB, schema orphans.Schema, tables []orphan) (string, error) {
	if err := db.Exec(ctx, impatience...); err != nil {
		return "", err
	}
	conn, err := db.Open(ctx)
	if err != nil {
		return "", err
	}
	dropped := 0
	for batches := slices.Collect(slices.Chunk(tables, orphansAtOnce)); len(batches) > 0; {
		batch := batches[0]
		batches = batches[1:]
		switch done, err := dropIfOrphaned(ctx, conn, schema, batch); {
		case err != nil:
			return "", provision.Partly(err, "dropped "+units.Plural(int64(dropped), "table"))
		case done:
			dropped += len(batch)
		case len(batch) > 1: // one of them may be to blame
			batches = append(slices.Collect(slices.Chunk(batch, 1)), batches...)
		}
	}
	result := fmt.Sprintf("dropped %s of %s", units.Count(int64(dropped)), units.Count(int64(len(tables))))
	if dropped < len(tables) {
		result += "; the rest are gone already, may be in use, or have views or other objects that depend on them"
	}
	return result, nil
}

// dropIfOrphaned judges the tables again once it has locked them: slots and
// names are reused. It never cascades, since a permanent object can depend on a temp table.
func dropIfOrphaned(ctx context.Context, conn *connect.Conn, schema orphans.Schema, tables []orphan) (dropped bool, err error) {
	const undefinedTable, dependentsExist, wrongKind = "42P01", "2BP01", "42809"
	// Each check must see what was committed before it, whatever the database's default.
	tx, err := conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	if err != nil {
		return false, err
	}
	defer func() {
		_ = tx.Rollback(ctx) // it has no effect after a commit
		if gaveWay(err) || connect.HasCode(err, undefinedTable, dependentsExist, wrongKind) {
			dropped, err = false, nil
		}
	}()
	// Asked before the lock too, so that a live session's table is not even locked.
	if same, err := stillNamed(ctx, conn, tables); err != nil || !same {
		return false, err
	}
	lock := "LOCK TABLE " + orphanNames(tables, "ONLY ") + " IN ACCESS EXCLUSIVE MODE NOWAIT"
	if _, err := tx.Exec(ctx, lock); err != nil {
		return false, err
	}
	if same, err := stillNamed(ctx, conn, tables); err != nil || !same {
		return false, err
	}
	still, err := orphans.Among(ctx, conn, []orphans.Schema{schema})
	if err != nil || len(still) == 0 {
		return false, err
	}
	if _, err := tx.Exec(ctx, "DROP TABLE "+orphanNames(tables, "")); err != nil {
		return false, err
	}
	return true, tx.Commit(ctx)
}

func stillNamed(ctx context.Context, conn *connect.Conn, tables []orphan) (bool, error) {
	return connect.Value[bool](ctx, conn,
		`select bool_and(to_regclass(name)::oid is not distinct from id) from unnest($1::text[], $2::oid[]) t(name, id)`,
		lists.Map(tables, func(o orphan) string { return o.Name }), lists.Map(tables, func(o orphan) uint32 { return o.OID }))
}
