package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

func TestTheFindingOutlastsARunawayAndWatchUntilTheDiskIsResized(t *testing.T) {
	t.Parallel()
	c, _ := watchedCluster(t)
	watch := startDaemon(t, c.Pgtempest("watch"))
	watch.logs("it stays at its set size of 16 MiB")
	app := c.App()
	// It slows down for the last sixth of the disk, so that a starved watch has seconds in which to see it write.
	// That needs INSERT, which adds a page at a time: from PostgreSQL 16, CREATE TABLE AS adds 64.
	err := app.Try(`CREATE TEMP TABLE big (filler text); INSERT INTO big SELECT repeat('x', 1950) FROM generate_series(1, 20000) n
		WHERE n % CASE WHEN n < 6800 THEN 40 ELSE 4 END <> 0 OR pg_sleep(0.02) IS NOT NULL`)
	if !connect.HasCode(err, connect.QueryCanceled) {
		t.Fatalf("the runaway got %v\n%s", err, watch.log())
	}
	doctorNamesIt := func() error {
		doctor := pgtest.Finish(t, c.Pgtempest("doctor"))
		if !strings.Contains(doctor.Stdout, fmt.Sprintf("pid %d (%s erp [local]", app.PID, pgtest.App)) {
			return fmt.Errorf("%+v", doctor)
		}
		return nil
	}
	pgtest.Eventually(t, doctorNamesIt)
	_ = watch.end(syscall.SIGKILL)
	watch = startDaemon(t, c.Pgtempest("watch"))
	watch.logs("Protecting")
	pgtest.Eventually(t, doctorNamesIt)

	fix := pgtest.Finish(t, c.Pgtempest("fix", "ram-disk-filling", "--yes"))
	if fix.Code != 0 || !strings.Contains(fix.Stdout, "is gone") {
		t.Errorf("%+v", fix)
	}
}

func TestWatchsDetourIsNoDriftAndFixEndsIt(t *testing.T) {
	t.Parallel()
	c, _ := watchedCluster(t)
	pgtest.Must(t, holdMiB(c.App(), 14))
	watch := startDaemon(t, c.Pgtempest("watch"))
	watch.logs("New temp tables of erp go to disk for now")
	doctor := pgtest.Finish(t, c.Pgtempest("doctor"))
	if !strings.Contains(doctor.Stdout, "sends new temp tables to disk until") || strings.Contains(doctor.Stdout, "setup-drift") {
		t.Errorf("%+v", doctor)
	}
	fix := pgtest.Finish(t, c.Pgtempest("fix", "ram-disk-filling", "--yes"))
	app := c.App()
	app.Exec("CREATE TEMP TABLE probe (id int)")
	path := pgtest.Value[string](app, "select pg_relation_filepath('probe')")
	if fix.Code != 0 || !strings.HasPrefix(path, "pg_tblspc") {
		t.Errorf("a new temp table is in %s after %+v", path, fix)
	}
}

func TestAViewThatIsLargerThanTheRAMDiskCanBeRefreshed(t *testing.T) {
	t.Parallel()
	c, _ := watchedCluster(t)
	c.Admin().Exec("CREATE MATERIALIZED VIEW large AS SELECT n, repeat('x', 1900) filler FROM generate_series(1, 12000) n",
		"CREATE UNIQUE INDEX ON large (n)", "REFRESH MATERIALIZED VIEW CONCURRENTLY large")
}
