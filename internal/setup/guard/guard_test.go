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
	c := pgtest.Start(t, append(configuration, "autovacuum = off")...)
	r := &rig{Cluster: c, t: t, admin: c.Admin()}
	r.version = pgtest.Value[int](r.admin, "select current_setting('server_version_num')::int")
	r.guard = guard.For(name, r.addTablespace(name), r.version)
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
	CREATE TABLE kept (id int PRIMARY KEY, tablespace text, temp_ram text);
	CREATE TABLE heir () INHERITS (kept); CREATE INDEX ON heir (id);
	CREATE TABLE tablespace (id int); CREATE TABLE twin (id int);
	CREATE TEMP TABLE twin (id int); CREATE TEMP TABLE "My Draft" (id int);
	CREATE TABLE parent (id int NOT NULL, n int) PARTITION BY LIST (id); CREATE INDEX parent_n ON parent (n);
	CREATE TABLE middle PARTITION OF parent FOR VALUES IN (1) PARTITION BY LIST (id);
	CREATE TABLE leaf PARTITION OF middle DEFAULT;
	CREATE TABLE loose (LIKE parent); CREATE TABLE indexed (LIKE parent INCLUDING INDEXES);
	CREATE TABLE branch (LIKE parent) PARTITION BY LIST (id); CREATE TABLE twig PARTITION OF branch DEFAULT;
	CREATE MATERIALIZED VIEW summary AS SELECT 1 AS one; CREATE UNIQUE INDEX ON summary (one);`

// The server is the judge: a statement must be refused exactly if, without the guard, it puts something permanent in RAM.
func TestOnlyWhatWouldBeLostIsRefused(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	r.addTablespace("temp_ram2")
	r.addTablespace("TEMP_RAM")
	const build, byDefault = "CREATE INDEX CONCURRENTLY ON ", "SET default_tablespace = temp_ram\x00"
	// A NUL parts the messages of a case.
	cases := []string{
		build + "kept (id) TABLESPACE /* fast */ temp_ram",
		build + "kept (id) TABLESPACE/* a /* nested ' */ \" */temp_ram",
		build + "kept (id) TABLESPACE -- it's fast\n temp_ram -- the end",
		build + "kept (id) TABLESPACE /*/ where **/ TEMP_RAM;",
		build + `kept (id) TABLESPACE"temp_ram"WHERE id > 0`,
		build + `kept (id) TABLESPACE "TEMP_RAM"`,
		build + "kept (id) TABLESPACE temp_ram2",
		"; /* first */ -- second\r\tCreate/**/Unique Index\fConcurrently ix On Only kept Using btree (id) Include (tablespace) With (fillfactor = 50) Tablespace temp_ram",
		build + `kept ((tablespace || '/*' || E'\'--' || $a$ $$ ' where $a$ || '\' || $$;$$), (id */**/ 2)) TABLESPACE temp_ram`,
		"SET standard_conforming_strings = off\x00" + build + `kept ((tablespace || '\' where')) TABLESPACE temp_ram`,
		build + "kept (id) /* ) TABLESPACE temp_ram */",
		build + "kept (id) /* /* */ TABLESPACE temp_ram */ -- TABLESPACE temp_ram",
		build + "kept ((tablespace || ') tablespace temp_ram' || $x$) tablespace temp_ram$x$)) WHERE tablespace = ') tablespace temp_ram'",
		`CREATE INDEX CONCURRENTLY ") tablespace temp_ram" ON kept (tablespace, temp_ram)`,
		build + "twin (id) TABLESPACE temp_ram",
		build + "pg_temp.twin (id) TABLESPACE temp_ram",
		build + "s.twin (id) TABLESPACE temp_ram",
		build + `ONLY "pg_temp" . "My Draft" (id) TABLESPACE temp_ram`,
		"CREATE INDEX ON twin (id) TABLESPACE temp_ram /* concurrently */",
		"CREATE INDEX ON twin (id); CREATE INDEX ON kept (id) TABLESPACE temp_ram",
		"CREATE INDEX ON kept (id); SELECT 'CREATE INDEX CONCURRENTLY ON kept (id) TABLESPACE temp_ram'",
		"CREATE INDEX ON twin (id)\x00" + build + "kept (id) TABLESPACE temp_ram",
		byDefault + build + "kept (tablespace)",
		byDefault + build + "tablespace (id) -- TABLESPACE pg_default",
		byDefault + build + "kept (id) TABLESPACE /**/ pg_default",
		byDefault + build + "twin (id)",
		byDefault + "CREATE INDEX ON twin (id) -- concurrently",

		byDefault + "ALTER TABLE parent ATTACH PARTITION loose DEFAULT",
		byDefault + "ALTER TABLE parent ATTACH PARTITION indexed DEFAULT",
		byDefault + "ALTER TABLE parent ATTACH PARTITION branch DEFAULT",
		byDefault + "ALTER TABLE middle ATTACH PARTITION loose FOR VALUES IN (1)",
		byDefault + "DO $$ BEGIN BEGIN ALTER TABLE parent ATTACH PARTITION loose DEFAULT; EXCEPTION WHEN division_by_zero THEN END; END $$",
		byDefault + "CREATE TABLE t PARTITION OF parent DEFAULT TABLESPACE temp_ram2",
		byDefault + "CREATE INDEX ON parent (id)",
		byDefault + "CREATE INDEX ON parent (id) TABLESPACE temp_ram2",
		byDefault + "ALTER TABLE parent ADD PRIMARY KEY (id)",
		byDefault + "ALTER TABLE parent ALTER n TYPE bigint",
		byDefault + "ALTER TABLE parent DETACH PARTITION middle",
		byDefault + "ALTER TABLE kept ALTER id TYPE bigint",
		byDefault + "ALTER TABLE kept ADD code int UNIQUE",
		byDefault + "ALTER TABLE kept ADD EXCLUDE (id WITH =)",
		byDefault + "ALTER TABLE loose ADD note text, ADD number serial, SET UNLOGGED",
		byDefault + "CREATE SEQUENCE q; CREATE VIEW v AS SELECT 1; CREATE TYPE pair AS (a int, b text)",
		byDefault + "REFRESH MATERIALIZED VIEW summary; REFRESH MATERIALIZED VIEW CONCURRENTLY summary",
		byDefault + "TRUNCATE kept; CLUSTER kept USING kept_pkey",
		byDefault + "REINDEX TABLE CONCURRENTLY kept",
		"CREATE INDEX ON parent (id) TABLESPACE temp_ram",
		"ALTER TABLE parent ADD UNIQUE (id) USING INDEX TABLESPACE temp_ram",
		"ALTER INDEX parent_n SET TABLESPACE temp_ram",
		"ALTER TABLE parent SET TABLESPACE temp_ram",
	}
	if r.version >= 140000 {
		cases = append(cases, build+`kept (id) TABLESPACE U&"temp\005fram"`,
			build+`kept ((tablespace || U&'\' UESCAPE '!')) TABLESPACE u&"temp!005fram" UESCAPE '!'`)
	}
	if r.version >= 150000 {
		cases = append(cases, "CREATE UNIQUE INDEX CONCURRENTLY ON kept (id) NULLS NOT DISTINCT TABLESPACE temp_ram")
	}
	if r.version >= 170000 {
		cases = append(cases,
			"REINDEX (TABLESPACE /**/ temp_ram) TABLE CONCURRENTLY kept",
			"REINDEX (CONCURRENTLY, TABLESPACE 'temp_ram') INDEX kept_pkey",
			"REINDEX (TABLESPACE pg_default, TABLESPACE $$temp_ram$$, CONCURRENTLY) TABLE kept",
			"REINDEX (TABLESPACE temp_ram) TABLE parent",
			"REINDEX (TABLESPACE temp_ram) INDEX parent_n",
			"REINDEX (TABLESPACE temp_ram) SCHEMA s",
			"SELECT 1; REINDEX (TABLESPACE temp_ram) TABLE kept",
			"REINDEX (TABLESPACE temp_ram2) TABLE CONCURRENTLY kept",
			"CREATE INDEX ON twin (id)\x00REINDEX (TABLESPACE temp_ram) TABLE CONCURRENTLY twin",
			byDefault+"REINDEX (CONCURRENTLY) TABLE tablespace")
	}
	guarded, unguarded := r.App(), r.Connect(bare, pgtest.App)
	for _, c := range cases {
		messages := append([]string{tables}, strings.Split(c, "\x00")...)
		last := len(messages) - 1
		unguarded.Exec(messages...)
		guarded.Exec(messages[:last]...)
		if permanentInRAM(unguarded) > 0 {
			wantRefused(t, guarded, messages[last])
		} else if err := guarded.Try(messages[last]); err != nil {
			t.Errorf("%q: %v", c, err)
		}
		if n := permanentInRAM(guarded); n > 0 {
			t.Errorf("%q put %d in RAM", c, n)
		}
	}
}

