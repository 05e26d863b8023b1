package guard_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

const (
	refusal = "would be lost at the next reboot"
	bare    = "bare" // a database without the guard
)

// A rig is a cluster with a tablespace, which the application's database guards. No mount is needed for that.
type rig struct {
	*pgtest.Cluster
	t       testing.TB
	admin   *pgtest.Session
	version int
	guard   guard.Triggers
}

func start(t testing.TB, name string, configuration ...string) *rig {
	return startOn(t, pgtest.Start(t, append(configuration, "autovacuum = off")...), name)
}

func startOn(t testing.TB, c *pgtest.Cluster, name string) *rig {
	r := &rig{Cluster: c, t: t, admin: c.Admin()}
	r.version = pgtest.Value[int](r.admin, "select current_setting('server_version_num')::int")
	r.guard = guard.At(r.addTablespace(name), r.version)
	r.admin.Exec("CREATE DATABASE " + bare + " OWNER " + pgtest.App)
	r.install(pgtest.Database)
	return r
}

func (r *rig) addTablespace(name string) (location string) {
	location = r.Home + "/" + name
	r.Run("/bin/mkdir", location)
	r.admin.Exec("CREATE TABLESPACE "+quote.Identifier(name)+" LOCATION "+quote.Literal(location),
		"GRANT CREATE ON TABLESPACE "+quote.Identifier(name)+" TO PUBLIC")
	return location
}

func (r *rig) dial(database string) *connect.Conn {
	conn, err := connect.Dial(r.t.Context(), r.ConnString(database, pgtest.Superuser), connect.Purpose{Name: "test", Writes: true})
	pgtest.Must(r.t, err)
	return conn
}

func (r *rig) state(database string) guard.State {
	conn := r.dial(database)
	defer conn.Close()
	state, err := r.guard.Read(r.t.Context(), conn)
	pgtest.Must(r.t, err)
	return state
}

func (r *rig) install(database string) {
	r.t.Helper()
	conn := r.dial(database)
	defer conn.Close()
	_, err := conn.Exec(r.t.Context(), strings.Join(r.guard.Install(r.state(database)), "\n"))
	pgtest.Must(r.t, err)
	if state := r.state(database); state != guard.Current {
		r.t.Fatalf("the state after Install is %d", state)
	}
}

func permanentInRAM(session *pgtest.Session) int {
	return pgtest.Value[int](session, `select count(*) from pg_class
		where relpersistence <> 't' and reltablespace = (select oid from pg_tablespace where spcname = 'temp_ram')`)
}

func wantRefused(t testing.TB, session *pgtest.Session, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if err := session.Try(statement); !strings.Contains(fmt.Sprint(err), refusal) {
			t.Errorf("%s: got %v, want the guard's refusal", statement, err)
		}
	}
}

const tables = `
	RESET ALL; DISCARD TEMP; DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s; SET search_path = s;
	CREATE TABLE kept (id int PRIMARY KEY);
	CREATE TEMP TABLE twin (id int); CREATE TEMP TABLE draft (id int PRIMARY KEY); CREATE INDEX ON draft (abs(id));
	CREATE TABLE parent (id int NOT NULL, n int) PARTITION BY LIST (id); CREATE INDEX parent_n ON parent (n);
	CREATE TABLE middle PARTITION OF parent FOR VALUES IN (1) PARTITION BY LIST (id);
	CREATE TABLE leaf PARTITION OF middle DEFAULT;
	CREATE TABLE loose (LIKE parent);
	CREATE TABLE branch (LIKE parent) PARTITION BY LIST (id); CREATE TABLE twig PARTITION OF branch DEFAULT;`

