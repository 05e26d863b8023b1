package monitor

import (
	"errors"
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
)

func TestCatalogSizesAgreeWithTheServer(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	m := watch(t, c.AdminString())
	await(t, m, func(s pgstat.Snapshot) error { return holds(s.Focused().Catalogs.Known(), s.Focused().Catalogs) })
	admin := c.Admin()
	admin.Exec("DO $$ BEGIN FOR i IN 1..200 LOOP CREATE TEMP TABLE t (a text PRIMARY KEY); DROP TABLE t; END LOOP; END $$")
	s := await(t, m, func(s pgstat.Snapshot) error {
		class := s.Focused().Catalogs.Value[0]
		wrong := holds(class.Growth.PerSecond > 0 && class.DeadRows >= 800, class)
		// The sizes may be from another reading than the dead rows, and older. These queries also make the session report.
		for _, got := range s.Focused().Catalogs.Value {
			heap := pgtest.Value[int64](admin, "select (pg_stat_file(pg_relation_filepath($1::regclass))).size", got.Name)
			all := pgtest.Value[int64](admin, "select pg_table_size($1::regclass) + pg_indexes_size($1::regclass)", got.Name)
			if got.HeapBytes != heap || got.Bytes != all {
				wrong = errors.Join(wrong, fmt.Errorf("%+v, want %d and %d", got, heap, all))
			}
		}
		return wrong
	})
	want := pgstat.Server{
		VersionNum: pgtest.Value[int](admin, "select current_setting('server_version_num')::int"),
		Started:    pgtest.Value[time.Time](admin, "select pg_postmaster_start_time()"),
	}
	pgtest.Must(t, is("server", s.Server, want))
}

func TestChurnSeesTablesThatComeAndGoBetweenReadings(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	began := time.Now()
	load := storm.Start(t.Context(), c.AppString(), storm.Client{Name: "app", Habit: storm.CreateAndDrop, Pause: 20 * time.Millisecond})
	defer load.Stop()
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		const relationsPerStatement = 4.0 / 3
		want := float64(load.Statements()) * relationsPerStatement / time.Since(began).Seconds()
		got := s.Focused().Churn.Value
		return holds(want > 0 && math.Abs(got.Created/want-1) < 0.25 && got.Truncated < want/20, fmt.Sprint(got, want))
	})
}

func TestWaitsCountEveryBusySessionAndNoIdleOne(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	blocker := c.App()
	blocker.Exec("SET application_name = 'pgtempest in disguise'", "CREATE TABLE shared (id int)", "BEGIN", "LOCK shared")
	for range 3 {
		c.App().Background("/* nightly */ truncate shared")
	}
	c.App().Background("SELECT pg_sleep(600)")
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		latest, work := s.Waits.Value.Latest, s.ServerTime.Value
		return errors.Join(
			holds(len(latest) == 2 && waiting(latest, "Lock relation") == 3 && waiting(latest, "Timeout PgSleep") == 1, s.Waits),
			holds(len(work) > 0 && work[0].Kind == "TRUNCATE" && work[0].Type == "Lock", work),
			holds(sessionOf(s, blocker.PID).State == "idle in transaction" && !sessionOf(s, blocker.PID).Transaction.IsZero(), s.Sessions),
		)
	})
}

func TestASessionThatWaitsForItsClientIsNotOnCPU(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	admin := c.Admin()
	admin.Exec("CREATE TABLE lines (id int)")
	for _, stall := range []pgproto3.FrontendMessage{
		&pgproto3.Query{String: "COPY lines FROM STDIN"},                         // sends no rows
		&pgproto3.Parse{Query: "SELECT 1"},                                       // sends no Sync
		&pgproto3.Query{String: "COPY (SELECT repeat('x', 50000000)) TO STDOUT"}, // reads nothing
	} {
		conn, err := pgconn.Connect(t.Context(), c.AdminString())
		pgtest.Must(t, err)
		defer conn.Conn().Close()
		conn.Frontend().Send(stall)
		pgtest.Must(t, conn.Frontend().Flush())
	}
	pgtest.Until(t, "all three stall", func() bool {
		return pgtest.Value[int](admin, "select count(*) from pg_stat_activity where state = 'active' and wait_event_type = 'Client'") == 3
	})
	admin.Close()
	pgtest.Eventually(t, func() error {
		s, err := Take(t.Context(), configOf(t, c.AdminString()), pgstat.Quick, 0)
		want := pgstat.Wait{Type: "Client", Event: "ClientWrite", Sessions: 1}
		return errors.Join(err, holds(slices.Equal(s.Waits.Value.Average, []pgstat.Wait{want}), s.Waits),
			holds(len(s.ServerTime.Value) > 0 && s.ServerTime.Value[0].Wait == want, s.ServerTime))
	})
}

