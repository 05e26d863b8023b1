package guard_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
)

// startWithHabits installs the guard and the detour among the grants that administrators make.
func startWithHabits(t *testing.T, c *pgtest.Cluster) *rig {
	c.Admin().Exec("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC",
		"ALTER DEFAULT PRIVILEGES GRANT EXECUTE ON FUNCTIONS TO erp_app")
	r := startOn(t, c, "temp_ram")
	r.admin.Exec(guard.Detour("temp_ram").Install(guard.Absent)...)
	r.admin.Exec(`DO $$ DECLARE s text; BEGIN FOR s IN SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information)' LOOP
		EXECUTE format('GRANT ALL ON SCHEMA %1$I TO erp_app; GRANT ALL ON ALL FUNCTIONS IN SCHEMA %1$I TO erp_app', s); END LOOP; END $$`)
	r.App().Exec("CREATE TABLE ledger AS SELECT 7 AS id")
	return r
}

func TestADumpHoldsNothingOfOurs(t *testing.T) {
	t.Parallel()
	r := startWithHabits(t, pgtest.Start(t))
	for _, command := range [][]string{
		{"pg_dump", "--clean", "--create", pgtest.Database}, {"pg_dump", "-U", pgtest.App, pgtest.Database},
		{"pg_dump", "--schema=*", "--schema-only", pgtest.Database}, {"pg_dump", "--binary-upgrade", pgtest.Database}, {"pg_dumpall"},
	} {
		dump := r.Run(command[0], command[1:]...)
		if !strings.Contains(dump, "ledger") {
			t.Errorf("%s lacks the table", command)
		}
		for line := range strings.Lines(dump) {
			if strings.Contains(line, "pgtempest_") && !strings.HasPrefix(line, "--") {
				t.Errorf("%s: %s", command, line)
			}
		}
	}
}

func TestAnOwnerRestoresItsDumpAndCopiesItsDatabase(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram", "temp_tablespaces = temp_ram")
	r.admin.Exec("ALTER ROLE erp_app CREATEDB")
	r.install(bare)
	r.Run("psql", "-X", "-U", pgtest.App, "-c", "CREATE TABLE ledger AS SELECT 7 AS id", bare)
	r.Run("pg_dump", "-U", pgtest.App, "-Fc", "-f", "dump", bare)
	r.App().Exec("CREATE DATABASE restored", "CREATE DATABASE copied TEMPLATE bare")
	r.Run("pg_restore", "-U", pgtest.App, "-O", "-1", "-d", "restored", "dump")
	r.Run("pg_restore", "-U", pgtest.App, "-O", "-1", "--clean", "-d", "copied", "dump")
	for database, want := range map[string]guard.State{"restored": guard.Absent, "copied": guard.Current} {
		id := pgtest.Value[int](r.Connect(database, pgtest.App), "table ledger")
		if id != 7 || r.state(database) != want {
			t.Errorf("%s has row %d, and a guard in state %d", database, id, r.state(database))
		}
	}
}

func TestAnUpgradeLeavesTheGuardBehind(t *testing.T) {
	t.Parallel()
	r := startWithHabits(t, pgtest.StartFresh(t, pgtest.BinDirOf(t, 13)))
	r.Stop(sandbox.Fast)
	upgraded := pgtest.Empty(t, pgtest.BinDirOf(t, 18))
	pgtest.Must(t, upgraded.Init(t.Context(), "--no-data-checksums"))
	upgraded.Run("pg_upgrade", "--no-sync", "--link", "-b", r.BinDir, "-d", r.DataDir(), "-D", upgraded.DataDir())
	upgraded.Up()
	r.Cluster = upgraded
	id := pgtest.Value[int](r.App(), "table ledger")
	if id != 7 || r.state(pgtest.Database) != guard.Absent {
		t.Errorf("the row is %d, and the guard's state %d", id, r.state(pgtest.Database))
	}
}

func TestTheGuardGoesByHandOrWithItsLanguage(t *testing.T) {
	t.Parallel()
	r := startWithHabits(t, pgtest.Start(t))
	manual, err := os.ReadFile("../../../docs/undo.md")
	pgtest.Must(t, err)
	documented := regexp.MustCompile("(?s)```sql(.*?)```").FindStringSubmatch(string(manual))[1]
	for _, removal := range []string{guard.RemoveByHand, documented, "DROP EXTENSION plpgsql"} {
		r.install(pgtest.Database)
		r.admin.Exec(removal, "CREATE TEMP TABLE draft (id int)", "DROP TABLE draft")
		const left = "select (select count(*) from pg_event_trigger) + count(*) from pg_proc where proname ~ 'pgtempest'"
		n := pgtest.Value[int](r.admin, left)
		if n > 0 || r.state(pgtest.Database) != guard.Absent {
			t.Errorf("%d objects are left after %s", n, removal)
		}
	}
}

func TestTheRoleThatInstalledTheGuardCanBeDropped(t *testing.T) {
	t.Parallel()
	r := start(t, "temp_ram")
	r.admin.Exec("CREATE ROLE dba SUPERUSER LOGIN")
	dba := r.Connect(bare, "dba")
	dba.Exec(r.guard.Install(guard.Absent)...)
	r.admin.Exec("DROP ROLE dba")
	if state := r.state(bare); state != guard.Current {
		t.Errorf("the state is %d", state)
	}
}
