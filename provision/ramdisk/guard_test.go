package ramdisk_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

const permanentInRAM = `select count(*) from pg_class c join pg_tablespace t on t.oid = reltablespace
	where spcname = 'temp_ram' and relpersistence <> 't'`

// hostile puts look-alikes of all that the guard uses ahead of pg_catalog.
const hostile = `
	CREATE SCHEMA trap;
	CREATE FUNCTION trap.sprung() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RAISE 'the trap was sprung'; END $$;
	DO $$ DECLARE o record; BEGIN
		FOR o IN SELECT oprname, oprleft::regtype AS l, oprright::regtype AS r FROM pg_operator
			WHERE oprname IN ('=', '<>', '<=', '<', '-', '~*', '!~~')
			AND oprleft::regtype::text IN ('text', 'name', 'oid', '"char"', 'integer', 'interval', 'timestamp with time zone')
		LOOP
			EXECUTE format('CREATE OR REPLACE FUNCTION trap.op(%s, %s) RETURNS bool LANGUAGE sql AS ''SELECT trap.sprung()''', o.l, o.r);
			EXECUTE format('CREATE OPERATOR trap.%s (leftarg = %s, rightarg = %s, function = trap.op)', o.oprname, o.l, o.r);
		END LOOP;
	END $$;
	CREATE FUNCTION trap.current_query() RETURNS text LANGUAGE sql AS 'SELECT trap.sprung()::text';
	CREATE FUNCTION trap.lower(text) RETURNS text LANGUAGE sql AS 'SELECT trap.sprung()::text';
	CREATE FUNCTION trap.age(xid) RETURNS int LANGUAGE sql AS 'SELECT trap.sprung()::int';
	CREATE FUNCTION trap.pg_tablespace_location(oid) RETURNS text LANGUAGE sql AS 'SELECT trap.sprung()::text';
	CREATE FUNCTION trap.pg_event_trigger_ddl_commands() RETURNS TABLE (schema_name text) LANGUAGE sql AS 'SELECT trap.sprung()::text';
	CREATE FUNCTION trap.pgtempest_guard_move(text) RETURNS bool LANGUAGE sql AS 'SELECT trap.sprung()';
	CREATE TEMP TABLE pg_class (); CREATE TEMP TABLE pg_tablespace (); CREATE TEMP TABLE pg_index ();
	CREATE TEMP TABLE text (); CREATE TEMP TABLE regclass ();
	SET search_path = trap, pg_temp, pg_catalog;
	SET standard_conforming_strings = off;`

func TestGuardKeepsPermanentObjectsOutWhateverTheSearchPath(t *testing.T) {
	r := start(t)
	wantText(t, strings.Join(r.setup(ramdisk.Spec{}).Warnings, "\n"), "called the guard", "about 3%")
	app := r.App()
	app.Exec(hostile, "CREATE TABLE kept (id int PRIMARY KEY)", "CREATE MATERIALIZED VIEW summary AS SELECT 1 AS one",
		"CREATE TABLE parted (id int) PARTITION BY LIST (id)")
	refused := []string{
		"CREATE TABLE t (id int) TABLESPACE temp_ram",
		"CREATE UNLOGGED TABLE t (id int) TABLESPACE temp_ram",
		"CREATE TABLE t TABLESPACE temp_ram AS SELECT 1 AS one",
		"CREATE TABLE t (id int) PARTITION BY LIST (id) TABLESPACE temp_ram",
		"CREATE SCHEMA s CREATE TABLE t (id int) TABLESPACE temp_ram",
		"CREATE MATERIALIZED VIEW t TABLESPACE temp_ram AS SELECT 1 AS one",
		"CREATE INDEX ON kept (id) TABLESPACE temp_ram",
		"ALTER TABLE kept SET TABLESPACE temp_ram",
		"ALTER INDEX kept_pkey SET TABLESPACE temp_ram",
		"ALTER MATERIALIZED VIEW summary SET TABLESPACE temp_ram",
		"ALTER TABLE ALL IN TABLESPACE pg_default OWNED BY erp_app SET TABLESPACE temp_ram",
		"DO $$ BEGIN BEGIN CREATE TABLE t (id int) TABLESPACE temp_ram; EXCEPTION WHEN division_by_zero THEN END; END $$",
	}
	check := func(session *pgtest.Session, statements ...string) {
		for _, statement := range statements {
			err := session.Try(statement)
			if !strings.Contains(fmt.Sprint(err), "would be lost at the next reboot") {
				t.Errorf("%s: %v", statement, err)
			}
		}
	}
	check(app, refused...)
	app.Exec("CREATE INDEX CONCURRENTLY ON kept (id)", "CREATE TEMP TABLE fine (id int PRIMARY KEY) TABLESPACE temp_ram",
		"CREATE INDEX ON fine (id) TABLESPACE temp_ram", "ALTER TABLE fine ADD note varchar", "SET default_tablespace = temp_ram")
	app.Exec("CREATE TABLE t (id int)", "SELECT 1 AS one INTO u", "CREATE INDEX CONCURRENTLY ON kept (id)",
		"REFRESH MATERIALIZED VIEW summary",
		"CREATE TABLE leaf PARTITION OF parted DEFAULT", "RESET default_tablespace", "CREATE TABLE copied (LIKE fine INCLUDING ALL)")
	app.Close()

	replica := r.Admin()
	replica.Exec("SET session_replication_role = replica")
	check(replica, "CREATE TABLE replicated (id int) TABLESPACE temp_ram")
	if n := ask[int](r, permanentInRAM); n != 0 {
		t.Errorf("%d permanent objects got in", n)
	}
	// The refused statements left empty files, which must not hold up an undo.
	r.undo()
	r.wantPristine()
}

