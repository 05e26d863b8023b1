package fix

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
)

// PlanVacuum plans to vacuum system catalogs of the target's database, which
// blocks nobody. It makes their dead rows' space reusable, but gives little back.
func PlanVacuum(ctx context.Context, t provision.Target, catalogs []string) (*provision.Plan, error) {
	return t.Plan(ctx, "fix", func(ctx context.Context, db *provision.DB) (*provision.Plan, error) {
		conn, err := connForNamedCatalogs(ctx, t, db, catalogs)
		if err != nil {
			return nil, err
		}
		plan := &provision.Plan{Title: "Vacuum the catalogs of database " + conn.Database}
		for _, catalog := range catalogs {
			planVacuumOf(plan, db, provision.Step{ID: "vacuum", Title: "Vacuum " + catalog}, catalog, "VACUUM")
		}
		plan.Mark(state.Change{Name: state.ChangeVacuuming, Database: conn.Database})
		rewrite := advice.Command{Job: advice.Rewrite, Finding: "catalog-bloat", Database: conn.Database}
		plan.Note("In database %s, new rows now reuse the space of the dead ones. To give the rest back, run %s.", conn.Database, rewrite.Line())
		return plan, nil
	})
}

// PlanRewrite plans to rewrite system catalogs and their indexes at their true
// size. Each rewrite blocks the database while it runs.
//
// It never plans REINDEX, which waits for open transactions that have written
// to the catalog while it keeps them from going on.
func PlanRewrite(ctx context.Context, t provision.Target, catalogs []string) (*provision.Plan, error) {
	return t.Plan(ctx, "fix", func(ctx context.Context, db *provision.DB) (*provision.Plan, error) {
		conn, err := connForNamedCatalogs(ctx, t, db, catalogs)
		if err != nil {
			return nil, err
		}
		plan := &provision.Plan{Title: "Rewrite the catalogs of database " + conn.Database}
		var read, written int64
		for _, catalog := range catalogs {
			estimate, err := bloat.Measure(ctx, conn, catalog, 64*units.MiB)
			if err != nil {
				return nil, err
			}
			var compact int64
			for _, relation := range estimate.Relations {
				compact += relation.Compact
			}
			if err := checkRoom(ctx, conn, catalog, compact); err != nil {
				return nil, err
			}
			read, written = read+estimate.Relations[0].Bytes, written+compact
			planVacuumOf(plan, db, provision.Step{ID: "rewrite", Title: "Rewrite " + catalog + " and its indexes"}, catalog, "VACUUM FULL", "VACUUM")
		}
		plan.Mark(state.Change{Name: state.ChangeVacuuming, Database: conn.Database})
		plan.Warn("While a catalog is rewritten, new connections to database %s and most statements in it wait, on standbys too. "+
			"In all, this reads %s and writes about %s.", conn.Database, units.Bytes(read), units.Bytes(written))
		if slices.Contains(catalogs, "pg_shdepend") {
			plan.Warn("pg_shdepend is shared, so CREATE and DROP wait for its rewrite in every database.")
		}
		return plan, nil
	})
}

func connForNamedCatalogs(ctx context.Context, t provision.Target, db *provision.DB, catalogs []string) (*connect.Conn, error) {
	conn, err := catalogConn(ctx, t, db)
	if err != nil {
		return nil, err
	}
	strangers, err := connect.Values[string](ctx, conn, `
		select name from unnest($1::text[]) name
		where not exists (select from pg_class where relname = name::name and relnamespace = 'pg_catalog'::regnamespace and relkind = 'r')`,
		catalogs)
	if len(strangers) > 0 {
		return nil, provision.Refuse("name a table of pg_catalog", "%.80q is not a system catalog", strangers[0])
	}
	return conn, err
}

// planVacuumOf runs the verbs in turn. A rewrite needs a plain VACUUM after it, or the server goes on counting its dead rows.
func planVacuumOf(p *provision.Plan, db *provision.DB, step provision.Step, catalog string, verbs ...string) {
	name := "pg_catalog." + quote.Identifier(catalog)
	step.Commands = slices.Concat(impatience, lists.Map(verbs, func(verb string) string { return verb + " " + name + ";" }))
	p.Add(step, func(ctx context.Context, wait provision.Waiter) (string, error) {
		conn, err := db.Open(ctx)
		if err != nil {
			return "", err
		}
		var sizes []int64
		measure := func() error {
			size, err := connect.Value[int64](ctx, conn, `select pg_total_relation_size($1::text::regclass)`, name)
			sizes = append(sizes, size)
			return err
		}
		if err := db.Exec(ctx, impatience...); err != nil {
			return "", err
		}
		attempts, done := []func() error{measure}, ""
		for _, verb := range verbs {
			attempts = append(attempts, func() error {
				_, err := conn.Exec(ctx, verb+" "+name)
				if err == nil {
					done = cmp.Or(done, "finished "+verb+" of "+catalog)
				}
				return err
			})
		}
		for _, attempt := range append(attempts, measure) {
			if err := retry(ctx, wait, "a moment when nobody has a lock on "+catalog, attempt); err != nil {
				return "", provision.Partly(err, done)
			}
		}
		return fmt.Sprintf("%s before, %s after", units.Bytes(sizes[0]), units.Bytes(sizes[len(sizes)-1])), nil
	})
}

// retry rests after each refused lock, so that those who queued behind it catch up.
func retry(ctx context.Context, wait provision.Waiter, awaited string, attempt func() error) error {
	const rest = 700 * time.Millisecond
	return wait.Until(ctx, func() (string, error) {
		if err := attempt(); !gaveWay(err) {
			return "", err
		}
		time.Sleep(rest)
		return awaited, nil
	})
}

// checkRoom wants room for the new copy and its WAL, and some to
// spare, on the file systems of both: a full pg_wal stops the server.
func checkRoom(ctx context.Context, conn *connect.Conn, catalog string, compact int64) error {
	file, err := connect.Value[string](ctx, conn, `select pg_relation_filepath($1::text::regclass)`, catalog)
	if err != nil {
		return err
	}
	process, err := conn.Postmaster(ctx)
	if err != nil {
		return provision.Refuse("run pgtempest with sudo on the database host", "the server's free disk space cannot be checked from here")
	}
	const walSegments = 32 * units.MiB
	needed := 3*compact + walSegments
	for _, dir := range []string{filepath.Dir(file), "pg_wal"} {
		var stat unix.Statfs_t
		if err := unix.Statfs(process.Proc("cwd/"+dir), &stat); err != nil {
			return fmt.Errorf("the free space in %s cannot be read: %w", filepath.Join(process.DataDir, dir), err)
		}
		if free := int64(stat.Bavail) * stat.Bsize; free < needed {
			return provision.Refuse("make room there first", "rewriting %s needs %s free in %s, which has %s",
				catalog, units.Bytes(needed), filepath.Join(process.DataDir, dir), units.Bytes(free))
		}
	}
	return nil
}
