package monitor

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/perf"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/pgstat"
)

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
