package remedy_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/remedy"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/fix"
)

func TestBloatEstimateIsWithinAFifthOfVacuumFull(t *testing.T) {
	r := start(t, "autovacuum = off")
	conn, err := connect.Dial(t.Context(), r.AdminString(), connect.Purpose{Name: "test"})
	pgtest.Must(t, err)
	defer conn.Close()
	admin := r.Admin()
	for _, tables := range []int{0, 400} {
		r.App().Exec(fmt.Sprintf(`DO $$ BEGIN FOR i IN 1..%d LOOP
			EXECUTE format('CREATE TEMP TABLE document_lines_%%s (id int PRIMARY KEY, name text NOT NULL DEFAULT ''x'', amount numeric)', i);
			EXECUTE format('INSERT INTO document_lines_%%s SELECT g, md5(g::text), g FROM generate_series(1, 120) g; '
				'ANALYZE document_lines_%%1$s', i);
			IF i %% 4 = 0 THEN EXECUTE format('DROP TABLE document_lines_%%s', i); END IF;
			COMMIT; END LOOP; END $$`, tables))
		worst := 0.0
		for _, catalog := range new(r.look()).Focused().Catalogs.Value {
			estimate, err := bloat.Measure(t.Context(), conn, catalog.Name, bloat.Whole)
			pgtest.Must(t, err)
			admin.Exec("VACUUM FULL " + catalog.Name)
			for _, relation := range estimate.Relations {
				actual := pgtest.Value[int64](admin, "select pg_table_size($1::text::regclass)", relation.Name)
				off := math.Abs(float64(relation.Compact - actual))
				if off <= 8192 {
					continue // with three pages, one page is already a third
				}
				worst = max(worst, off/float64(actual))
				if off > 0.2*float64(actual) {
					t.Errorf("%s was put at %d bytes, and VACUUM FULL gave %d", relation.Name, relation.Compact, actual)
				}
			}
		}
		t.Logf("with %d tables made, the worst error is %.1f%%", tables, 100*worst)
	}
}

func TestBloatIsVacuumedAndRewrittenUnderAStorm(t *testing.T) {
	r := start(t, "autovacuum = off")
	r.bloat()
	r.storm()
	s := r.finds(diagnose.CatalogBloat, "warning", "pg_attribute is", "pg_attribute_relid_attnam_index is", "autovacuum is off")
	const file = "select pg_relation_filenode('pg_attribute')"
	before := ask[uint32](r, file)
	r.fix(s, diagnose.CatalogBloat, remedy.Options{})
	if ask[uint32](r, file) != before {
		t.Error("pg_attribute was rewritten without being asked")
	}
	pgtest.Until(t, "the vacuum is counted",
		func() bool { return ask[bool](r, "select pg_stat_get_vacuum_count('pg_attribute'::regclass) > 0") })

	// Somebody has a lock at first, and the application must not queue behind the rewrite for long.
	reader := r.Admin()
	reader.Exec("BEGIN", "LOCK pg_attribute IN ACCESS SHARE MODE")
	plan := r.plan(s, diagnose.CatalogBloat, remedy.Options{Rewrite: true})
	if !strings.Contains(strings.Join(plan.Warnings, ""), "new connections to database erp") {
		t.Errorf("the plan does not say what it blocks: %q", plan.Warnings)
	}
	var results string
	pgtest.Must(t, plan.Apply(t.Context(), func(p provision.Progress) {
		results += p.Detail + "\n"
		if p.State == provision.Waiting {
			reader.Exec("COMMIT")
		}
	}))
	size := ask[int64](r, "select pg_total_relation_size('pg_attribute')")
	if size > 4<<20 || !strings.Contains(results, "MiB before") || !strings.Contains(results, "has a lock") {
		t.Errorf("pg_attribute has %d bytes after:\n%s", size, results)
	}
}

func TestTheConsoleFindsBloatFromASampleAndStatusDoesNotLook(t *testing.T) {
	r := start(t, "autovacuum = off")
	r.bloat()
	m := r.watch(pgtest.Database)
	if first := <-m.Snapshots(); first.Focused().Bloat.Known() {
		t.Error("the first snapshot has scanned the catalogs")
	}
	pgtest.Eventually(t, func() error { return shows(<-m.Snapshots(), diagnose.CatalogBloat, "warning", "would be roughly") })
}

