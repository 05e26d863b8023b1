package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/output/doctor"
)

// onAll prepares the program with no database named.
func onAll(c *pgtest.Cluster, args ...string) *exec.Cmd {
	cmd := c.Pgtempest(args...)
	cmd.Env = append(cmd.Env, "PGDATABASE=")
	return cmd
}

// sideBySide saves time, since each of these commands watches for four seconds.
func sideBySide(t *testing.T, c *pgtest.Cluster, lines ...string) []pgtest.Result {
	results := make([]pgtest.Result, len(lines))
	var commands sync.WaitGroup
	for i, line := range lines {
		cmd := onAll(c, strings.Fields(strings.Replace(line, "check", "check --timeout 90", 1))...)
		commands.Go(func() { results[i] = pgtest.Finish(t, cmd) })
	}
	commands.Wait()
	return results
}

func wantResult(t *testing.T, got pgtest.Result, code int, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if got.Code != code || !regexp.MustCompile(pattern).MatchString(got.Stdout+got.Stderr) {
			t.Errorf("want exit %d and %s, got exit %d:\n%s%s", code, pattern, got.Code, got.Stdout, got.Stderr)
		}
	}
}

// wantFindings takes each as "id in database".
func wantFindings(t *testing.T, got pgtest.Result, want ...string) (document doctor.JSON) {
	t.Helper()
	if err := json.Unmarshal([]byte(got.Stdout), &document); err != nil {
		t.Fatalf("%v: %+v", err, got)
	}
	var found []string
	for _, f := range document.Findings {
		found = append(found, f.ID)
		if f.Database != nil {
			found[len(found)-1] += " in " + *f.Database
		}
	}
	if slices.Sort(found); !slices.Equal(found, slices.Sorted(slices.Values(want))) {
		t.Fatalf("want %q, got:\n%s", want, got.Stdout)
	}
	return document
}

// bloatCatalogs wastes over 16 MiB, and returns a way to measure pg_attribute.
func bloatCatalogs(c *pgtest.Cluster, database string) (size func() int64) {
	s := c.Connect(database, pgtest.Superuser)
	defer s.Close()
	s.Exec(`DO $$ DECLARE columns text := (SELECT string_agg('c' || g || ' int', ',') FROM generate_series(1, 1000) g); BEGIN
		FOR i IN 1..110 LOOP EXECUTE format('CREATE TEMP TABLE wide (%s); DROP TABLE wide', columns); END LOOP; END $$`)
	return func() int64 {
		s := c.Connect(database, pgtest.Superuser)
		defer s.Close()
		return pgtest.Value[int64](s, "select pg_relation_size('pg_attribute')")
	}
}