func TestAParentThatGotInCannotPassRAMOnToAPartition(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	app := r.Connect(bare, pgtest.App)
	app.Exec(tables, "ALTER INDEX parent_n SET TABLESPACE temp_ram")
	r.install(bare)
	wantRefused(t, app, "ALTER TABLE parent ATTACH PARTITION branch DEFAULT", "CREATE TABLE t PARTITION OF parent DEFAULT")
	app.Exec("ALTER TABLE parent ATTACH PARTITION indexed DEFAULT", "ALTER INDEX parent_n SET TABLESPACE pg_default")
}

func TestAHardenedOrOddServerFailsNoStatement(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	r.addTablespace("broken")
	link := r.DataDir() + "/pg_tblspc/" + pgtest.Value[string](r.admin, "select oid::text from pg_tablespace where spcname = 'broken'")
	pgtest.Must(t, os.Remove(link))
	r.admin.Exec("CREATE TABLE audit (tag text)",
		`CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER AS 'BEGIN INSERT INTO public.audit VALUES (TG_TAG); END'`,
		"CREATE EVENT TRIGGER audit ON ddl_command_start EXECUTE FUNCTION audit()",
		"REVOKE ALL ON ALL TABLES IN SCHEMA pg_catalog FROM PUBLIC",
		"REVOKE ALL ON ALL FUNCTIONS IN SCHEMA pg_catalog, pgtempest_guard FROM PUBLIC",
		"REVOKE ALL ON LANGUAGE plpgsql FROM PUBLIC", "LOAD 'plpgsql'",
		"ALTER ROLE erp_app SET plpgsql.extra_errors = 'all'", "ALTER ROLE erp_app SET quote_all_identifiers = on",
		"ALTER ROLE erp_app SET default_transaction_isolation = serializable")
	app := r.App()
	app.Exec("CREATE TABLE kept (id int PRIMARY KEY)", "CREATE INDEX CONCURRENTLY ON kept (id)", "ALTER TABLE kept ADD note text",
		"CREATE TEMP TABLE draft (id int PRIMARY KEY) TABLESPACE temp_ram", "CREATE INDEX ON draft (id)",
		"CREATE TABLE parent (id int) PARTITION BY LIST (id) TABLESPACE broken",
		"SET default_tablespace = broken", "ALTER TABLE kept ADD n int")
	wantRefused(t, app, "CREATE TABLE t (id int) TABLESPACE temp_ram", "CREATE INDEX CONCURRENTLY ON kept (id) TABLESPACE temp_ram")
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
	pgtest.Must(t, os.WriteFile(copied+"/ledger--1.sql", []byte("CREATE TABLE ledger (id int);\n"), 0o644))
	pgtest.Must(t, unix.Mount(copied, extensions, "", unix.MS_BIND, "")) // in the tests' own mount namespace
	t.Cleanup(func() { pgtest.Must(t, unix.Unmount(extensions, unix.MNT_DETACH)) })

	wantRefused(t, r.admin, "SET default_tablespace = temp_ram; CREATE EXTENSION ledger")
	r.admin.Exec("CREATE EXTENSION ledger")
}