func TestARewriteNeedsFreeDisk(t *testing.T) {
	r := start(t)
	r.Stop(sandbox.Fast)
	wal, moved := filepath.Join(r.DataDir(), "pg_wal"), filepath.Join(r.Home, "wal")
	r.Run("/bin/mv", wal, moved)
	r.Run("/bin/mkdir", wal)
	pgtest.Must(t, unix.Mount("tmpfs", wal, "tmpfs", 0, "size=40m"))
	r.Run("/bin/cp", "-r", moved+"/.", wal)
	r.Up()
	_, err := fix.PlanRewrite(t.Context(), r.target, []string{"pg_class"})
	wantRefusal(t, err, "free in "+wal)
	_, err = fix.PlanVacuum(t.Context(), r.target, []string{"pg_class; select 1"})
	wantRefusal(t, err, "not a system catalog")
}

func TestASessionThatHoldsVacuumBackIsNamedAndEnded(t *testing.T) {
	r := start(t, "autovacuum = off")
	const snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"
	holder, abroad, late := r.App(), r.Connect("postgres", pgtest.Superuser), r.App()
	holder.Exec(snapshot)
	abroad.Exec(snapshot)
	r.bloat()
	late.Exec(snapshot)
	s := r.finds(diagnose.VacuumHeldBack, "warning", fmt.Sprintf("by pid %d of ", holder.PID), "idle in transaction")
	if pinning := diagnose.Pinning(diagnose.About(&s, pgtest.Database)); len(pinning) != 1 {
		t.Errorf("a snapshot in another database, or one newer than the dead rows, is blamed: %+v", pinning)
	}
	_, err := remedy.Plan(t.Context(), r.target, s, diagnose.CatalogBloat, remedy.Options{Rewrite: true})
	wantRefusal(t, err, fmt.Sprint("pid ", holder.PID))

	late.Close()
	r.storm()
	r.fix(r.finds(diagnose.VacuumHeldBack), diagnose.VacuumHeldBack, remedy.Options{})
	if r.alive(holder.PID) || !r.alive(abroad.PID) {
		t.Error("the wrong session was ended")
	}
	r.clears(diagnose.VacuumHeldBack)
}

func TestAHolderThatLetsGoAfterTheReviewIsNotEnded(t *testing.T) {
	r := start(t, "autovacuum = off")
	const snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"
	holder := r.session(snapshot)
	r.bloat()
	plan := r.plan(r.finds(diagnose.VacuumHeldBack), diagnose.VacuumHeldBack, remedy.Options{})
	for _, next := range []string{"COMMIT", snapshot} {
		holder.Exec(next)
		err := plan.Apply(t.Context(), nil)
		if err == nil || !strings.Contains(err.Error(), "no longer holds vacuum back") || !r.alive(holder.PID) {
			t.Errorf("after %s: got %v", next, err)
		}
	}
}