func TestWasteIsFoundAndFixedInEveryDatabase(t *testing.T) {
	t.Parallel()
	const cp1251, shown, small = "\xf1\xea\xeb\xe0\xe4 a=b", "\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD a=b", 2 << 20
	c := pgtest.Start(t, "autovacuum = off")
	c.Admin().Exec(`CREATE DATABASE "Склад"`, "CREATE DATABASE crm",
		"CREATE DATABASE legacy ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
	c.Connect("legacy", pgtest.Superuser).Exec(`CREATE DATABASE "` + cp1251 + `" ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0`)
	c.App() // which makes erp the busiest
	store, crm, foreign := bloatCatalogs(c, "Склад"), bloatCatalogs(c, "crm"), bloatCatalogs(c, cp1251)

	got := sideBySide(t, c, "doctor --json", "doctor --json -d erp", "check", "fix catalog-bloat --yes -d erp")
	document := wantFindings(t, got[0], "catalog-bloat in Склад", "catalog-bloat in crm", "catalog-bloat in "+shown)
	wantFindings(t, got[1])
	wantResult(t, got[2], 1, `Склад: The catalogs waste \d+ MiB`, "crm: The catalogs waste")
	alone := sideBySide(t, c, "status --json")[0] // the connections of the others would make databases busy
	wantResult(t, alone, 0, `(?s)"databases": \[(\s*\{[^}]*"catalog_bytes": \d{8},[^}]*\},){3}[^]]*"name": "erp"`)
	wantResult(t, got[3], 0, "Database erp shows no catalog-bloat")
	if len(document.Unknown) > 0 {
		t.Errorf("not checked: %v", document.Unknown)
	}

	// The remedy is pasted into a shell.
	arguments := regexp.MustCompile(
		`pgtempest (fix catalog-bloat -d \$'\S+')`).FindStringSubmatch(
		strings.ReplaceAll(got[0].Stdout, `\\`, `\`),
	)
	if arguments == nil {
		t.Fatalf("no command for the name that is not UTF-8 in:\n%s", got[0].Stdout)
	}
	program := onAll(c, "--yes")
	shell := exec.Command("bash", append([]string{"-c", `"$0" ` + arguments[1] + ` "$@"`}, program.Args...)...)
	shell.Env = program.Env
	wantResult(t, pgtest.Finish(t, shell), 0, "Done")
	if foreign() > small || store() < small || crm() < small {
		t.Errorf("after a fix of the first, pg_attribute has %d, %d and %d bytes", foreign(), store(), crm())
	}

	wantResult(t, pgtest.Finish(t, onAll(c, "fix", "catalog-bloat", "--rewrite", "--yes")), 0, "Склад: Rewrite pg_attribute",
		"crm: Rewrite pg_attribute")
	if store() > small || crm() > small {
		t.Errorf("after a fix of all, pg_attribute has %d and %d bytes", store(), crm())
	}
}

// Only the worst few databases are read closely. These faults do not show in the ranking.
func TestNothingHidesAmongManyQuietDatabases(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	for _, name := range []string{"a", "b", "c", "d", "e", "with_comments", "with_orphans", "with_tables"} {
		c.Admin().Exec("CREATE DATABASE " + name)
	}
	c.Connect("with_comments", pgtest.Superuser).Exec(
		`BEGIN; INSERT INTO pg_description SELECT g, 0, 0, repeat('x', 1000) FROM generate_series(1, 25000) g; ROLLBACK`,
	)
	c.Connect("with_orphans", pgtest.Superuser).Exec("CREATE TEMP TABLE t (id int)")
	c.Stop(sandbox.Immediate)
	c.Up()
	c.Connect("with_tables", pgtest.Superuser).Exec("CREATE TEMP TABLE t (id int)")
	admin := c.Connect("postgres", pgtest.Superuser)
	pgtest.Until(t, "the session counts as quiet", func() bool {
		return pgtest.Value[bool](admin, "select now() > state_change + '2 s' from pg_stat_activity where datname = 'with_tables'")
	})
	got := sideBySide(t, c, "doctor --json", "check")
	document := wantFindings(t, got[0], "catalog-bloat in with_comments", "orphaned-temp-tables in with_orphans")
	if len(document.Unknown) > 0 {
		t.Errorf("not checked: %v", document.Unknown)
	}
	wantResult(t, got[1], 1, "with_comments: The catalogs waste", "with_orphans: ")
}

func TestAStallIsFoundInAnyDatabase(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off") // a worker would queue too
	admin := c.Admin()
	admin.Exec(`CREATE DATABASE "Склад"`)
	watch := startDaemon(t, onAll(c, "watch", "--listen", "0", "--refresh", "250ms"))
	watch.logs("Watching all databases")
	reader, vacuum := c.Connect("Склад", pgtest.Superuser), c.Connect("Склад", pgtest.Superuser)
	reader.Exec("BEGIN", "LOCK pg_class IN ACCESS SHARE MODE")
	vacuum.Background("VACUUM FULL pg_class")
	lock := fmt.Sprintf(`pid %d waits for an exclusive lock on pg_class in database "Склад"`, vacuum.PID)
	watch.logs("stalled: .*" + lock) // the reader is named first, once it is known
	watch.serves(`^pgtempest_database_catalog_locked\{database="Склад"\} 1$`)

	got := sideBySide(t, c, "doctor", "check", "status", "fix catalog-bloat --yes")
	wantResult(t, got[0], 0, "^3 databases at .*: pid \\d+ \\(idle in transaction.*"+lock, "NOT CHECKED")
	wantResult(t, got[1], 2, "CRITICAL - .*"+lock)
	wantResult(t, got[2], 0, "Databases +Склад: "+lock)
	wantResult(t, got[3], exitRefused, "cannot be checked: in database Склад")
	if n := pgtest.Value[int](admin, "select count(*) from pg_locks where not granted"); n != 1 {
		t.Errorf("%d sessions are queued, and only the vacuum should be", n)
	}
	reader.Exec("COMMIT")
	watch.logs("No database is stalled")
}

func TestAClosedDatabaseIsSaidToBeUnchecked(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.Admin().Exec("CREATE DATABASE archive ALLOW_CONNECTIONS false", "CREATE DATABASE payroll",
		"REVOKE CONNECT ON DATABASE payroll FROM PUBLIC", "CREATE ROLE monitor LOGIN IN ROLE pg_monitor")
	got := sideBySide(t, c, "check", "doctor", "check -U monitor", "check -U "+pgtest.App, "check -d erp", "fix catalog-bloat --yes")
	wantResult(t, got[0], 0, `not checked: .*catalog-bloat.*in database archive: connections are turned off`)
	wantResult(t, got[1], 0, "nothing is wrong in what could be checked", "in database archive")
	wantResult(t, got[2], 0, `not checked: .*in database payroll: role "monitor" needs GRANT CONNECT, in database archive: `)
	wantResult(t, got[3], 0, `not checked: .*payroll`)
	wantResult(t, got[5], 0, "not checked everywhere .in database archive")
	if got[4].Code != 0 || strings.Contains(got[4].Stdout, "not checked") {
		t.Errorf("with -d: %+v", got[4])
	}
	if log := c.Log(); regexp.MustCompile(`FATAL.*(archive|payroll)`).MatchString(log) {
		t.Errorf("it tried what it knew would be refused:\n%s", log)
	}
}

func TestEveryDatabaseOfAStandbyIsChecked(t *testing.T) {
	t.Parallel()
	primary, standby := pgtest.StartFresh(t, pgtest.BinDir(t), "autovacuum = off"), pgtest.Empty(t, pgtest.BinDir(t))
	primary.Admin().Exec("CREATE DATABASE crm")
	bloatCatalogs(primary, "crm")
	primary.Run("pg_basebackup", "-D", standby.DataDir(), "-R", "-c", "fast", "--no-sync")
	standby.Up()
	got := sideBySide(t, standby, "doctor --json", "fix catalog-bloat --yes")
	wantFindings(t, got[0], "catalog-bloat in crm")
	wantResult(t, got[1], exitRefused, "A standby only copies")
}

func TestFixSetsUpTheDatabaseThatIsNamed(t *testing.T) {
	t.Parallel()
	c, _ := watchedCluster(t)
	admin, sessions := c.Admin(), map[string]*pgtest.Session{}
	for _, name := range []string{"a", "b", "c"} {
		admin.Exec("CREATE DATABASE " + name)
		sessions[name] = c.Connect(name, pgtest.App)
		sessions[name].Exec("CREATE TEMP TABLE held AS SELECT generate_series(1, 1000)")
	}
	got := sideBySide(t, c, "doctor --json", "fix role-on-disk --dry-run -d b", "fix role-on-disk --dry-run",
		"fix role-on-disk --dry-run -d erp")
	wantFindings(t, got[0], "role-on-disk in a", "role-on-disk in b", "role-on-disk in c")
	wantResult(t, got[0], 0, "pgtempest fix role-on-disk -d b ")
	for i, want := range []string{"b", "abc"} {
		var mounted []string
		for _, name := range []string{"a", "b", "c"} {
			oid := pgtest.Value[int64](admin, "select oid::int8 from pg_database where datname = $1", name)
			if regexp.MustCompile(fmt.Sprintf(`mount -t tmpfs .*/%d\n`, oid)).MatchString(got[i+1].Stdout) {
				mounted = append(mounted, name)
			}
		}
		if strings.Join(mounted, "") != want {
			t.Errorf("it mounts for %q, want %q: %+v", mounted, want, got[i+1])
		}
	}
	wantResult(t, got[3], 0, "Database erp shows no role-on-disk now. It is in databases")
}

func TestWatchFollowsTheTroubleAndRecordsTheCluster(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	admin := c.Admin()
	admin.Exec("CREATE DATABASE bloated")
	bloatCatalogs(c, "bloated")
	admin.Exec("ALTER DATABASE bloated IS_TEMPLATE true ALLOW_CONNECTIONS false") // which hides it
	watch := startDaemon(t, onAll(c, "watch", "--listen", "0", "--refresh", "250ms"))
	watch.serves(`^pgtempest_databases 2$`)
	admin.Exec("CREATE DATABASE crm TEMPLATE bloated")
	watch.logs(`Finding catalog-bloat in database crm \(warning\)`)
	watch.serves(`^pgtempest_server_info\{.*database="crm"\} 1$`)

	admin.Exec(`ALTER DATABASE crm RENAME TO "Склад"`)
	watch.serves(`^pgtempest_database_finding\{database="Склад",id="catalog-bloat",severity="warning"\} 1$`)
	watch.logs("catalog-bloat in database crm is gone")
	admin.Exec(`DROP DATABASE "Склад"`)
	watch.logs("catalog-bloat in database Склад is gone")
	watch.serves(`^pgtempest_databases 2$`)
	recordings, _ := filepath.Glob(c.StateDir + "/history/*")
	if len(recordings) != 1 || filepath.Base(recordings[0]) != fmt.Sprint("local-", c.Port) {
		t.Errorf("the recordings are %v", recordings)
	}
}

func TestATemplateIsWatchedOnlyWhileSomebodyWorksInIt(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	worker := c.Connect("template1", pgtest.Superuser)
	worker.Exec("CREATE TEMP TABLE held AS SELECT repeat('x', 1950) FROM generate_series(1, 512 * 40)")
	watch := startDaemon(t, onAll(c, "watch", "--listen", "0"))
	watch.serves(`(?s)^pgtempest_server_info\{[^}]*database="template1"\}.*^pgtempest_databases 3$`)
	worker.Close()
	watch.serves(`(?s)^pgtempest_server_info\{[^}]*database="(erp|postgres)"\}.*^pgtempest_databases 2$`)
}

func TestWatchingAllIsNeverInTheWay(t *testing.T) {
	t.Parallel()
	for _, role := range []string{pgtest.Superuser, pgtest.App} { // the second cannot see what others run
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			c := pgtest.Start(t)
			user := c.App()
			watch := startDaemon(t, onAll(c, "watch", "--listen", "0", "-U", role))
			c.Run("createdb", "--maintenance-db", c.AdminString(), "office")
			admin := c.Connect("office", pgtest.Superuser)
			admin.Exec("REVOKE CONNECT ON DATABASE office FROM PUBLIC")
			in := func(database string) {
				t.Helper()
				pgtest.Until(t, "watch is in "+database, func() bool {
					databases := pgtest.Value[[]string](admin,
						"select array(select datname::text from pg_stat_activity where application_name like 'pgtempest%')")
					if len(databases) > 3 {
						t.Errorf("it has connections to %v", databases)
					}
					return slices.Contains(databases, database)
				})
			}
			user.Exec("CREATE TEMP TABLE held AS SELECT repeat('x', 1950) FROM generate_series(1, 512 * 40)") // enough to draw the focus
			watch.serves(`(?s)^pgtempest_server_info\{[^}]*database="erp"\}.*^pgtempest_catalog_dead_rows`)   // a visit is too short to be seen
			user.Close()
			admin.Exec("CREATE DATABASE copy1 TEMPLATE erp", "CREATE DATABASE copy2")
			in("postgres")
			admin.Exec("CREATE DATABASE copy3 TEMPLATE postgres")
			in("postgres")
			admin.Exec("ALTER DATABASE postgres RENAME TO moved")
			in("erp")
			admin.Exec("DROP DATABASE erp", "CREATE DATABASE copy4", "DROP DATABASE moved", "DROP DATABASE copy1")
			watch.serves(`(?s)^pgtempest_up 1$.*^pgtempest_databases 4$`)
			admin.Exec("DROP DATABASE copy2", "DROP DATABASE copy3", "CREATE DATABASE postgres")
			pgtest.Until(t, "watch has connected to postgres again", func() bool {
				// A connection that has found another database has no reason to leave it.
				const activity = " from pg_stat_activity where application_name = 'pgtempest activity'"
				admin.Exec("select pg_terminate_backend(pid)" + activity + " and datname <> 'postgres'")
				return pgtest.Value[bool](admin, "select count(*) > 0"+activity+" and datname = 'postgres'")
			})
			admin.Exec("DROP DATABASE postgres")
		})
	}
}

func TestTheServiceKeepsToOneDatabaseOnlyIfAsked(t *testing.T) {
	t.Parallel()
	h := newServiceHost(t, pgtest.Start(t))
	wantResult(t, h.run(`pgtempest watch --enable --yes "$@"`), 0, "PGDATABASE=erp")
	wantResult(t, h.run(`PGDATABASE= pgtempest watch --enable --yes "$@"`), 0, "Done")
	dropIn := h.read(fmt.Sprintf("etc/pgtempest-watch@%d.service.d/10-pgtempest.conf", h.Port))
	if !strings.Contains(dropIn, "PGUSER=postgres\n") {
		t.Errorf("the drop-in is:\n%s", dropIn)
	}
}
