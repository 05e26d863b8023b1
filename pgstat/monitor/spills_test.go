package monitor

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/pgstat"
)

func sortOf(rows int) string {
	return fmt.Sprintf("SELECT count(wide) FROM (SELECT repeat('x', 200) || g wide FROM numbers, generate_series(1, %d) g "+
		"ORDER BY -g OFFSET 0) sorted", rows)
}

func spillScene(t *testing.T, configuration ...string) *pgtest.Cluster {
	c := pgtest.Start(t, append(configuration, "work_mem = 1MB")...)
	c.Admin().Exec("CREATE TABLE numbers AS SELECT 1 n", "GRANT SELECT ON numbers TO PUBLIC", "ANALYZE numbers")
	return c
}

// watchSpills returns once the counters have been read.
func watchSpills(t *testing.T, c *pgtest.Cluster) (m *Monitor, counted func() float64) {
	m, admin := watch(t, c.AdminString()), c.Admin()
	await(t, m, func(s pgstat.Snapshot) error { return holds(s.Spilling.Known(), s.Spilling) })
	return m, func() float64 {
		return pgtest.Value[float64](admin, "select sum(temp_bytes)::float8 from pg_stat_database")
	}
}

func spilled(s pgstat.Spilling) float64 { return s.BytesPerSecond() * s.Over.Seconds() }

func about(what string, got, want, tolerance float64) error {
	if want == 0 || math.Abs(got-want) > tolerance*want {
		return fmt.Errorf("%s is %.0f, want about %.0f", what, got, want)
	}
	return nil
}

func TestShortSpillsAddUpToTheServersCounters(t *testing.T) {
	t.Parallel()
	pgtest.Eventually(t, func() error { return divideShortSpills(t) })
}

// divideShortSpills demands the right total. Its division is from samples, which a stalled machine can miss.
func divideShortSpills(t *testing.T) error {
	c := spillScene(t)
	pgtest.Must(t, c.Command(t.Context(), "/bin/mkdir", "-p", c.DataDir()+"/base/pgsql_tmp").Run()) // as after any earlier spill
	m, counted := watchSpills(t, c)
	defer m.Close()
	big, small, innocent := c.App(), c.App(), c.App()
	big.Exec("SET application_name = big")
	small.Exec("SET application_name = small")
	innocent.Background("SELECT pg_sleep(600)")
	const runs, leastPerRun = 12, 110_000 * 200
	for range runs {
		big.Exec(sortOf(100000))
		small.Exec(sortOf(10000))
	}
	all := await(t, m, func(s pgstat.Snapshot) error {
		big.Exec("SELECT FROM numbers") // a session reports only after a statement
		small.Exec("SELECT FROM numbers")
		total := spilled(s.Spilling.Value.In(pgtest.Database))
		return errors.Join(holds(total >= runs*leastPerRun, total), about("the total", total, counted(), 0.1))
	}).Spilling.Value.In(pgtest.Database)
	top, run := all.Spillers[0], counted()*10/11/runs // the big sort is ten times the small one
	return errors.Join(about("a run", float64(top.Run.Bytes), run, 0.25), about("the runs", top.Runs, runs, 0.25),
		holds(top.Application == "big" && strings.Contains(top.Statement, "ORDER BY"), top),
		holds(all.ByPID[big.PID] > 3*all.ByPID[small.PID] && all.ByPID[small.PID] > 0 && all.ByPID[innocent.PID] == 0, all.ByPID))
}

func TestALongSpillCountsAsItGrowsAndOnlyOnce(t *testing.T) {
	t.Parallel()
	c := spillScene(t)
	m, counted := watchSpills(t, c)
	app := c.App()
	app.Exec("BEGIN", "DECLARE c SCROLL CURSOR FOR SELECT repeat('x', 200) || generate_series(1, 1e6::int)", "MOVE 20000 IN c")
	began := time.Now()
	await(t, m, func(pgstat.Snapshot) error { return holds(time.Since(began) > 6*time.Second, "it is not long yet") })
	app.Exec("MOVE 100000 IN c")
	await(t, m, func(s pgstat.Snapshot) error {
		return errors.Join(about("the total", spilled(s.Spilling.Value), float64(s.Spills.Value.Bytes), 0.1), holds(counted() == 0, "counted"))
	})
	app.Exec("COMMIT", sortOf(50000))
	await(t, m, func(s pgstat.Snapshot) error {
		app.Exec("SELECT FROM numbers")
		return errors.Join(about("the total", spilled(s.Spilling.Value), counted(), 0.1), holds(counted() > 30e6, counted()))
	})
}

func TestParallelWorkersAndIndexBuildsAreNamed(t *testing.T) {
	t.Parallel()
	c := spillScene(t)
	builder, leader := c.Admin(), c.Admin()
	builder.Exec("CREATE TABLE big AS SELECT md5(g::text) id FROM generate_series(1, 200000) g", "ANALYZE big",
		"SET maintenance_work_mem = '1MB'", "SET application_name = builder")
	leader.Exec("SET parallel_setup_cost = 0", "SET parallel_tuple_cost = 0", "SET enable_mergejoin = off", "SET work_mem = '256kB'")
	m, _ := watchSpills(t, c)
	await(t, m, func(s pgstat.Snapshot) error {
		builder.Exec("CREATE INDEX i ON big (id)", "DROP INDEX i")
		leader.Exec("SELECT count(*) FROM big a JOIN big b USING (id)")
		has := func(matches func(pgstat.Spiller) bool) error {
			return holds(slices.ContainsFunc(s.Spilling.Value.Spillers, matches), s.Spilling.Value)
		}
		return errors.Join(
			has(func(one pgstat.Spiller) bool {
				return one.Application == "builder" && one.Setting() == pgstat.MaintenanceWorkMem
			}),
			has(func(one pgstat.Spiller) bool { return one.Workers > 0 && slices.Equal(one.PIDs, []int32{leader.PID}) }))
	})
}

