package remedy_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/remedy"
)

var stormOfOne = storm.Client{Name: "erp", Habit: storm.Pooled(3, 10), Pause: 5 * time.Millisecond}

// manyIndexes is the habit of stormOfOne with 16 relations to a table, and not 4. It is for a finding that needs
// a rate of relations, which a starved machine with its few round trips would not reach.
func manyIndexes(round int) []string {
	const tables = 3
	statements := storm.Pooled(tables, 10)(round)
	if round < tables {
		statements[0] += strings.Repeat(fmt.Sprintf("; CREATE INDEX ON t_%d (id)", round), 12)
	}
	return statements
}

var briskStorm = storm.Client{Name: "erp", Habit: manyIndexes, Pause: 5 * time.Millisecond}

func (r *rig) wantNoWarning() {
	r.t.Helper()
	s := r.look()
	for _, f := range diagnose.Findings(s) {
		if f.Severity > diagnose.Info {
			r.t.Errorf("a healthy server gets %s:\n%s", f.ID, text(f))
		}
	}
	for id, why := range diagnose.Unchecked(s) {
		if !strings.Contains(why.Reason, "LockManager") {
			r.t.Errorf("%s was not checked: %s", id, why.Reason)
		}
	}
}

// commit_delay stands in for a slow disk: the others queue for WAL while one sleeps.
var slowWAL = []string{"fsync = on", "commit_delay = 10000", "commit_siblings = 0"}

func TestAHealthyServerGetsNoWarning(t *testing.T) {
	r := start(t, slowWAL...)
	r.wantNoWarning()

	pgbench := filepath.Join(pgtest.BinDir(t), "pgbench")
	r.Run(pgbench, "-i", "-q", r.AppString())
	ctx, stop := context.WithCancel(t.Context())
	load := r.Command(ctx, pgbench, "-n", "-N", "-c", "8", "-T", "600", r.AppString())
	pgtest.Must(t, load.Start())
	defer func() { stop(); _ = load.Wait() }() // it ends by being killed
	pgtest.Until(t, "pgbench writes", func() bool { return ask[bool](r, "select count(*) > 0 from pgbench_history") })
	r.storm(storm.Client{Habit: storm.Pooled(1, 10), Pause: time.Second})
	r.wantNoWarning()
}

func TestAStormInRAMGetsNoWarning(t *testing.T) {
	r := start(t)
	r.setup(small)
	r.wantNoWarning()
	r.storm(stormOfOne)
	r.wantNoWarning()
}

func TestCommitsOfTempWorkWaitForWAL(t *testing.T) {
	r := start(t, slowWAL...)
	r.storm(slices.Repeat([]storm.Client{stormOfOne}, 5)...)
	r.finds(diagnose.WALFlushWaits, "warning", "SET LOCAL synchronous_commit", "erp (role erp_app")
}

func TestEachHabitIsToldApart(t *testing.T) {
	analyze := func(round int) []string {
		if round == 0 {
			return []string{"CREATE TEMP TABLE t AS SELECT 1 a, 2 b, 3 c, 4 d, 5 e, 6 f, 7 g, 8 h, 9 i, 10 j, 11 k, 12 l"}
		}
		return []string{"ANALYZE t"}
	}
	for name, habit := range map[string]storm.Habit{
		"CREATE and DROP": storm.CreateAndDrop, "TRUNCATE": manyIndexes, "ANALYZE": analyze,
		"ON COMMIT DELETE ROWS": storm.OnCommitDelete,
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			r.storm(storm.Client{Name: "ledger", Habit: habit, Pause: 3 * time.Millisecond})
			s := r.finds(diagnose.ChurnPattern, "churn is "+name, "from ledger")
			if _, onDisk := findingIn(s, diagnose.TempOnDisk); onDisk == (name == "ANALYZE") {
				t.Errorf("temp-on-disk is found: %t", onDisk)
			}
		})
	}
}