func TestARenamedTablespaceStaysGuarded(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	r.admin.Exec(`ALTER TABLESPACE temp_ram RENAME TO "Fast ""one"""`, "CREATE TABLE kept (id int)")
	wantRefused(t, r.admin, `CREATE TABLE t (id int) TABLESPACE "Fast ""one"""`, `CREATE INDEX CONCURRENTLY ON kept (id) TABLESPACE "Fast ""one"""`)
	r.guard = guard.For(`Fast "one"`, r.Home+"/temp_ram", r.version)
	if state := r.state(pgtest.Database); state != guard.Current {
		t.Errorf("the state is %d", state)
	}
	r.Run("/bin/mkdir", r.Home+"/disk")
	r.admin.Exec("CREATE TABLESPACE temp_ram LOCATION '"+r.Home+"/disk'", "CREATE INDEX CONCURRENTLY ON kept (id) TABLESPACE temp_ram")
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
		wantRefused(t, session, "CREATE TABLE t (id int)", "CREATE INDEX CONCURRENTLY ON kept (id)")
		if encoding != "EUC_JP" { // which cannot spell the name
			session.Exec("RESET default_tablespace", "SET client_encoding = SQL_ASCII")
			wantRefused(t, session, "CREATE INDEX CONCURRENTLY ON kept (id) TABLESPACE "+quote.Identifier(name))
		}
		if n := pgtest.Value[int](session, "select count(*) from pg_class where reltablespace >= 16384"); n > 0 {
			t.Errorf("%d got in, in %s", n, encoding)
		}
		r.Run("pg_dump", "--encoding=UTF8", encoding)
	}
}