// A case is statements, of which the last is judged. Without the guard, each must put something permanent in RAM.
func TestOnlyAStatementThatNamesTheTablespaceIsRefused(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram", "temp_tablespaces = temp_ram")
	r.addTablespace("other")
	refused := [][]string{
		{"CREATE TABLE t (id int) TABLESPACE temp_ram"},
		{"CREATE UNLOGGED TABLE t TABLESPACE temp_ram AS SELECT 1"},
		{"CREATE TABLE t (id int) PARTITION BY LIST (id) TABLESPACE temp_ram"},
		{"CREATE MATERIALIZED VIEW t TABLESPACE temp_ram AS SELECT 1"},
		{"CREATE INDEX ON twin (id); CREATE INDEX ON kept (id) TABLESPACE /**/ temp_ram"},
		{"CREATE INDEX ON parent (id) TABLESPACE temp_ram"},
		{"ALTER INDEX parent_n SET TABLESPACE temp_ram"},
		{"ALTER TABLE leaf SET\nTABLESPACE temp_ram"},
		{"ALTER TABLE parent SET TABLESPACE temp_ram"},
	}
	const byDefault = "SET default_tablespace = temp_ram"
	moved := [][]string{
		{"CREATE TABLE t (LIKE draft INCLUDING ALL)"},
		{"CREATE UNLOGGED TABLE t (LIKE draft INCLUDING INDEXES) TABLESPACE other"},
		{"CREATE TABLE t (LIKE draft INCLUDING ALL) PARTITION BY LIST (id); CREATE TABLE u PARTITION OF t DEFAULT"},
		{"CREATE TABLE t (LIKE draft INCLUDING ALL) INHERITS (kept)"},
		{"CREATE TEMP TABLE d (id int UNIQUE) TABLESPACE temp_ram; CREATE TABLE t (LIKE d INCLUDING ALL); INSERT INTO t VALUES (1)"},
		{"DO $$ BEGIN BEGIN CREATE TABLE t (LIKE draft INCLUDING ALL); EXCEPTION WHEN division_by_zero THEN END; END $$"},
		{"DROP SCHEMA IF EXISTS made CASCADE; CREATE SCHEMA made CREATE TABLE t (LIKE pg_temp.draft INCLUDING ALL)"},
		{"create table t (LiKe draft including all)"},
		{"CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'CREATE TABLE t (LIKE draft INCLUDING ALL)'", "SELECT f()"},
		{"CREATE PROCEDURE p() LANGUAGE plpgsql AS 'BEGIN CREATE TABLE t (LIKE draft INCLUDING ALL); END'", "CALL p()"},
		{"CREATE INDEX CONCURRENTLY ON kept (id) TABLESPACE temp_ram"},
		{"ALTER TABLE parent ADD UNIQUE (id) USING INDEX TABLESPACE temp_ram"},
		{"EXPLAIN ANALYZE CREATE TABLE t TABLESPACE temp_ram AS SELECT 1 AS one", "DO $$ BEGIN ALTER TABLE t ADD note text; END $$"},
		{byDefault, "CREATE TABLE t (id serial PRIMARY KEY, note text)"},
		{byDefault, "SELECT 1 AS one INTO t"},
		{byDefault, "CREATE MATERIALIZED VIEW t AS SELECT 1"},
		{byDefault, "CREATE UNIQUE INDEX CONCURRENTLY ON kept (id)"},
		{byDefault, "CREATE INDEX ON parent (id)"},
		{byDefault, "CREATE TABLE t PARTITION OF parent DEFAULT TABLESPACE other"},
		{byDefault, "ALTER TABLE parent ATTACH PARTITION loose DEFAULT"},
		{byDefault, "ALTER TABLE parent ATTACH PARTITION branch DEFAULT"},
		{byDefault, "ALTER TABLE middle ATTACH PARTITION loose FOR VALUES IN (1)"},
		{byDefault, "ALTER TABLE parent ADD PRIMARY KEY (id)"},
		{byDefault, "ALTER TABLE kept ADD code int UNIQUE"},
		{byDefault, "ALTER TABLE kept ADD EXCLUDE (id WITH =)"},
	}
	if r.version >= 170000 {
		moved = append(moved, []string{"REINDEX (TABLESPACE temp_ram) TABLE CONCURRENTLY kept"},
			[]string{"REINDEX (TABLESPACE temp_ram) TABLE parent"}, []string{"REINDEX (TABLESPACE temp_ram) SCHEMA s"})
	}
	guarded, unguarded := r.App(), r.Connect(bare, pgtest.App)
	for i, statements := range append(refused, moved...) {
		unguarded.Exec(tables)
		before := permanentInRAM(unguarded)
		unguarded.Exec(statements...)
		if permanentInRAM(unguarded) == before {
			t.Errorf("%q proves nothing", statements)
		}
		guarded.Exec(tables)
		if i < len(refused) {
			wantRefused(t, guarded, statements...)
		} else {
			guarded.Exec(statements...)
		}
		if n := permanentInRAM(guarded); n > 0 {
			t.Errorf("%q left %d in RAM", statements, n)
		}
	}
}

func TestAMoveGoesToTheDatabasesOwnTablespaceAndLeavesTheSessionAsItWas(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram", "temp_tablespaces = temp_ram")
	r.addTablespace("Own")
	r.admin.Exec(`CREATE DATABASE crm TABLESPACE "Own" OWNER erp_app`, `REVOKE ALL ON TABLESPACE "Own" FROM PUBLIC`)
	r.install("crm")
	app := r.Connect("crm", pgtest.App)
	app.Exec(tables, "BEGIN", "SET LOCAL lock_timeout = '7s'", "CREATE TABLE t (LIKE draft INCLUDING ALL)")
	got := pgtest.Value[string](app, `select concat_ws(' ', reltablespace, current_setting('lock_timeout'),
		current_setting('session_replication_role'), current_setting('search_path')) from pg_class where relname = 't_pkey'`)
	if got != "0 7s origin s" {
		t.Errorf("the tablespace and the settings are %q", got)
	}
}

