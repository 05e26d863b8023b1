package monitor

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/perf"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/pgstat"
)

// With many times more processes than cores, the share of short-lived backends is rougher. So a miss gets another try.
func TestCPUByDatabaseAgreesWithTheKernel(t *testing.T) {
	const tries = 3
	for range tries {
		if worstErrorInCPU(t) <= 0.15 {
			return
		}
	}
	t.Error("the CPU of a database is over 15% off")
}

// The databases take turns, so that the kernel's count for the whole server tells each one's. The monitor sees only the sum.
func worstErrorInCPU(t *testing.T) (worst float64) {
	const count = "SELECT count(*) FROM generate_series(1, 100000);"
	loads := []struct{ database, script, option string }{
		{"pooled", count, "-Mprepared"}, {"connects", "SELECT 1;", "--connect"}, {"scripts", count, "--connect"},
	}
	c := pgtest.Start(t, "autovacuum = off", "jit = off")
	admin := c.Admin()
	for _, load := range loads {
		admin.Exec("CREATE DATABASE " + load.database)
		c.Connect(load.database, pgtest.App).Close()
	}
	server, err := postmaster.ParentOf(admin.PID)
	pgtest.Must(t, err)
	m := startOnce(t.Context(), configOf(t, c.AdminString()), pgstat.Quick)
	defer m.Close()
	after := func(at time.Time) (s pgstat.Snapshot) {
		for !s.ServerTime.At.After(at) {
			s = <-m.Snapshots()
		}
		return s
	}
	began, kernel := after(time.Time{}).ServerTime.At, map[string]float64{}
	atRest, err := postmaster.FamilyOf(server)
	pgtest.Must(t, err)
	used := func() float64 {
		pgtest.Until(t, "the clients' backends have ended", func() bool {
			family, err := postmaster.FamilyOf(server)
			return err == nil && len(family.Children) <= len(atRest.Children)
		})
		ended, err := postmaster.EndedCPU(server)
		pgtest.Must(t, err)
		return ended.Seconds()
	}
	for _, load := range loads {
		before := used()
		pgbench := c.Command(t.Context(), "pgbench", "-n", "-f", "-", "-c", "2", "-T", "4", load.option, "-U", pgtest.App, load.database)
		pgbench.Stdin = strings.NewReader(load.script)
		pgtest.Must(t, pgbench.Run())
		kernel[load.database] = used() - before
	}
	s := after(time.Now().Add(time.Second))
	for database, want := range kernel {
		got := s.Database(database).CPU.Value * s.ServerTime.At.Sub(began).Seconds()
		t.Logf("%s: %.2f s, and the kernel counts %.2f s", database, got, want)
		worst = max(worst, math.Abs(got/want-1))
	}
	return worst
}

func TestServerTimeSumsAPoolAndItsParallelWorkers(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off", "parallel_setup_cost = 0", "parallel_tuple_cost = 0", "min_parallel_table_scan_size = 0")
	admin := c.Admin()
	admin.Exec("CREATE DATABASE churning", "CREATE TABLE wide AS SELECT generate_series(1, 50000) id", "GRANT ALL ON wide TO PUBLIC",
		"CREATE FUNCTION slow(int) RETURNS bool PARALLEL SAFE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); RETURN true; END'")
	c.Connect("churning", pgtest.App).Exec("CREATE TEMP TABLE large AS SELECT generate_series(1, 100000)")
	c.App().Background("SELECT count(*) FROM wide WHERE slow(id)")
	c.App().Background("SELECT pg_sleep(600)")
	c.App().Background("SELECT pg_sleep(700)")
	pgtest.Until(t, "the leader, its workers and two others sleep", func() bool {
		return pgtest.Value[int](admin, "select count(*) from pg_stat_activity where wait_event = 'PgSleep'") == 5
	})
	config := configOf(t, c.AdminString())
	config.Only = ""
	s, err := Take(t.Context(), config, pgstat.Quick, 0)
	pgtest.Must(t, err)
	asleep := s.ServerTime.Value.Where(func(w *pgstat.Work) bool { return w.Event == "PgSleep" })
	clients, statements := asleep.Clients(), asleep.Statements()
	want := []pgstat.Part[string]{{Key: "SELECT count(*) FROM wide WHERE slow(id)", Sessions: 3}, {Key: "SELECT pg_sleep(N)", Sessions: 2}}
	pgtest.Must(t, errors.Join(
		holds(len(clients) == 1 && clients[0].Sessions == 5 && clients[0].Key.Role == pgtest.App && clients[0].Key.Address != "", clients),
		holds(slices.Equal(statements, want), statements),
		holds(s.Databases.Value[0].Name == pgtest.Database && s.Focus == pgtest.Database, s.Databases),
	))
}

func TestTheFileSystemIsBlamedOnlyOnTheClientThatChurns(t *testing.T) {
	c := pgtest.Start(t, "autovacuum = off", "synchronous_commit = off")
	report := func(int) []string { return []string{"SELECT count(*) FROM generate_series(1, 20000)"} }
	load := storm.Start(t.Context(), c.AppString(),
		storm.Client{Name: "erp", Habit: storm.Pooled(1, 10)}, storm.Client{Name: "erp", Habit: storm.Pooled(1, 10)},
		storm.Client{Name: "reports", Habit: report})
	defer load.Stop()
	for effort, estimated := range map[pgstat.Effort]bool{pgstat.Complete: true, pgstat.Thorough: perf.Check() != nil} {
		pgtest.Eventually(t, func() error {
			s, err := Take(t.Context(), configOf(t, c.AdminString()), effort, 3*time.Second)
			files := s.ServerTime.Value.DueTo(cpuprofile.FileSystem).Where(func(w *pgstat.Work) bool { return w.Type == pgstat.OnCPU })
			clients := files.Clients()
			gain, known := s.RAMDiskGain(pgtest.Database)
			return errors.Join(err, holds(len(clients) == 1 && clients[0].Key.Application == "erp", clients),
				holds(files.Estimated() == estimated, files), holds(known && gain.High > 0.04, gain))
		})
	}
}