func TestEveryOtherKindOfHolderIsNamed(t *testing.T) {
	t.Parallel()
	r := rigOn(t, pgtest.StartFresh(t, pgtest.BinDir(t), "autovacuum = off", "max_prepared_transactions = 1", "wal_level = logical"))
	r.sql("SELECT pg_create_logical_replication_slot('forgotten', 'pgoutput')")
	standby := pgtest.Empty(t, pgtest.BinDir(t))
	standby.Run(filepath.Join(pgtest.BinDir(t), "pg_basebackup"), "-D", standby.DataDir(), "-R", "-c", "fast", "--no-sync", "-d",
		r.AdminString()+" application_name=reporting")
	standby.Configure("hot_standby_feedback = on", "wal_receiver_status_interval = 1s", "cluster_name = reporting")
	standby.Up()
	standby.App().Exec("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
	pgtest.Until(t, "feedback arrives", func() bool { return ask[bool](r, "select count(backend_xmin) > 0 from pg_stat_replication") })
	r.Connect("postgres", pgtest.Superuser).Exec("BEGIN", "SELECT txid_current()", "PREPARE TRANSACTION 'order 17'")
	younger := r.session("BEGIN", "SELECT txid_current()") // ending it would free nothing
	r.bloat()
	s := r.finds(diagnose.VacuumHeldBack, fmt.Sprint("--pid ", younger.PID), "replication slot forgotten",
		"prepared transaction order 17, in database postgres", "standby reporting", "ROLLBACK PREPARED 'order 17'")
	_, err := remedy.Plan(t.Context(), r.target, s, diagnose.VacuumHeldBack, remedy.Options{})
	wantRefusal(t, err, "pg_drop_replication_slot('forgotten')")

	// The standby sees the tables of its primary's sessions, and none of the sessions.
	r.App().Exec("CREATE TEMP TABLE lively (id int)")
	replica := rigOn(t, standby)
	pgtest.Until(t, "the table is replayed",
		func() bool { return ask[bool](replica, "select count(*) > 0 from pg_class where relname = 'lively'") })
	pgtest.Must(t, lacks(replica.look(), diagnose.OrphanedTempTables))
	_, err = fix.PlanDropOrphans(t.Context(), replica.target)
	wantRefusal(t, err, "primary")
}

// orphan has sessions make tables, and crashes the server beneath them.
func (r *rig) orphan(sessions int, statements ...string) {
	for range sessions {
		r.App().Exec(statements...)
	}
	r.sql("CHECKPOINT")
	r.Stop(sandbox.Immediate)
	r.Up()
}

const tempTables = "select count(*) from pg_class where relpersistence = 't' and relkind = 'r' and relname like $1"

func TestOrphansAreDroppedUnderAStorm(t *testing.T) {
	r := start(t, "autovacuum = off")
	r.orphan(14, `DO $$ BEGIN FOR i IN 1..22 LOOP EXECUTE format('CREATE TEMP TABLE %I (id int)', 'Left "' || i); END LOOP; END $$`)
	live := r.App()
	live.Exec("CREATE TEMP TABLE mine AS SELECT 7 id")
	r.App() // has an orphan's slot, but has not used it
	r.storm(stormOfOne)
	s := r.finds(diagnose.OrphanedTempTables, "warning", "transaction-id age")
	left := ask[int64](r, tempTables, "Left%")
	if s.Focused().Orphans.Value.Tables != left || left < 22 {
		t.Errorf("found %d of %d orphans", s.Focused().Orphans.Value.Tables, left)
	}
	results := r.fix(s, diagnose.OrphanedTempTables, remedy.Options{})
	if !strings.Contains(results, "dropped 22 of 22") {
		t.Errorf("the results are:\n%s", results)
	}
	left = ask[int64](r, tempTables, "Left%")
	if left != 0 || pgtest.Value[int32](live, "select id from mine") != 7 {
		t.Errorf("%d orphans are left", left)
	}
	r.clears(diagnose.OrphanedTempTables)
}

func TestASlotReusedAfterTheReviewKeepsItsTable(t *testing.T) {
	r := start(t, "autovacuum = off", "max_connections = 20")
	const create = "CREATE TEMP TABLE t AS SELECT 7 id"
	r.orphan(5, create)
	schemas := ask[[]string](r, "select array_agg(relnamespace::regnamespace::text) from pg_class where relname = 't'")
	reviewed, err := fix.PlanDropOrphans(t.Context(), r.target)
	pgtest.Must(t, err)
	late, err := fix.PlanDropOrphans(t.Context(), r.target)
	pgtest.Must(t, err)

	// A slot is taken at the last moment, after the plan has been checked again.
	var heir *pgtest.Session
	pgtest.Must(t, late.Apply(t.Context(), func(provision.Progress) {
		for heir == nil {
			session := r.App() // each stays connected, so that the next gets another slot
			session.Exec(create)
			if slices.Contains(schemas, pgtest.Value[string](session, "select pg_my_temp_schema()::regnamespace::text")) {
				heir = session
			}
		}
	}))
	wantRefusal(t, reviewed.Apply(t.Context(), nil), "has changed")
	if pgtest.Value[int32](heir, "select id from t") != 7 {
		t.Error("the live session lost its row")
	}
}

func TestAnOrphanNeverTakesAPermanentObjectWithIt(t *testing.T) {
	r := start(t, "autovacuum = off")
	r.orphan(1, "CREATE TEMP TABLE first (id int)", "CREATE TEMP TABLE shape (id int)", "CREATE TABLE permanent (detail shape)")
	err := r.plan(r.finds(diagnose.OrphanedTempTables), diagnose.OrphanedTempTables, remedy.Options{}).Apply(t.Context(), nil)
	r.sql("SELECT detail FROM permanent")
	if !errors.Is(err, provision.ErrNotCured) || !strings.Contains(err.Error(), "erp: Sessions that have ended left 1 temp table") {
		t.Errorf("got %v", err)
	}
}

func TestLeftoverFilesAreReported(t *testing.T) {
	r := start(t)
	path := filepath.Join(r.DataDir(), "base", ask[string](r, "select oid::text from pg_database where datname = 'erp'"), "t77_123456")
	pgtest.Must(t, os.WriteFile(path, make([]byte, 8192), 0o600))
	r.finds(diagnose.OrphanedTempTables, "info", "1 temp file behind (8 KiB)")
}
