package monitor

import (
	"errors"
	"fmt"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/pgstat"
)

func watchAll(t *testing.T, c *pgtest.Cluster) *Monitor {
	m := Watch(t.Context(), Config{Server: pgtest.Parse(t, c.ConnString("postgres", pgtest.Superuser))})
	t.Cleanup(m.Close)
	return m
}

func awaitVisit(t *testing.T, m *Monitor) {
	t.Helper()
	m.Pin(pgtest.Database)
	await(t, m, func(s pgstat.Snapshot) error { return holds(s.Database(pgtest.Database).Catalogs.Known(), s.Databases) })
}

func ourDatabases(admin *pgtest.Session) string {
	return pgtest.Value[string](admin,
		"select coalesce(string_agg(datname, ' '), '') from pg_stat_activity where application_name like 'pgtempest%'")
}

func TestOnlyOneConnectionStaysAndItIsInTheMaintenanceDatabase(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	holder(c, pgtest.App, 100)
	m := watch(t, c.AdminString())
	awaitVisit(t, m)
	admin := c.Connect("template1", pgtest.Superuser)
	pgtest.Until(t, "it has left", func() bool { return ourDatabases(admin) == "postgres" })
}

func TestASmartShutdownIsNotKeptWaiting(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	m := watchAll(t, c)
	awaitVisit(t, m)
	c.Run("pg_ctl", "stop", "-m", "smart", "-D", c.DataDir(), "-t", "30")
	follow(t, m, func(s pgstat.Snapshot) error { return holds(s.Server.Missing != nil, s.Server) })
}

func TestTheLastSlotOfADatabaseIsLeftAloneAndThatIsNoFailure(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.Connect("postgres", pgtest.Superuser).Exec("ALTER DATABASE erp CONNECTION LIMIT 3")
	holder(c, pgtest.App, 100)
	c.App()
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		d := s.Focused()
		return holds(errors.Is(d.Catalogs.Missing.Err(), pgstat.ErrPostponed) && d.CatalogBytes.Known() && d.Churn.Known(), d)
	})
	c.App()
}

func TestAnOwnerCanDropTheDatabaseInFocus(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	admin := c.Connect("template1", pgtest.Superuser)
	admin.Exec("ALTER DATABASE erp OWNER TO " + pgtest.App)
	holder(c, pgtest.App, 50_000)
	m := watchAll(t, c)
	awaitVisit(t, m)
	owner := c.Connect("postgres", pgtest.App)
	pgtest.Eventually(t, func() error { return owner.Try("DROP DATABASE erp WITH (FORCE)") }) // a visit may be under way
	follow(t, m, func(s pgstat.Snapshot) error {
		return holds(s.Focus != pgtest.Database && s.Databases.Known(), s.Databases)
	})
}

func TestABloatedCatalogWithOldStatisticsIsNotReadWhole(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off", "track_counts = off")
	admin := c.Admin()
	admin.Exec("BEGIN")
	for _, catalog := range []string{"pg_class", "pg_index"} { // dead rows, as churn leaves them
		columns := pgtest.Value[string](admin, `select string_agg(case when attnum <= 2 then format('g::text::%s', atttypid::regtype)
			else attname::text end, ', ' order by attnum) from pg_attribute where attrelid = $1::text::regclass and attnum > 0`, catalog)
		admin.Exec(fmt.Sprintf(
			"INSERT INTO %s SELECT %s FROM (TABLE %[1]s LIMIT 1) model, generate_series(1 << 30, (1 << 30) + 100000) g", catalog, columns))
	}
	admin.Exec("ROLLBACK")
	c.Admin().Close() // the first login reads pg_class whole, to build a cache
	admin.Exec("ALTER ROLE " + pgtest.Superuser + " SET track_counts = on")
	const wholeReadsSQL = "select pg_stat_get_numscans('pg_class'::regclass) + pg_stat_get_numscans('pg_index'::regclass)"
	before := pgtest.Value[int](admin, wholeReadsSQL)

	m := watch(t, c.AdminString())
	await(t, m, func(s pgstat.Snapshot) error {
		bloat := s.Database(pgtest.Database).Bloat
		return holds(len(bloat.OrZero()) > 0, bloat)
	})
	m.Close()
	pgtest.Until(t, "its sessions have reported and left", func() bool { return ourDatabases(admin) == "" })
	if reads := pgtest.Value[int](admin, wholeReadsSQL) - before; reads > 0 {
		t.Errorf("they were read whole %d times", reads)
	}
}
