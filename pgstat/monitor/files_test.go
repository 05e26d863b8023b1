package monitor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/pgstat"
)

func TestFilesAgreeWithTheFileSystem(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	onDisk, onDiskBytes := holder(c, pgtest.Superuser, 3000)
	elsewhere := c.Connect("postgres", pgtest.Superuser)
	elsewhere.Exec("CREATE TEMP TABLE other AS SELECT 1 id")
	path := c.MountByHand("fast", "32m")
	inRAM, inRAMBytes := holder(c, pgtest.Superuser, 20000)
	ungranted, _ := holder(c, pgtest.App, 10)

	ram, disk := walk(t, path, tempName), walk(t, c.DataDir()+"/base", tempName)
	if ram.Bytes != inRAMBytes || disk.Files == 0 {
		t.Fatalf("the scene is wrong: %+v in RAM, %+v on disk", ram, disk)
	}
	df, err := exec.Command("df", "-B1", "--output=size,used,itotal,iused", path).Output()
	pgtest.Must(t, err)
	want := pgstat.RAMDisk{Path: path, Tablespace: "fast", Database: pgtest.Database, Growth: pgstat.Rate{Known: true}}
	_, figures, _ := strings.Cut(string(df), "\n")
	_, err = fmt.Sscan(figures, &want.SizeBytes, &want.UsedBytes, &want.Inodes, &want.InodesUsed)
	pgtest.Must(t, err)

	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		a, b := sessionOf(s, onDisk.PID), sessionOf(s, inRAM.PID)
		return errors.Join(is("files", s.TempFiles, pgstat.Split{InRAM: ram.Files, OnDisk: disk.Files}),
			is("bytes", s.TempBytes, pgstat.Split{InRAM: ram.Bytes, OnDisk: disk.Bytes}), is("spills", s.Spills, pgstat.Spills{}),
			is("ownership", s.Ownership, pgstat.Ownership{}), holds(slices.Equal(s.RAMDisks.Value, []pgstat.RAMDisk{want}), s.RAMDisks),
			holds(a.TempKnown && a.State == "idle" && a.TempBytes == pgstat.Split{OnDisk: onDiskBytes}, a),
			holds(b.TempKnown && b.TempBytes == pgstat.Split{InRAM: inRAMBytes} && b.TempFiles == pgstat.Split{InRAM: ram.Files}, b),
			holds(sessionOf(s, elsewhere.PID).TempFiles == pgstat.Split{OnDisk: 1}, s.Sessions),
			holds(sessionOf(s, ungranted.PID).TempFiles.OnDisk > 0, s.Sessions),
			holds(s.Permanent.Known() && len(s.Permanent.Value) == 0, s.Permanent))
	})
}

func TestRoutesTellWhyTablesStayOnDisk(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.MountByHand("fast", "8m")
	admin := c.Admin()
	admin.Exec(`CREATE ROLE "odd ""one""" LOGIN`, `ALTER ROLE "odd ""one""" SET temp_tablespaces = ''`)
	c.App()
	c.Connect(pgtest.Database, `odd "one"`)
	c.Connect("postgres", pgtest.App)
	m := watch(t, c.AdminString())
	expect := func(want ...pgstat.Route) {
		t.Helper()
		await(t, m, func(s pgstat.Snapshot) error {
			return holds(!slices.ContainsFunc(want, func(r pgstat.Route) bool { return !slices.Contains(s.Routes.Value, r) }), s.Routes)
		})
	}
	expect(
		pgstat.Route{Role: pgtest.App, Database: "erp", Obstacle: pgstat.NotGranted},
		pgstat.Route{Role: pgtest.App, Database: "postgres", Obstacle: pgstat.NoRAMDisk},
		pgstat.Route{
			Role:     `odd "one"`,
			Database: "erp",
			Obstacle: pgstat.Overridden,
		},
		pgstat.Route{Role: "postgres", Database: "erp", Obstacle: pgstat.NoObstacle},
	)
	admin.Exec("GRANT CREATE ON TABLESPACE fast TO " + pgtest.App)
	expect(pgstat.Route{Role: pgtest.App, Database: "erp", Obstacle: pgstat.NoObstacle})
	admin.Exec("ALTER SYSTEM RESET temp_tablespaces", "select pg_reload_conf()")
	expect(pgstat.Route{Role: pgtest.App, Database: "erp", Obstacle: pgstat.NotSet})
}