func TestStatementCountsComeFromATrustedSchemaOnly(t *testing.T) {
	r := start(t, "shared_preload_libraries = pg_stat_statements")
	r.sql("CREATE SCHEMA theirs AUTHORIZATION erp_app", "CREATE EXTENSION pg_stat_statements SCHEMA theirs")
	r.storm(briskStorm)
	shapes := new(r.look()).Focused().Shapes
	if !strings.Contains(shapes.Missing.Error(), "erp_app controls") {
		t.Errorf("the extension in the application's schema gave %+v", shapes)
	}
	r.Connect("postgres", pgtest.Superuser).Exec("CREATE EXTENSION pg_stat_statements")
	r.finds(diagnose.ChurnPattern, "TRUNCATE t_N -- ", "calls in pg_stat_statements")
}

func TestTempBuffersThatDoNotSuit(t *testing.T) {
	r := start(t, "temp_buffers = 1MB")
	big := r.App()
	big.Exec("CREATE TEMP TABLE big AS SELECT repeat('x', 1000) FROM generate_series(1, 3000)")
	r.finds(diagnose.TempBuffers, "info", fmt.Sprint("1 MiB is too small for the temp tables of pid ", big.PID))
	r.sql("ALTER ROLE erp_app SET temp_buffers = '1GB'")
	r.storm(briskStorm)
	r.finds(diagnose.TempBuffers, "warning", "1 GiB is too large", "can take up to")
}

// fewProcesses gives every version a lock table of the same size. PostgreSQL 18 always has room for 16 autovacuum workers.
const fewProcesses = "max_connections = 20\nautovacuum_max_workers = 16\nmax_worker_processes = 5\nmax_wal_senders = 0"

// untilLocks repeats a statement with a new number until its session has locked so many objects. Versions differ in how many it locks.
func untilLocks(locks int, statement string) string {
	return fmt.Sprintf(`DO $$ BEGIN FOR i IN 1..%d LOOP EXECUTE format('%s', i);
		EXIT WHEN (SELECT count(DISTINCT (relation, classid, objid)) FROM pg_locks WHERE pid = pg_backend_pid()) >= %[1]d;
		END LOOP; END $$`, locks, statement)
}

func TestTheLockTableFills(t *testing.T) {
	r := start(t, "max_locks_per_transaction = 20", fewProcesses)
	r.storm(stormOfOne)
	batch := r.App()
	batch.Exec("BEGIN", untilLocks(900, "CREATE TEMP TABLE b%s (id int PRIMARY KEY, note text)"))
	s := r.finds(diagnose.LockTableFilling, fmt.Sprintf("mostly by pid %d", batch.PID))
	r.fix(s, diagnose.LockTableFilling, remedy.Options{PID: batch.PID})
	r.clears(diagnose.LockTableFilling)
}

// It takes every core to provoke these waits, so this test runs alone.
func TestSessionsQueueForTheLockManager(t *testing.T) {
	r := rigOn(t, pgtest.Start(t, "max_locks_per_transaction = 128"))
	var tables, reads []string
	for i := range 80 {
		tables = append(tables, fmt.Sprintf("CREATE TEMP TABLE t%d (id int)", i))
		reads = append(reads, fmt.Sprintf("t%d", i))
	}
	lock := "DO $$ BEGIN FOR i IN 1..500 LOOP LOCK " + strings.Join(reads, ", ") + " IN SHARE MODE; COMMIT; END LOOP; END $$"
	r.storm(slices.Repeat([]storm.Client{{Name: "reports", Habit: func(round int) []string {
		if round == 0 {
			return []string{strings.Join(tables, ";")}
		}
		return []string{lock}
	}}}, 24)...)
	s := r.finds(diagnose.LockManagerWaits, "fast-path locks", "above all reports", "LOCK t0, t1")
	slots := map[bool]string{false: "16", true: "128"}[s.Server.Value.VersionNum >= 180000]
	pgtest.Must(t, shows(s, diagnose.LockManagerWaits, "gets "+slots+" fast-path"))
}
