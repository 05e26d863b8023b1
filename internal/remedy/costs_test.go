package remedy_test

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/remedy"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

func TestMemoryThatASessionKeepsIsNamedAndThatOfAQueryIsNot(t *testing.T) {
	r := start(t, "temp_buffers = 256MB")
	sorter := r.App()
	sorter.Exec("SET work_mem = '1GB'", "BEGIN", "SELECT pg_sleep(0.3)", // memory counts as kept in a younger transaction
		"DECLARE c CURSOR FOR SELECT repeat('x', 1000) || g FROM generate_series(1, 150000) g ORDER BY -g", "FETCH c")
	s := r.look()
	pgtest.Must(t, lacks(s, diagnose.BackendMemory))
	got := s.Sessions.Value[0]
	if !got.MemoryKnown || got.MemoryBytes < 140*units.MiB || got.MemoryBytes > 400*units.MiB {
		t.Errorf("the sorter is %+v", got)
	}
	sorter.Close()

	keeper := r.App()
	keeper.Exec("CREATE TEMP TABLE t AS SELECT repeat('x', 1000) FROM generate_series(1, 7 * 128 * 140)", "DISCARD ALL")
	s = r.finds(diagnose.BackendMemory, fmt.Sprintf("pid %d in erp keeps 14", keeper.PID), "server_lifetime = 60",
		`ALTER DATABASE "erp" SET temp_buffers = '8MB';`)
	r.fix(s, diagnose.BackendMemory, remedy.Options{PID: keeper.PID})
	r.clears(diagnose.BackendMemory)
}

func TestNeglectedTablesAreNamedUntilTheirSessionSeesToThem(t *testing.T) {
	r := start(t)
	owner, innocent := r.App(), r.App()
	const large = " AS SELECT g id FROM generate_series(1, 50000) g"
	innocent.Exec("CREATE TEMP TABLE staged"+large, "CREATE INDEX ON staged (id)", "SELECT count(*) FROM staged",
		"CREATE TEMP TABLE analyzed"+large, "ANALYZE analyzed", "TABLE analyzed", "TABLE analyzed", "UPDATE analyzed SET id = -id",
		"CREATE TEMP TABLE emptied (id int) ON COMMIT DELETE ROWS", "INSERT INTO emptied SELECT generate_series(1, 50000)",
		"TABLE emptied", "TABLE emptied")
	owner.Exec(`CREATE TEMP TABLE "Остатки" AS SELECT g id, 0 n FROM generate_series(1, 2000) g`, `ANALYZE "Остатки"`,
		`DO $$ BEGIN FOR i IN 1..51 LOOP UPDATE "Остатки" SET n = i; END LOOP; END $$`,
		"CREATE TEMP TABLE joined_1"+large, "SELECT count(*) FROM joined_1 a JOIN joined_1 b USING (id)")
	// A session reports its counts only when it runs a statement.
	look := func(check func(f diagnose.Finding, found bool) bool) {
		pgtest.Eventually(t, func() error {
			owner.Exec("SELECT 1")
			innocent.Exec("SELECT 1")
			if f, found := findingIn(r.look(), diagnose.TempTableNeglected); !check(f, found) {
				return fmt.Errorf("it says:\n%s", text(f))
			}
			return nil
		})
	}
	var statements []string
	look(func(f diagnose.Finding, _ bool) bool {
		statements = regexp.MustCompile(`(VACUUM|ANALYZE) \S+;`).FindAllString(f.Remedy.String(), -1)
		return len(f.Evidence) == 2 && regexp.MustCompile(`(?s)2,000 live and 102,000 dead rows.*50,000 rows, read 2 times`).MatchString(text(f))
	})
	owner.Exec(statements...)
	look(func(_ diagnose.Finding, found bool) bool { return !found })
	r.clears(diagnose.TempTableNeglected)
}

func TestChurnShowsItsWALASlotsLagAndAFloodOfNames(t *testing.T) {
	r := start(t, "wal_level = logical", "shared_preload_libraries = pg_stat_statements", "pg_stat_statements.max = 100",
		"full_page_writes = off")
	r.sql("CREATE SCHEMA trusted", "CREATE EXTENSION pg_stat_statements SCHEMA trusted",
		"SELECT pg_create_logical_replication_slot('to_kafka', 'pgoutput')")
	r.storm(storm.Client{Name: "import", Pause: 10 * time.Millisecond, Habit: func(round int) []string {
		return []string{fmt.Sprintf("CREATE TEMP TABLE t%d (id int PRIMARY KEY, note text)", round), fmt.Sprint("DROP TABLE t", round)}
	}})
	pgtest.Eventually(t, func() error {
		s := r.lookFor(3 * time.Second)
		err := shows(s, diagnose.ChurnPattern, "logical slot to_kafka must read all of that", "of pg_stat_statements, and push other")
		if err != nil {
			return err
		}
		f, _ := findingIn(s, diagnose.ChurnPattern)
		sizes := regexp.MustCompile(`roughly (.*) of WAL a second, of the cluster's (.*)`).FindStringSubmatch(text(f))
		estimate, _ := units.ParseSize(sizes[1], 0)
		truth, _ := units.ParseSize(sizes[2], 0) // nothing else writes
		t.Log(sizes[0])
		if estimate < truth*2/3 {
			return fmt.Errorf("the estimate is far off: %s", sizes[0])
		}
		return nil
	})
}
