//go:build slow

package cpuprofile_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
)

func onDisk(_ *testing.T, c *pgtest.Cluster) { tempTablesOn(c, c.SmallDisk("disk", 64, 4096)) }

func inRAM(t *testing.T, c *pgtest.Cluster) {
	mount := c.Folder.Path + "/ram"
	pgtest.Must(t, unix.Mkdir(mount, 0o755))
	pgtest.Must(t, unix.Mount("tmpfs", mount, "tmpfs", 0, "size=256m"))
	tempTablesOn(c, mount)
}

// fileWork grows and empties a file, with no change to the catalog.
var fileWork = habit("INSERT INTO wide SELECT repeat('x', 1900) FROM generate_series(1, 200)",
	"SET temp_buffers = 100", "CREATE TEMP TABLE wide (filler char(1900)) WITH (fillfactor = 10) ON COMMIT DELETE ROWS")

func TestAPlantedCauseComesFirst(t *testing.T) {
	t.Parallel()
	pgtest.NeedRoot(t)
	for _, planted := range []struct {
		cause     cpuprofile.Cause
		prepare   func(*testing.T, *pgtest.Cluster)
		habit     storm.Habit
		statement string // a kind that must show
		absent    cpuprofile.Cause
	}{
		{cpuprofile.FileSystem, onDisk, fileWork, "query", cpuprofile.Tmpfs},
		{cpuprofile.Tmpfs, inRAM, fileWork, "query", cpuprofile.FileSystem},
		{cpuprofile.Catalog, inRAM, catalogWork, "CREATE", cpuprofile.Tmpfs},
		{cpuprofile.Invalidation, idleSessions, habit(loop(100, "GRANT SELECT ON t TO PUBLIC; COMMIT"), "CREATE TEMP TABLE t (id int)"),
			"idle session", cpuprofile.Tmpfs},
		{cpuprofile.Locks, inRAM, lockWork(), "other command", cpuprofile.TempBuffers},
		{cpuprofile.TempBuffers, inRAM, habit(loop(20, "TRUNCATE t"), "SET temp_buffers = '4GB'", "CREATE TEMP TABLE t AS SELECT 1"),
			"TRUNCATE", cpuprofile.Locks},
		{cpuprofile.WAL, walOnDisk, habit("SELECT count(pg_logical_emit_message(true, 'p', repeat('x', 8000))) FROM generate_series(1, 200)"),
			"query", cpuprofile.FileSystem},
	} {
		t.Run(planted.cause.Key(), func(t *testing.T) {
			t.Parallel()
			c := pgtest.Start(t, "autovacuum = off")
			planted.prepare(t, c)
			load(t, c, storm.Client{Habit: planted.habit})
			p := take(t, c)
			if first := p.Shares.Ranked()[0]; first != planted.cause {
				t.Errorf("%s comes first", first)
			}
			if share := shareOf(p.Statements, planted.statement); share < 0.05 {
				t.Errorf("%s has only %.2f", planted.statement, share)
			}
			if p.Shares[planted.absent] > 0.05 {
				t.Errorf("%s is blamed for %.2f", planted.absent, p.Shares[planted.absent])
			}
		})
	}
}

// idleSessions have prepared statements, which each invalidation makes them check.
func idleSessions(_ *testing.T, c *pgtest.Cluster) {
	for range 20 {
		c.App().Exec(loop(2000, "EXECUTE format('PREPARE p%s AS SELECT 1 FROM pg_am', i)"))
	}
}

func walOnDisk(t *testing.T, c *pgtest.Cluster) {
	disk := c.SmallDisk("wal", 4096, 128)
	c.Stop(sandbox.Fast)
	c.Configure("wal_buffers = 64kB", "max_wal_size = 64MB")
	c.Run("/bin/cp", "-a", c.DataDir()+"/pg_wal", disk+"/wal")
	pgtest.Must(t, unix.Mount(disk+"/wal", c.DataDir()+"/pg_wal", "", unix.MS_BIND, ""))
	c.Up()
}

// lockWork takes more locks in a transaction than the fast path holds.
func lockWork() storm.Habit {
	var tables, create []string
	for i := range 100 {
		tables = append(tables, fmt.Sprint("t", i))
		create = append(create, "CREATE TEMP TABLE "+tables[i]+" (id int)")
	}
	return habit(loop(50, "LOCK "+strings.Join(tables, ", ")+" IN SHARE MODE; COMMIT"), strings.Join(create, "; "))
}

// tempTablesOn sends temp tables to a tablespace in a directory.
func tempTablesOn(c *pgtest.Cluster, mount string) {
	c.Run("/bin/mkdir", mount+"/space")
	c.Admin().Exec("CREATE TABLESPACE scratch LOCATION '"+mount+"/space'", "GRANT CREATE ON TABLESPACE scratch TO PUBLIC",
		"ALTER ROLE "+pgtest.App+" SET temp_tablespaces = scratch")
}