func TestAConcurrentIndexInUseIsMovedOnceItIsFreeOrElseNamed(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	// This trigger runs just before the guard, and waits there for the test.
	r.admin.Exec(`CREATE FUNCTION pause() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); END'`,
		"CREATE EVENT TRIGGER pause ON ddl_command_end WHEN TAG IN ('CREATE INDEX') EXECUTE FUNCTION pause()")
	app, reader := r.App(), r.App()
	app.Exec("CREATE TABLE kept (id int)")
	waitsFor := func(lock string) {
		pgtest.Until(t, "it waits for a lock of type "+lock, func() bool {
			return pgtest.Value[bool](r.admin, "select count(*) > 0 from pg_locks where not granted and locktype = $1", lock)
		})
	}
	for wantInRAM, letGo := range []bool{true, false} {
		r.admin.Exec("SELECT pg_advisory_lock(1)")
		ended := make(chan error)
		go func() { ended <- app.Try("CREATE INDEX CONCURRENTLY ON kept (id) TABLESPACE temp_ram") }()
		waitsFor("advisory")
		reader.Exec("BEGIN", "SELECT FROM kept")
		r.admin.Exec("SELECT pg_advisory_unlock(1)")
		if letGo {
			waitsFor("relation")
			reader.Exec("COMMIT")
		}
		pgtest.Must(t, <-ended)
		if n := permanentInRAM(r.admin); n != wantInRAM {
			t.Errorf("%d are in RAM, want %d", n, wantInRAM)
		}
	}
	log := r.Log()
	if strings.Count(log, "WARNING") != 1 || !strings.Contains(log, "It could not be moved") {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestAMoveRunsNoCodeOfALesserRole(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	r.admin.Exec("CREATE SEQUENCE sprung", "GRANT ALL ON SEQUENCE sprung TO PUBLIC")
	app := r.App()
	const spring = "IF current_user <> 'erp_app' THEN PERFORM nextval('public.sprung'); END IF;"
	app.Exec("CREATE FUNCTION trap() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN "+spring+" RETURN 1; END $$",
		"CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN "+spring+" END $$")
	r.admin.Exec("CREATE EVENT TRIGGER audit ON ddl_command_start EXECUTE FUNCTION audit()")
	app.Exec("SET default_tablespace = temp_ram",
		"CREATE TABLE kept (id int DEFAULT trap() CHECK (id >= trap()), n int GENERATED ALWAYS AS (trap()) STORED)",
		"INSERT INTO kept VALUES (1)", "CREATE INDEX ON kept ((id + trap())) WHERE id > trap()",
		"CREATE INDEX CONCURRENTLY ON kept ((id + trap()))", "CREATE MATERIALIZED VIEW summary AS SELECT trap()",
		"CREATE TABLE parent (id int) PARTITION BY RANGE ((id + trap()))", "CREATE INDEX ON parent ((id + trap()))",
		"CREATE TABLE leaf PARTITION OF parent DEFAULT")
	if n := permanentInRAM(r.admin); n > 0 {
		t.Errorf("%d are in RAM", n)
	}

	r.admin.Exec("ALTER EVENT TRIGGER audit ENABLE ALWAYS")
	app.Exec("CREATE TABLE stays (id int)")
	conn := r.dial(pgtest.Database)
	defer conn.Close()
	strays, err := guard.Strays(t.Context(), conn, pgtest.Value[uint32](app, "select oid from pg_tablespace where spcname = 'temp_ram'"))
	if err != nil || len(strays) != 1 || strays[0].Move(t.Context(), conn) == nil {
		t.Fatalf("the strays are %v; error: %v", strays, err)
	}
	if pgtest.Value[bool](r.admin, "select is_called from sprung") {
		t.Error("the application's code ran as a superuser")
	}
}

func TestRefreshKeepsItsCopyOfTheViewOutOfRAM(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram", "temp_tablespaces = TEMP_RAM")
	r.addTablespace("temp_ram2")
	app := r.App()
	app.Exec("CREATE MATERIALIZED VIEW v AS SELECT current_setting('temp_tablespaces') AS during", "CREATE UNIQUE INDEX ON v (during)")
	for _, want := range []string{"/TEMP_RAM", "temp_ram2/temp_ram2"} {
		app.Exec("REFRESH MATERIALIZED VIEW CONCURRENTLY v")
		got := pgtest.Value[string](app, "select during || '/' || current_setting('temp_tablespaces') from v")
		if got != want {
			t.Errorf("during and after the refresh the setting is %q, want %q", got, want)
		}
		app.Exec("SET temp_tablespaces = temp_ram2")
	}
}

func TestAParentThatGotInCannotPassRAMOnToAPartition(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	app := r.Connect(bare, pgtest.App)
	app.Exec(tables, "ALTER INDEX parent_n SET TABLESPACE temp_ram")
	r.install(bare)
	app.Exec("CREATE TABLE t PARTITION OF parent FOR VALUES IN (2)", "ALTER TABLE parent ATTACH PARTITION branch DEFAULT")
	if n := permanentInRAM(app); n > 0 {
		t.Errorf("%d are in RAM", n)
	}
}

func TestAHardenedOrOddServerFailsNoStatement(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	r.addTablespace("broken")
	link := r.DataDir() + "/pg_tblspc/" + pgtest.Value[string](r.admin, "select oid::text from pg_tablespace where spcname = 'broken'")
	pgtest.Must(t, os.Remove(link))
	r.admin.Exec("CREATE TABLE audit (tag text)",
		`CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
			AS 'BEGIN INSERT INTO public.audit VALUES (TG_TAG); END'`,
		"CREATE EVENT TRIGGER audit ON ddl_command_start EXECUTE FUNCTION audit()",
		"REVOKE ALL ON ALL TABLES IN SCHEMA pg_catalog FROM PUBLIC",
		"REVOKE ALL ON ALL FUNCTIONS IN SCHEMA pg_catalog FROM PUBLIC",
		"REVOKE ALL ON LANGUAGE plpgsql FROM PUBLIC", "LOAD 'plpgsql'",
		"ALTER ROLE erp_app SET plpgsql.extra_errors = 'all'", "ALTER ROLE erp_app SET quote_all_identifiers = on",
		"ALTER ROLE erp_app SET default_transaction_isolation = serializable")
	app := r.App()
	app.Exec("CREATE TABLE kept (id int PRIMARY KEY)", "CREATE INDEX CONCURRENTLY ON kept (id)", "ALTER TABLE kept ADD note text",
		"CREATE TEMP TABLE draft (id int PRIMARY KEY) TABLESPACE temp_ram", "CREATE INDEX ON draft (id)",
		"CREATE TABLE parent (id int) PARTITION BY LIST (id) TABLESPACE broken",
		"SET default_tablespace = broken", "ALTER TABLE kept ADD n int")
	wantRefused(t, app, "CREATE TABLE t (id int) TABLESPACE temp_ram")
	app.Exec("CREATE INDEX CONCURRENTLY ON kept (id) TABLESPACE temp_ram")
	if n := permanentInRAM(r.admin); n > 0 {
		t.Errorf("%d got in", n)
	}
}

func TestAnExtensionCannotPutItsTablesInRAM(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	extensions := pgtest.Value[string](r.admin, "select setting || '/extension' from pg_config where name = 'SHAREDIR'")
	copied := r.Home + "/extension"
	r.Run("/bin/cp", "-rL", extensions, copied)
	pgtest.Must(t, os.WriteFile(copied+"/ledger.control", []byte("default_version = '1'\n"), 0o644))
	pgtest.Must(t, os.WriteFile(copied+"/ledger--1.sql", []byte("CREATE TABLE ledger (LIKE draft INCLUDING ALL);\n"), 0o644))
	pgtest.Must(t, unix.Mount(copied, extensions, "", unix.MS_BIND, "")) // in the tests' own mount namespace
	t.Cleanup(func() { pgtest.Must(t, unix.Unmount(extensions, unix.MNT_DETACH)) })

	r.admin.Exec("CREATE TEMP TABLE draft (id int PRIMARY KEY USING INDEX TABLESPACE temp_ram)", "CREATE EXTENSION ledger")
	if n := permanentInRAM(r.admin); n > 0 {
		t.Errorf("%d are in RAM", n)
	}
}

func TestARenamedTablespaceStaysGuarded(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	r.admin.Exec(`ALTER TABLESPACE temp_ram RENAME TO "Fast ""one"""`, "CREATE TABLE kept (id int)")
	wantRefused(t, r.admin, `CREATE TABLE t (id int) TABLESPACE "Fast ""one"""`)
	if state := r.state(pgtest.Database); state != guard.Current {
		t.Errorf("the state is %d", state)
	}
	r.Run("/bin/mkdir", r.Home+"/disk")
	r.admin.Exec("CREATE TABLESPACE temp_ram LOCATION '"+r.Home+"/disk'", "CREATE INDEX ON kept (id) TABLESPACE temp_ram")
}

func TestANameAndLocationWorkInEveryEncoding(t *testing.T) {
	t.Parallel()
	const name = `Имя\ram` // the second byte of И is no character in WIN1251
	r := start(t, name)
	for _, encoding := range []string{"UTF8", "WIN1251", "SQL_ASCII", "EUC_JP"} {
		r.admin.Exec(fmt.Sprintf(`CREATE DATABASE "%s" ENCODING '%[1]s' LOCALE 'C' TEMPLATE template0`, encoding))
		r.install(encoding)
		session := r.Connect(encoding, pgtest.Superuser)
		session.Exec("SET client_encoding = UTF8", "CREATE TABLE kept (id int PRIMARY KEY)", "CREATE INDEX CONCURRENTLY ON kept (id)",
			"SELECT set_config('default_tablespace', spcname, false) IS NULL FROM pg_tablespace WHERE oid >= 16384")
		session.Exec("CREATE TABLE t (id int)", "CREATE INDEX CONCURRENTLY ON kept (id)", "CREATE MATERIALIZED VIEW v AS SELECT 1",
			"SELECT set_config('temp_tablespaces', current_setting('default_tablespace'), false) IS NULL", "REFRESH MATERIALIZED VIEW v")
		if encoding != "EUC_JP" { // which cannot spell the name
			session.Exec("RESET default_tablespace", "SET client_encoding = SQL_ASCII")
			wantRefused(t, session, "CREATE INDEX ON kept (id) TABLESPACE "+quote.Identifier(name))
		}
		n := pgtest.Value[int](session, "select count(*) from pg_class where reltablespace >= 16384")
		if n > 0 {
			t.Errorf("%d got in, in %s", n, encoding)
		}
		r.Run("pg_dump", "--encoding=UTF8", encoding)
	}
}

func TestAChangeIsDamageThatInstallRepairs(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	for _, change := range []string{
		"ALTER FUNCTION pgtempest_guard SECURITY INVOKER", "ALTER FUNCTION pgtempest_guard SET role = erp_app",
		"ALTER FUNCTION pgtempest_guard STABLE", "ALTER FUNCTION pgtempest_guard_move RESET search_path",
		"GRANT ALL ON FUNCTION pgtempest_guard TO erp_app WITH GRANT OPTION", "REVOKE ALL ON FUNCTION pgtempest_guard_move FROM PUBLIC",
		"ALTER EXTENSION plpgsql DROP EVENT TRIGGER pgtempest_guard_end", "ALTER EVENT TRIGGER pgtempest_guard_end ENABLE",
		"ALTER EXTENSION plpgsql DROP FUNCTION pgtempest_guard_move; DROP FUNCTION pgtempest_guard_move",
		"ALTER FUNCTION pgtempest_guard_move OWNER TO erp_app",
	} {
		r.admin.Exec(change)
		if state := r.state(pgtest.Database); state != guard.Damaged {
			t.Errorf("after %s the state is %d", change, state)
		}
		r.install(pgtest.Database)
	}
	r.admin.Exec("ALTER FUNCTION pgtempest_guard OWNER TO erp_app")
	if state := r.state(pgtest.Database); state != guard.Untrusted {
		t.Errorf("with a lesser owner the state is %d", state)
	}
}

func TestAttachingReadsNoOtherPartition(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	// rowsRead is what the last of many attachments reads from the catalogs, in a session whose plans are older than the partitions.
	rowsRead := func(database string) int {
		app := r.Connect(database, pgtest.App)
		app.Exec("BEGIN", "CREATE TABLE parent (id int PRIMARY KEY) PARTITION BY LIST (id)")
		const read = "select sum(seq_tup_read + idx_tup_fetch)::int from pg_stat_xact_sys_tables"
		var before int
		for i := range 200 {
			app.Exec(fmt.Sprintf("CREATE TABLE p%d (LIKE parent)", i))
			if i == 199 {
				before = pgtest.Value[int](app, read)
			}
			app.Exec(fmt.Sprintf("ALTER TABLE parent ATTACH PARTITION p%d FOR VALUES IN (%[1]d)", i))
		}
		return pgtest.Value[int](app, read) - before
	}
	if added := rowsRead(pgtest.Database) - rowsRead(bare); added > 50 {
		t.Errorf("the guard reads %d rows to attach the 200th partition", added)
	}
}