func TestLockManagerWaitsShow(t *testing.T) {
	c := pgtest.Start(t)
	m := watch(t, c.AdminString())
	await(t, m, func(s pgstat.Snapshot) error { return holds(s.Waits.Known(), s.Waits) })
	for range 6 { // one lock is in one partition of the lock table
		c.App().Background("DO $$ BEGIN LOOP PERFORM pg_advisory_lock_shared(1), pg_advisory_unlock_shared(1); END LOOP; END $$")
	}
	await(t, m, func(s pgstat.Snapshot) error {
		return holds(waiting(s.Waits.Value.Average, "LWLock LockManager") > 0, s.Waits)
	})
}

func TestHostAgreesWithTheKernel(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	meminfo, err := exec.Command("awk", `/^(MemTotal|SwapTotal):/ {printf "%.0f ", $2 * 1024}`, "/proc/meminfo").Output()
	pgtest.Must(t, err)
	disks, err := filepath.Glob("/sys/block/*/device")
	pgtest.Must(t, err)
	var memory, swap int64
	_, err = fmt.Sscan(string(meminfo), &memory, &swap)
	pgtest.Must(t, err)
	m := watch(t, c.AdminString())
	await(t, m, func(s pgstat.Snapshot) error {
		pgtest.Must(t, exec.Command("dd", "if=/dev/zero", "of="+c.Folder.Path+"/written", "bs=1M", "count=2", "conv=fsync").Run())
		h := s.Host.Value
		limit, limited := collect.Layout.Latest(m.set).Value.Process.MemoryLimit()
		return holds(h.Busy.PerSecond > 0 && h.Busy.PerSecond+h.IOWait.PerSecond <= 1 && h.IOWait.Known && h.SwapBytes == swap &&
			(h.MemoryBytes == memory || limited && h.MemoryBytes == limit.Bytes) && h.AvailableBytes > 0 && h.AvailableBytes < memory &&
			(h.DiskWrites.PerSecond > 1<<20 || len(disks) == 0), s.Host)
	})
}

func TestStatementsOfAnyEncodingAndSizeAreText(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "track_activity_query_size = 16384")
	admin := c.Admin()
	long := "select '" + strings.Repeat("表", 5000) + "'"
	want := map[int32]string{}
	for _, scene := range []struct{ encoding, statement, want string }{
		{"WIN1251", "select '\xf2\xe0\xe1'", "select 'таб'"},
		{"SQL_ASCII", "select '\xff\x1b[2J'", "select '\ufffd\x1b[2J'"},
		{"EUC_JP", "select '\xc9\xbd'", "select 'ɽ'"}, // not decoded, but still valid text
		{"UTF8", long, long},
	} {
		admin.Exec(fmt.Sprintf(`CREATE DATABASE "%s" ENCODING '%[1]s' TEMPLATE template0`, scene.encoding))
		s := c.Connect(scene.encoding, pgtest.Superuser)
		s.Exec("SET client_encoding = "+scene.encoding, scene.statement)
		want[s.PID] = scene.want
	}
	admin.Exec("ALTER ROLE " + pgtest.App + " PASSWORD 'hunter2'")
	want[admin.PID] = "ALTER ROLE erp_app PASSWORD '[hidden]"

	m := watch(t, c.ConnString("WIN1251", pgtest.Superuser))
	s := await(t, m, func(s pgstat.Snapshot) error {
		return holds(len(s.Sessions.Value) >= len(want) && s.Focused().Catalogs.Known(), s.Sessions)
	})
	for pid, statement := range want {
		session := sessionOf(s, pid)
		whole, err := m.Statement(t.Context(), session)
		if err != nil || whole != statement || session.Statement == "" ||
			!strings.HasPrefix(statement, strings.TrimSuffix(session.Statement, "\ufffd")) {
			t.Errorf("got %.40q and %.40q, %v; want %.40q", session.Statement, whole, err, statement)
		}
	}
}

func TestNoQueryTrustsTheSearchPath(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.MountByHand("fast", "8m")
	app := c.App()
	app.Exec("ALTER DATABASE erp SET search_path = public, pg_catalog", "ALTER DATABASE erp SET role = "+pgtest.App)
	for _, signature := range []string{"pg_backend_pid()", "current_setting(text)", "set_config(text, text, bool)",
		"pg_relation_size(regclass)", "pg_stat_get_tuples_inserted(regclass)", "unnest(text[])"} {
		app.Exec("CREATE FUNCTION public." + signature + " RETURNS int LANGUAGE plpgsql AS $$ BEGIN RAISE 'trap sprung'; END $$")
	}
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		return holds(s.Focused().Catalogs.Known() && s.Focused().Churn.Known(), s)
	})
	if strings.Contains(c.Log(), "ERROR") {
		t.Error("a query failed")
	}
}