func TestAChangedAttributeIsDamage(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	for _, change := range []string{"SECURITY INVOKER", "RESET search_path", "SET search_path = public, pg_catalog", "SET role = erp_app", "STABLE"} {
		r.admin.Exec("ALTER FUNCTION pgtempest_guard.refuse_lasting() " + change)
		if state := r.state(pgtest.Database); state != guard.Damaged {
			t.Errorf("after %s the state is %d", change, state)
		}
		r.install(pgtest.Database)
	}
	r.admin.Exec("ALTER FUNCTION pgtempest_guard.refuse_lasting() OWNER TO erp_app")
	if state := r.state(pgtest.Database); state != guard.Untrusted {
		t.Errorf("with a lesser owner the state is %d", state)
	}
	// As in a dump that a managed service has restored.
	r.App().Exec("CREATE TABLE kept (id int)", "CREATE INDEX CONCURRENTLY ON kept (id)")

	r.guard = guard.Detour("temp_ram")
	r.install(pgtest.Database)
}

func TestTheTextOfAScriptIsReadOnce(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	// A sequence counts the readings, since it does not roll back.
	r.admin.Exec("CREATE SEQUENCE readings", "ALTER FUNCTION current_query() RENAME TO real_query",
		`CREATE FUNCTION pg_catalog.current_query() RETURNS text LANGUAGE sql AS $$ SELECT real_query() FROM nextval('public.readings') $$`)
	app := r.App()
	app.Exec("CREATE TEMP TABLE draft (id int)")
	for _, unit := range []string{
		"CREATE INDEX ON draft (id); -- concurrently\n",
		"BEGIN; CREATE INDEX ON draft (id); COMMIT;",
		"BEGIN; CREATE TEMP TABLE t (id int); CREATE INDEX ON t (id); ROLLBACK;",
		"DO $$ BEGIN CREATE INDEX ON draft (id); END $$; COMMIT;",
	} {
		before := pgtest.Value[int](r.admin, "select nextval('readings')")
		app.Exec(strings.Repeat(unit, 10))
		if readings := pgtest.Value[int](r.admin, "select nextval('readings')") - before - 1; readings > 1 {
			t.Errorf("the text was read %d times: %s", readings, unit)
		}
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
