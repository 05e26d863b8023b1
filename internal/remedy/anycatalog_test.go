package remedy_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/remedy"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// churnFunctions leaves about 20 MiB of dead rows in pg_proc, and few elsewhere.
const churnFunctions = `DO $$ DECLARE body text := (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 45) g); BEGIN
	FOR i IN 1..12000 LOOP
		EXECUTE format('CREATE OR REPLACE FUNCTION pg_temp.f%s() RETURNS text LANGUAGE sql AS %L', i % 100, 'SELECT ' || quote_literal(body));
	END LOOP; END $$`

func TestTempFunctionsBloatPgProc(t *testing.T) {
	t.Parallel()
	r := rigOn(t, pgtest.StartFresh(t, pgtest.BinDir(t), "autovacuum = off"))
	holder := r.App()
	holder.Exec("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	r.App().Exec(churnFunctions, "SELECT 1")
	s := r.finds(diagnose.CatalogBloat, "warning", "most of all in pg_proc")
	if len(s.Focused().Catalogs.Value) != 9 || s.Focused().Catalogs.Value[0].Name != "pg_class" {
		t.Errorf("the snapshot's catalogs have changed: %+v", s.Focused().Catalogs.Value)
	}
	r.finds(diagnose.VacuumHeldBack, fmt.Sprint("pid ", holder.PID))
	holder.Close()

	standby := pgtest.Empty(t, pgtest.BinDir(t))
	standby.Run(filepath.Join(pgtest.BinDir(t), "pg_basebackup"), "-D", standby.DataDir(), "-R", "-c", "fast", "--no-sync", "-d",
		r.AdminString())
	standby.Configure()
	standby.Up()
	f, _ := findingIn(rigOn(t, standby).finds(diagnose.CatalogBloat, "pg_proc", "primary"), diagnose.CatalogBloat)
	if f.Fixable || strings.Contains(strings.ToLower(text(f)), "vacuum") {
		t.Errorf("a standby is told to vacuum:\n%s", text(f))
	}

	r.fix(r.finds(diagnose.CatalogBloat), diagnose.CatalogBloat, remedy.Options{Rewrite: true})
	r.clears(diagnose.CatalogBloat)
}

func TestACatalogThatIsLargeWithLiveRowsIsNotBloated(t *testing.T) {
	r := start(t, "autovacuum = off")
	r.sql(`DO $$ BEGIN FOR i IN 1..15000 LOOP
			EXECUTE format('CREATE FUNCTION f%s(int, text, date, numeric, int8, bool, text, text) RETURNS int LANGUAGE sql AS ''SELECT 1''', i);
		END LOOP; END $$`,
		// One row owns most of pg_proc's TOAST table.
		`DO $$ BEGIN EXECUTE format('CREATE FUNCTION huge() RETURNS int LANGUAGE sql AS %L',
			'SELECT 1 -- ' || (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 400000) g)); END $$`,
		"SELECT lo_from_bytea(0, (SELECT string_agg(sha256(g::text::bytea), '') FROM generate_series(1, 200000) g))")
	s := r.look()
	pgtest.Must(t, lacks(s, diagnose.CatalogBloat))
	conn, err := connect.Dial(t.Context(), r.AdminString(), connect.Purpose{Name: "test"})
	pgtest.Must(t, err)
	defer conn.Close()
	for _, catalog := range []string{"pg_proc", "pg_largeobject"} {
		if !slices.ContainsFunc(s.Focused().Bloat.Value, func(b pgstat.Bloat) bool { return b.Catalog == catalog }) {
			t.Errorf("%s was not measured", catalog)
		}
		sampled, err := bloat.Measure(t.Context(), conn, catalog, units.MiB/2)
		pgtest.Must(t, err)
		for _, relation := range sampled.Relations {
			if relation.Bytes >= 2*relation.Compact && relation.Bytes-relation.Compact >= units.MiB {
				t.Errorf("a sample takes %+v for bloated", relation)
			}
		}
	}
}