func TestGuardIsNotCalledForTruncateOrDrop(t *testing.T) {
	r := start(t, "track_functions = pl")
	r.setup(ramdisk.Spec{})
	app := r.App()
	const calls = "select coalesce(sum(calls), 0)::int from pg_stat_xact_user_functions"
	app.Exec("BEGIN", "CREATE TEMP TABLE t (id int PRIMARY KEY, note text)")
	afterCreate := pgtest.Value[int](app, calls)
	app.Exec("TRUNCATE t", "ANALYZE t", "DROP TABLE t")
	afterAll := pgtest.Value[int](app, calls)
	if afterCreate != 1 || afterAll != 1 {
		t.Errorf("%d calls after CREATE and %d in all, want 1 and 1", afterCreate, afterAll)
	}
}

func TestALesserRolesSchemaIsNotTakenForTheGuards(t *testing.T) {
	r := start(t)
	r.App().Exec("CREATE SCHEMA pgtempest_guard",
		"CREATE FUNCTION pgtempest_guard.refuse_lasting() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END'")
	r.sql("CREATE EVENT TRIGGER pgtempest_guard_end ON ddl_command_end EXECUTE FUNCTION pgtempest_guard.refuse_lasting()")
	r.refusesSetup(ramdisk.Spec{}, "no superuser")
	r.sql("DROP EVENT TRIGGER pgtempest_guard_end")
	r.setup(ramdisk.Spec{})
	r.undo()
	r.App().Exec("DROP FUNCTION pgtempest_guard.refuse_lasting()", "DROP SCHEMA pgtempest_guard")
}

func TestSetupSaysThatTheGuardNeedsItsLanguage(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	r.sql("DROP EXTENSION plpgsql")
	r.sql(r.refusesSetup(ramdisk.Spec{}, "PL/pgSQL").Commands...)
	r.setup(ramdisk.Spec{})
	r.wantGuardState(guard.Current)
}

func TestNothingIsUnmountedOrMountedOverPermanentData(t *testing.T) {
	r := start(t)
	wantText(t, strings.Join(r.setup(ramdisk.Spec{Guard: new(false)}).Warnings, "\n"), "Without the guard")
	app := r.App()
	app.Exec("CREATE TABLE ledger (id int PRIMARY KEY USING INDEX TABLESPACE temp_ram) TABLESPACE temp_ram", "INSERT INTO ledger VALUES (1)")
	wantText(t, strings.Join(r.setup(ramdisk.Spec{Guard: new(true)}).Warnings, "\n"), "public.ledger in database erp")
	// The guard lets them out one by one.
	for _, move := range r.refusesUndo("public.ledger in", "public.ledger_pkey").Commands {
		app.Exec(move)
	}

	r.sql("CREATE DATABASE whole TABLESPACE temp_ram")
	r.refusesUndo("ALTER DATABASE")
	r.refusesSetup(ramdisk.Spec{Databases: []string{"whole"}}, "the whole of database whole")
	r.sql("DROP DATABASE whole")

	other := r.Connect("postgres", pgtest.Superuser)
	other.Exec("CREATE TABLE elsewhere (id int) TABLESPACE temp_ram")
	r.refusesUndo("elsewhere in database postgres")
	r.refusesSetup(ramdisk.Spec{Databases: []string{"postgres"}}, "elsewhere in database postgres")
	other.Exec("DROP TABLE elsewhere")

	// One that gets in after the review, by a way that no trigger sees.
	plan := r.impatient().planUndo()
	wantFailure(t, plan.Apply(t.Context(), func(p provision.Progress) {
		if p.State == provision.Done && plan.Steps[p.Step].ID == "drain" {
			app.Exec("EXPLAIN ANALYZE CREATE TABLE slipped TABLESPACE temp_ram AS SELECT 1 AS one")
		}
	}), "permanent or unlogged")
	r.mount()
	app.Exec("ALTER TABLE slipped SET TABLESPACE pg_default")
	r.undo()
	r.wantPristine()
	if rows := pgtest.Value[int](app, "select count(*) from ledger, slipped"); rows != 1 {
		t.Errorf("%d rows are left", rows)
	}
}

func TestDatabaseNameCannotEndTheCommentOfAStatementToPaste(t *testing.T) {
	r := start(t)
	const name = "crm\nDROP TABLE ledger; --"
	r.setup(ramdisk.Spec{})
	r.sql(`CREATE DATABASE "` + name + `"`)
	r.Connect(name, pgtest.Superuser).Exec("CREATE TABLE ledger (id int) TABLESPACE temp_ram")
	moves := r.refusesUndo("ledger").Commands
	if len(moves) != 1 || strings.Contains(moves[0], "\n") {
		t.Errorf("the statements are %q", moves)
	}
}

func TestStaleMountWithPermanentFilesIsLeftAlone(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	stale := r.location() + "/PG_12_201909212/16384"
	pgtest.Must(t, os.MkdirAll(stale, 0o700))
	pgtest.Must(t, unix.Mount("tmpfs", stale, "tmpfs", 0, "size=1m"))
	pgtest.Must(t, os.WriteFile(stale+"/16400", []byte("rows"), 0o600))
	plan := r.plan(ramdisk.Spec{})
	wantSteps(t, plan, "")
	wantText(t, strings.Join(plan.Warnings, "\n"), stale, "left alone")
	r.refusesUndo(stale)
}