func TestLogicalDecodingSpillsByItsSlot(t *testing.T) {
	t.Parallel()
	c := spillScene(t, "wal_level = logical", "max_wal_senders = 2", "logical_decoding_work_mem = 64kB")
	reader, writer := c.Admin(), c.Admin()
	reader.Exec("SELECT pg_create_logical_replication_slot('feed', 'test_decoding')")
	m, _ := watchSpills(t, c)
	writer.Exec("INSERT INTO numbers SELECT generate_series(1, 50000)")
	reader.Background("DO $$ BEGIN LOOP PERFORM pg_logical_slot_peek_changes('feed', NULL, NULL); END LOOP; END $$")
	await(t, m, func(s pgstat.Snapshot) error {
		ofSlot := s.Spilling.Value.In(pgtest.Database).Where(func(one pgstat.Spiller) bool { return one.Slot == "feed" && one.Role != "" })
		onDisk := slices.ContainsFunc(s.Disks.Value, func(d pgstat.Disk) bool { return d.SlotSpills.Bytes > 0 })
		return holds(ofSlot.BytesPerSecond() > 0 && s.Spills.Value.SlotBytes > 0 && onDisk, s.Spilling.Value)
	})
}

func TestPgStatStatementsNamesWhatIsTooShortToCatch(t *testing.T) {
	t.Parallel()
	c := spillScene(t, "shared_preload_libraries = pg_stat_statements")
	c.Admin().Exec("CREATE EXTENSION pg_stat_statements")
	m, _ := watchSpills(t, c)
	app := c.App()
	await(t, m, func(s pgstat.Snapshot) error {
		app.Exec(sortOf(10000), "SELECT 1")
		all := s.Spilling.Value
		return holds(len(all.Spillers) == 1 && pgstat.SameStatement(all.Spillers[0].Statement, strings.NewReplacer(
			"'x'", "$1", "200", "$2", "(1", "($3", "10000", "$4", "OFFSET 0", "OFFSET $5").Replace(sortOf(10000))), all)
	})
}

func TestFailuresForLackOfTempSpace(t *testing.T) {
	t.Parallel()
	for name, scene := range map[string]struct {
		prepare   func(*pgtest.Cluster)
		statement string
		limit     pgstat.TempLimit
		inferred  bool
	}{
		"temp_file_limit": {func(c *pgtest.Cluster) {
			c.Admin().Exec("ALTER DATABASE erp SET temp_file_limit = 5120")
		}, sortOf(100000), pgstat.TempFileLimit, false},
		"temp_file_limit with no log": {func(c *pgtest.Cluster) {
			c.Admin().Exec("ALTER ROLE "+pgtest.App+" SET temp_file_limit = '5MB'", "ALTER ROLE "+pgtest.App+" SET log_min_messages = panic")
		}, sortOf(100000), pgstat.TempFileLimit, true},
		"a RAM disk": {func(c *pgtest.Cluster) {
			c.MountByHand("fast", "4m")
			c.Admin().Exec("GRANT CREATE ON TABLESPACE fast TO PUBLIC")
		},
			"CREATE TEMP TABLE t TABLESPACE fast AS SELECT generate_series(1, 500000)", pgstat.TableDisk, false},
		"a disk with no log": {func(c *pgtest.Cluster) {
			c.Admin().Exec("CREATE TABLESPACE small LOCATION '"+ownedDir(c, c.SmallDisk("small", 16, 100))+"'",
				"GRANT CREATE ON TABLESPACE small TO PUBLIC", "ALTER ROLE "+pgtest.App+" SET temp_tablespaces = small",
				"ALTER ROLE "+pgtest.App+" SET log_min_messages = panic")
		}, sortOf(100000), pgstat.SpillDisk, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := spillScene(t)
			scene.prepare(c)
			m, app := watch(t, c.AdminString()), c.App()
			await(t, m, func(s pgstat.Snapshot) error {
				_ = app.Try("SELECT 1/0") // an error of another kind
				return holds(s.TempFailures.Known() && s.Spilling.Known() && len(s.TempFailures.Value) == 0, s.TempFailures)
			})
			await(t, m, func(s pgstat.Snapshot) error {
				if app.Try(scene.statement) == nil || len(s.TempFailures.Value) == 0 {
					return fmt.Errorf("nothing has failed: %+v", s.Spilling)
				}
				got := s.TempFailures.Value[0]
				return holds(got.Limit == scene.limit && got.Inferred == scene.inferred && got.Database == pgtest.Database &&
					(got.Inferred || got.PID == app.PID && got.Statement != ""), got)
			})
		})
	}
}

func TestSpillsAreSeenFromAnotherHost(t *testing.T) {
	t.Parallel()
	c := spillScene(t)
	c.Admin().Exec("CREATE ROLE watcher LOGIN IN ROLE pg_monitor")
	c.Contain()
	m, app := watch(t, c.ConnString(pgtest.Database, "watcher")), c.App()
	app.Background("DO $$ BEGIN LOOP EXECUTE $q$" + sortOf(100000) + "$q$; END LOOP; END $$")
	await(t, m, func(s pgstat.Snapshot) error {
		named := s.Spilling.OrZero().In(pgtest.Database).Where(func(one pgstat.Spiller) bool { return one.Role == pgtest.App })
		return holds(errors.Is(s.Host.Missing, pgstat.ErrRemote) && named.BytesPerSecond() > 0, s.Spilling)
	})
}

func ownedDir(c *pgtest.Cluster, parent string) string {
	c.Run("/bin/mkdir", parent+"/own")
	return parent + "/own"
}
