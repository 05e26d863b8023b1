//go:build regress

package ramdisk_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

// regressionFiles are run in this order, in one database. Some use what earlier ones made.
var regressionFiles = strings.Fields(`
	create_misc create_table create_type create_schema create_index create_index_spgist create_view create_table_like
	index_including index_including_gist btree_index hash_index gin gist spgist brin
	insert insert_conflict update delete returning merge copyselect
	constraints foreign_key inherit typed_table alter_table fast_default generated identity sequence domain enum rowtypes
	indexing hash_part partition_info partition_prune partition_join partition_aggregate
	temp select_into truncate cluster vacuum reloptions replica_identity namespace dependency drop_if_exists lock
	matview updatable_views select_views rules triggers
	transactions combocid portals prepare plancache with subselect rangefuncs create_procedure create_function_sql plpgsql`)

// The regression suite loads these tables from files that an ordinary role may not read.
const fillSQL = `DO $$ DECLARE name text; BEGIN
	FOREACH name IN ARRAY '{onek,onek2,tenk1,tenk2}'::text[] LOOP
		EXECUTE format('INSERT INTO %I SELECT i, i * 7 %% 1000, i %% 2, i %% 4, i %% 10, i %% 20, i %% 100,
			i, i, i, i, i * 2 + 1, i * 2, i, i, i %% 4
			FROM generate_series(0, 999) i', name);
	END LOOP; END $$`

var (
	// An error, the end of a result, or a command's tag with its count.
	outcomePattern = regexp.MustCompile(`(?m)^(psql:.*(ERROR|FATAL):.*|\(\d+ rows?\)|` +
		`(INSERT 0|UPDATE|DELETE|MERGE|SELECT|COPY|MOVE|FETCH) \d+)$`)
	oidPattern = regexp.MustCompile(`pg_(toast_)?temp_\d+|pg_toast_\d+|RI_ConstraintTrigger_\w+|OID \d+`)
)

// outcomes runs a file as the application.
func (r *rig) outcomes(path string) []string {
	script, err := os.Open(path)
	pgtest.Must(r.t, err)
	defer script.Close()
	psql := r.Command(r.t.Context(), "psql", "-X", "-f", "-", "-d", r.AppString())
	psql.Stdin = script
	output, err := psql.CombinedOutput()
	if err != nil {
		r.t.Fatalf("%s: %v\n%s", path, err, output[max(0, len(output)-1000):])
	}
	return outcomePattern.FindAllString(oidPattern.ReplaceAllString(string(output), "N"), -1)
}

// PGTEMPEST_REGRESS_SQL names a copy of src/test/regress/sql from PostgreSQL 16.
func TestRegressionSQLEndsTheSameWithAndWithoutSetup(t *testing.T) {
	dir := os.Getenv("PGTEMPEST_REGRESS_SQL")
	if dir == "" {
		t.Fatal("set PGTEMPEST_REGRESS_SQL to a copy of PostgreSQL's src/test/regress/sql")
	}
	bare, inRAM := rigOn(t, pgtest.Start(t, "autovacuum = off")), rigOn(t, pgtest.Start(t, "autovacuum = off"))
	inRAM.setup(ramdisk.Spec{Size: 256 * mib})
	inRAM.wantSetUp()
	for _, r := range []*rig{bare, inRAM} {
		r.outcomes(filepath.Join(dir, "test_setup.sql"))
		r.App().Exec(fillSQL)
	}
	var compared, failures int
	for _, name := range regressionFiles {
		path := filepath.Join(dir, name+".sql")
		want, got := bare.outcomes(path), inRAM.outcomes(path)
		if len(want) == 0 {
			t.Errorf("%s gave nothing to compare", name)
		}
		if !slices.Equal(got, want) {
			i := 0
			for i < min(len(got), len(want)) && got[i] == want[i] {
				i++
			}
			t.Errorf("%s differs from outcome %d:\nwith setup %q\nwithout    %q", name, i, got[i:min(i+3, len(got))], want[i:min(i+3, len(want))])
		}
		compared += len(want)
		failures += strings.Count(strings.Join(want, "\n"), "ERROR:")
	}
	t.Logf("%d files gave %d errors and %d row counts", len(regressionFiles), failures, compared-failures)
}