func TestIdleSessionsAreToldApartAcrossGaps(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	want := map[*pgtest.Session]int64{}
	var gaps []*pgtest.Session
	for i := range 15 {
		if i%3 == 0 {
			gaps = append(gaps, c.App())
			continue
		}
		s, bytes := holder(c, pgtest.App, 500*i)
		want[s] = bytes
	}
	for _, gap := range gaps {
		gap.Close()
	}
	m := watch(t, c.AdminString())
	allKnown := func(s pgstat.Snapshot) (unknown error) {
		for session, bytes := range want {
			got := sessionOf(s, session.PID)
			if got.TempKnown && got.TempBytes.Total() != bytes {
				t.Fatalf("pid %d is charged %d bytes, and holds %d", got.PID, got.TempBytes.Total(), bytes)
			}
			unknown = errors.Join(unknown, holds(got.TempKnown, got))
		}
		return unknown
	}
	// Before 16 only the backends' memory is evidence yet. Without it, no guess is made.
	await(t, m, func(s pgstat.Snapshot) error {
		return holds(s.Ownership.Known() && (allKnown(s) == nil || s.Server.Value.VersionNum < 160000 && os.Geteuid() != 0), s)
	})
	// Reading a table opens its file, and what that shows is remembered after ANALYZE has closed it.
	for _, statement := range []string{"SELECT count(*) FROM held", "ANALYZE held"} {
		for session := range want {
			session.Exec(statement)
		}
		now := time.Now()
		await(t, m, func(s pgstat.Snapshot) error {
			return errors.Join(allKnown(s), holds(s.Sessions.At.After(now), s.Sessions))
		})
	}
}

func TestLeftoversAreNotBlamedOnTheNextSessionInTheSlot(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	innocent, _ := holder(c, pgtest.App, 1)
	file := filepath.Join(c.DataDir(), pgtest.Value[string](innocent, "select pg_relation_filepath('held')"))
	innocent.Exec("DROP TABLE held")
	yesterday := time.Now().Add(-24 * time.Hour)
	for _, leftover := range []string{file + "99", filepath.Dir(file) + "/t77_1"} {
		pgtest.Must(t, os.WriteFile(leftover, make([]byte, 8192), 0o600))
		pgtest.Must(t, os.Chtimes(leftover, yesterday, yesterday))
	}
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		got := sessionOf(s, innocent.PID)
		return errors.Join(is("ownership", s.Ownership, pgstat.Ownership{Leftover: pgstat.Usage{Files: 2, Bytes: 16384}}),
			holds(got.TempKnown && got.TempFiles == pgstat.Split{}, got))
	})
}

// spill leaves a serial and a parallel spill in use until the test ends, and returns the serial one's pid.
func spill(t *testing.T, c *pgtest.Cluster) int32 {
	serial, parallel := c.App(), c.Admin()
	serial.Exec("SET work_mem = '64kB'", "BEGIN", "DECLARE c CURSOR FOR SELECT g FROM generate_series(1, 50000) g ORDER BY -g", "FETCH c")
	parallel.Exec("CREATE TABLE big AS SELECT g id FROM generate_series(1, 30000) g", "ANALYZE big",
		`CREATE FUNCTION stall(int) RETURNS bool PARALLEL SAFE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); RETURN true; END'`,
		"SET work_mem = '64kB'", "SET parallel_setup_cost = 0", "SET parallel_tuple_cost = 0", "SET min_parallel_table_scan_size = 0",
		"SET enable_mergejoin = off", "SET enable_nestloop = off")
	parallel.Background("SELECT count(*) FROM big a JOIN big b USING (id) WHERE stall(a.id + b.id)")
	admin := c.Admin()
	pgtest.Until(t, "the parallel query stalls", func() bool {
		return pgtest.Value[bool](admin, `select coalesce(bool_or(wait_event = 'PgSleep') and bool_and(wait_event is not null), false)
			from pg_stat_activity where $1 in (pid, leader_pid)`, parallel.PID)
	})
	usage := walk(t, c.Home, spillName)
	if listed := pgtest.Value[int64](admin, "select count(*) from pg_tablespace, pg_ls_tmpdir(oid)"); listed == 0 || usage.Files <= listed {
		t.Fatalf("the scene is wrong: %d spill files, %d of them serial", usage.Files, listed)
	}
	return serial.PID
}

func TestSpillsCountWhileInUseAndAreNoTempTables(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	pid := spill(t, c)
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		return errors.Join(is("spills", s.Spills, pgstat.Spills{Usage: walk(t, c.DataDir(), spillName)}),
			is("files", s.TempFiles, pgstat.Split{}), holds(sessionOf(s, pid).SpillBytes > 0, s.Sessions))
	})
}

func TestPermanentDataIsFoundInEveryDatabase(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.MountByHand("fast", "32m")
	c.Admin().Exec("CREATE TABLE ledger TABLESPACE fast AS SELECT 1 id", "CREATE DATABASE moved TABLESPACE fast")
	other := c.Connect("postgres", pgtest.Superuser)
	other.Exec("CREATE TABLE beneath TABLESPACE fast AS SELECT 1 id")
	want := []pgstat.PermanentObject{
		{Database: "erp", Name: "public.ledger", InRAM: true},
		{Database: "moved", Name: "the whole database", InRAM: false},
		{Database: "postgres", Name: "file " + pgtest.Value[string](other, "select pg_relation_filenode('beneath')::text"), InRAM: false},
	}
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		return errors.Join(holds(slices.Equal(s.Permanent.Value, want), s.Permanent), is("files", s.TempFiles, pgstat.Split{}))
	})
}

func TestOnCommitDeleteRowsIsSeenInTheFiles(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	load := storm.Start(t.Context(), c.AppString(), storm.Client{Name: "app", Habit: storm.OnCommitDelete, Pause: 10 * time.Millisecond})
	defer load.Stop()
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error { return holds(s.Ownership.Value.EmptiedInPlace > 0, s.Ownership) })
}
