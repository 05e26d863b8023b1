package monitor

import (
	"errors"
	"fmt"
	"math"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

func TestCatalogSizesAgreeWithTheServer(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	m := watch(t, c.AdminString())
	await(t, m, func(s Snapshot) error { return holds(s.Catalogs.Known(), s.Catalogs) })
	admin := c.Admin()
	admin.Exec("DO $$ BEGIN FOR i IN 1..200 LOOP CREATE TEMP TABLE t (a text PRIMARY KEY); DROP TABLE t; END LOOP; END $$")
	s := await(t, m, func(s Snapshot) error {
		return holds(s.Catalogs.Value[0].Growth.PerSecond > 0 && s.Catalogs.Value[0].DeadRows >= 800 || admin.Try("select") != nil, s.Catalogs)
	})
	for _, got := range s.Catalogs.Value {
		heap := pgtest.Value[int64](admin, "select (pg_stat_file(pg_relation_filepath($1::regclass))).size", got.Name)
		all := pgtest.Value[int64](admin, "select pg_table_size($1::regclass) + pg_indexes_size($1::regclass)", got.Name)
		if got.HeapBytes != heap || got.Bytes != all {
			t.Errorf("%+v, want %d and %d", got, heap, all)
		}
	}
	want := Server{
		VersionNum: pgtest.Value[int](admin, "select current_setting('server_version_num')::int"),
		Started:    pgtest.Value[time.Time](admin, "select pg_postmaster_start_time()"),
	}
	pgtest.Must(t, is("server", s.Server, want))
}

func TestChurnCountsRelations(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	conn, err := connect.Dial(t.Context(), c.AdminString(), connect.Purpose{Name: "test"})
	pgtest.Must(t, err)
	defer conn.Close()
	before, err := connect.Row[churnCounters](t.Context(), conn, churnSQL)
	pgtest.Must(t, err)

	app := c.App()
	for range 10 {
		app.Exec("CREATE TEMP TABLE wide (id int PRIMARY KEY, note text)", "CREATE TEMP TABLE narrow (id int)", // 4 and 1 relations
			"TRUNCATE wide", "TRUNCATE wide", "TRUNCATE narrow", "ANALYZE wide", "DROP TABLE wide, narrow")
	}
	app.Close()
	pgtest.Eventually(t, func() error {
		after, err := connect.Row[churnCounters](t.Context(), conn, churnSQL)
		got := [2]int64{after.ClassInserts - before.ClassInserts, after.truncations(conn.VersionNum) - before.truncations(conn.VersionNum)}
		return errors.Join(err, holds(got == [2]int64{50, 90}, got))
	})
}

func TestChurnSeesTablesThatComeAndGoBetweenReadings(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	began := time.Now()
	load := storm.Start(t.Context(), c.AppString(), storm.Client{Name: "app", Habit: storm.CreateAndDrop, Pause: 20 * time.Millisecond})
	defer load.Stop()
	await(t, watch(t, c.AdminString()), func(s Snapshot) error {
		const relationsPerStatement = 4.0 / 3
		want := float64(load.Statements()) * relationsPerStatement / time.Since(began).Seconds()
		return holds(want > 0 && math.Abs(s.Churn.Value.Created/want-1) < 0.25 && s.Churn.Value.Truncated < want/20, fmt.Sprint(s.Churn, want))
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
	await(t, watch(t, c.AdminString()), func(s Snapshot) error {
		latest := s.Waits.Value.Latest
		return errors.Join(
			holds(len(latest) == 2 && waiting(latest, "Lock relation") == 3 && waiting(latest, "Timeout PgSleep") == 1, s.Waits),
			holds(len(s.Activity.Value) > 0 && s.Activity.Value[0].Kind == "TRUNCATE" && s.Activity.Value[0].Type == "Lock", s.Activity),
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
		s, err := Take(t.Context(), Config{ConnString: c.AdminString()}, 0)
		want := Wait{"Client", "ClientWrite", 1}
		return errors.Join(err, holds(slices.Equal(s.Waits.Value.Average, []Wait{want}), s.Waits),
			holds(len(s.Activity.Value) == 1 && s.Activity.Value[0].Wait == want, s.Activity))
	})
}

func TestLockManagerWaitsShow(t *testing.T) {
	c := pgtest.Start(t, "max_connections = 80", "max_locks_per_transaction = 256", "synchronous_commit = off")
	var clients []storm.Client
	for range 40 {
		clients = append(clients, storm.Client{Name: "app", Habit: storm.CreateAndDrop})
	}
	m := watch(t, c.AdminString())
	await(t, m, func(s Snapshot) error { return holds(s.Waits.Known(), s.Waits) })
	load := storm.Start(t.Context(), c.AppString(), clients...)
	defer load.Stop()
	await(t, m, func(s Snapshot) error {
		return holds(waiting(s.Waits.Value.Average, "LWLock LockManager") > 0, s.Waits)
	})
}

func TestHostAgreesWithTheKernel(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	meminfo, err := exec.Command("awk", `/^(MemTotal|SwapTotal):/ {printf "%.0f ", $2 * 1024}`, "/proc/meminfo").Output()
	pgtest.Must(t, err)
	var memory, swap int64
	_, err = fmt.Sscan(string(meminfo), &memory, &swap)
	pgtest.Must(t, err)
	m := watch(t, c.AdminString())
	await(t, m, func(s Snapshot) error {
		pgtest.Must(t, exec.Command("dd", "if=/dev/zero", "of="+c.Folder.Path+"/written", "bs=1M", "count=2", "conv=fsync").Run())
		h := s.Host.Value
		limit, limited := m.sources.layout.Latest().Value.Process.MemoryLimit()
		return holds(h.Busy.PerSecond > 0 && h.Busy.PerSecond+h.IOWait.PerSecond <= 1 && h.IOWait.Known && h.SwapBytes == swap &&
			(h.MemoryBytes == memory || limited && h.MemoryBytes == limit.Bytes) && h.AvailableBytes > 0 && h.AvailableBytes < memory &&
			(h.DiskWrites.PerSecond > 1<<20 || len(physicalDisks()) == 0), s.Host)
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
	s := await(t, m, func(s Snapshot) error {
		return holds(len(s.Sessions.Value) >= len(want) && s.Catalogs.Known(), s.Sessions)
	})
	for pid, statement := range want {
		session := sessionOf(s, pid)
		whole, err := m.Statement(t.Context(), session)
		if err != nil || whole != statement || session.Statement == "" || !strings.HasPrefix(statement, strings.TrimSuffix(session.Statement, "\ufffd")) {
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
	await(t, watch(t, c.AdminString()), func(s Snapshot) error { return holds(s.Catalogs.Known() && s.Churn.Known(), s) })
	if strings.Contains(c.Log(), "ERROR") {
		t.Error("a query failed")
	}
}

func TestTimeToFull(t *testing.T) {
	now := time.Now()
	forecast := func(bytes, inodes func(i int64) int64) time.Duration {
		var f fill
		var disk RAMDisk
		for i := range int64(11) {
			disk = RAMDisk{SizeBytes: 1000, UsedBytes: bytes(i), Inodes: 100, InodesUsed: inodes(i)}
			f.forecast(&disk, now.Add(time.Duration(i)*time.Second))
		}
		return disk.FullIn.Round(time.Second)
	}
	flat, rising := func(int64) int64 { return 50 }, func(i int64) int64 { return 5 * i }
	got := []time.Duration{
		forecast(flat, flat), forecast(rising, flat), forecast(rising, rising), forecast(func(i int64) int64 { return i%2*90 + i }, flat),
	}
	if want := []time.Duration{0, 190 * time.Second, 10 * time.Second, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
