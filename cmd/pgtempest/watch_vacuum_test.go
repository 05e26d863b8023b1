package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

const churnInOneStatement = `DO $$ BEGIN FOR i IN 1..300 LOOP
	CREATE TEMP TABLE t (id int PRIMARY KEY, note text); DROP TABLE t; COMMIT; END LOOP; END $$`

func TestWatchVacuumsWhereChurnIsAndRestsBehindAHolder(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	c.Admin().Exec(`CREATE DATABASE "Склад"`)
	watch := startDaemon(t, onAll(c, "watch", "--vacuum-catalogs", "--listen", "127.0.0.1:0"))
	watch.logs("Watching all databases")
	app := c.Connect("Склад", pgtest.Superuser)
	churnUntil := func(what string, holds func() bool) {
		t.Helper()
		pgtest.Until(t, what, func() bool {
			if holds() {
				return true
			}
			app.Exec(churnInOneStatement, "SELECT pg_sleep(1)")
			return false
		})
	}
	logged := func(text string) func() bool { return func() bool { return strings.Contains(watch.log(), text) } }
	const vacuums = "select pg_stat_get_vacuum_count('pg_attribute'::regclass)"
	churnUntil("it vacuums", func() bool { return pgtest.Value[int64](app, vacuums) > 0 })
	watch.serves(`pgtempest_catalog_vacuums_total [1-9]`)

	holder := c.Connect("Склад", pgtest.Superuser)
	holder.Exec("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
	churnUntil("it rests", logged(fmt.Sprintf("Vacuum rests in database Склад: it is held back by pid %d", holder.PID)))
	holder.Close()
	churnUntil("it goes on", logged("Vacuum goes on in database Склад"))

	if count := pgtest.Value[int64](c.Admin(), vacuums); count != 0 {
		t.Errorf("a quiet database was vacuumed %d times", count)
	}
	pgtest.Eventually(t, func() error {
		events, _ := state.Dir(c.StateDir).Tail(9)
		if len(events) < 3 || !strings.Contains(fmt.Sprint(events[0].Commands), "TRUNCATE false") {
			return fmt.Errorf("the journal has %+v", events)
		}
		return nil
	})
	wantResult(t, pgtest.Finish(t, c.Pgtempest("watch", "--vacuum-catalogs", "--read-only")), exitRefused, "--read-only forbids")
}
