package remedy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/pgstat"
)

func (r *rig) neverSays(s pgstat.Snapshot, parts ...string) {
	r.t.Helper()
	for _, f := range diagnose.Findings(s) {
		for _, part := range parts {
			if strings.Contains(f.Remedy.String(), part) {
				r.t.Errorf("%s advises %q:\n%s", f.ID, part, text(f))
			}
		}
	}
}

func TestVacuumIsNoAdviceForALargePgClassOrAStandby(t *testing.T) {
	t.Parallel()
	r := rigOn(t, pgtest.StartFresh(t, pgtest.BinDir(t), "autovacuum = off"))
	r.storm(stormOfOne)
	r.finds(diagnose.ChurnPattern, "is TRUNCATE", "VACUUM them every 50 cycles")
	// Dead rows, as churn leaves them, in a fraction of the time.
	columns := ask[string](r, "select string_agg(attname, ', "+
		"' order by attnum) from pg_attribute where attrelid = 'pg_class'::regclass and attnum > 2")
	r.sql("BEGIN", "INSERT INTO pg_class SELECT g, 't_' || g, "+columns+" FROM pg_class, generate_series(1 << 30, "+
		"(1 << 30) + 30000) g WHERE relname = 'pg_am_oid_index'", "ROLLBACK")
	r.neverSays(r.finds(diagnose.ChurnPattern, "is TRUNCATE", "while pg_class is large"), "VACUUM them")

	standby := rigOn(t, pgtest.Empty(t, pgtest.BinDir(t)))
	r.Run("pg_basebackup", "-D", standby.DataDir(), "-R", "-c", "fast", "--no-sync")
	standby.Up()
	standby.neverSays(standby.finds(diagnose.CatalogBloat, "its primary"), "vacuum", "VACUUM", "pgtempest fix")
}

func TestLargerBuffersAreNoAdviceForAFullDisk(t *testing.T) {
	r := start(t, "temp_buffers = 1MB")
	r.MountByHand("fast", "8m")
	big := r.Admin()
	big.Exec("CREATE TEMP TABLE big AS SELECT repeat('x', 1000) FROM generate_series(1, 3000)")
	r.finds(diagnose.TempBuffers, "too small")
	big.Exec("INSERT INTO big SELECT repeat('x', 1000) FROM generate_series(1, 3500)")
	r.neverSays(r.finds(diagnose.RAMDiskFilling, "holds"), "temp_buffers")
}

func TestLocksOfPermanentTablesAreNotCalledTempTables(t *testing.T) {
	r := start(t, "max_locks_per_transaction = 10", fewProcesses)
	each := func(statement, then string) string {
		return fmt.Sprintf("DO $$ BEGIN FOR i IN 1..450 LOOP EXECUTE format('%s', i); %s; END LOOP; END $$", statement, then)
	}
	session := r.Admin()
	session.Exec("CREATE TEMP TABLE idle (id int)", "BEGIN", untilLocks(450, "CREATE TABLE new%s (id int)"))
	r.neverSays(r.finds(diagnose.LockTableFilling, "Commit more often"), "temp table")
	session.Exec("ROLLBACK", each("CREATE TABLE t%s (id int)", "COMMIT"), "BEGIN", each("LOCK t%s IN ACCESS SHARE MODE", "NULL"))
	r.neverSays(r.finds(diagnose.LockTableFilling, "only reads"), "temp table")
	session.Exec("COMMIT", "INSERT INTO t1 SELECT generate_series(1, 100000)")

	// Nothing reads what the dump writes, so it stops with its locks held.
	dump := r.Command(t.Context(), "pg_dump", r.AdminString())
	_, err := dump.StdoutPipe()
	pgtest.Must(t, err)
	pgtest.Must(t, dump.Start())
	t.Cleanup(func() { _ = dump.Wait() }) // the test's context kills it
	r.neverSays(r.finds(diagnose.LockTableFilling, "A dump locks every table"), "temp table", "Commit")
}
