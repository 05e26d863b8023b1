package bench

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func TestThrowawayClusterTakesTheServersSettings(t *testing.T) {
	c := pgtest.Start(t, "temp_buffers = 24MB", "wal_writer_delay = 1s", "commit_delay = 7")
	s, err := inspectServer(t.Context(), pgtest.Parse(t, c.AppString()))
	pgtest.Must(t, err)
	copied := pgtest.Empty(t, s.BinDir)
	pgtest.Must(t, copied.Init(t.Context(), s.initdbOptions()...))
	copied.Up(s.settings()...)
	const settings = "select string_agg(name || '=' || setting, ' ' order by name) from pg_settings " +
		"where name in ('temp_buffers', 'wal_writer_delay', 'commit_delay', 'fsync', 'data_checksums', 'server_version')"
	got, want := pgtest.Value[string](copied.Connect("postgres", pgtest.Superuser), settings), pgtest.Value[string](c.Admin(), settings)
	if got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDataDirectoryInRAMIsRefused(t *testing.T) {
	c := pgtest.Start(t)
	c.Stop(sandbox.Fast)
	pgtest.Must(t, os.Rename(c.DataDir(), c.DataDir()+".disk"))
	pgtest.Must(t, os.Mkdir(c.DataDir(), 0o700))
	pgtest.Must(t, unix.Mount("tmpfs", c.DataDir(), "tmpfs", 0, fmt.Sprintf("mode=0700,uid=%d", c.UID)))
	c.Run("/bin/cp", "-r", c.DataDir()+".disk/.", c.DataDir())
	c.Up()
	_, err := Options{}.Launch(t.Context(), pgtest.Parse(t, c.AdminString()), func(Progress) {})
	wantRefusal(t, err, "in RAM already")
}

func TestChooseParentDir(t *testing.T) {
	root := pgtest.Folder(t).Path
	// A tmpfs stands in for a file system of any size, since only what is written takes memory.
	serverOn := func(mountPoint, size, dataDir string) server {
		mountPoint, dataDir = filepath.Join(root, mountPoint), filepath.Join(root, dataDir)
		pgtest.Must(t, os.Mkdir(mountPoint, 0o755))
		pgtest.Must(t, unix.Mount("tmpfs", mountPoint, "tmpfs", 0, "size="+size))
		pgtest.Must(t, os.MkdirAll(dataDir, 0o755))
		device, err := deviceOf(dataDir)
		pgtest.Must(t, err)
		return server{DataDir: dataDir, Device: device}
	}
	dir, err := chooseParentDir(serverOn("a", "3G", "a/15/main"))
	if err != nil || dir != root+"/a/15" {
		t.Errorf("got %q, %v", dir, err)
	}
	_, err = chooseParentDir(serverOn("b", "1G", "b/main"))
	wantRefusal(t, err, "only 1 GiB is free")
	_, err = chooseParentDir(serverOn("c", "3G", "c"))
	wantRefusal(t, err, "on the same file system as")
}

func wantRefusal(t *testing.T, err error, says string) {
	t.Helper()
	refusal, ok := errors.AsType[*RefusedError](err)
	if !ok || !strings.Contains(refusal.Reason, says) {
		t.Errorf("got %v, want a refusal with %q", err, says)
	}
}

func TestTurnCountsWhatTheServerDid(t *testing.T) {
	c := pgtest.Start(t)
	admin := c.Admin()
	admin.Exec("CREATE TABLE passes (n int)")
	r := testCluster{connString: c.AdminString()}
	const pause = 20 * time.Millisecond
	s := script{clients: 2, long: true, operations: 10, pass: []string{"INSERT INTO passes VALUES (1)", "SELECT pg_sleep(0.02)"}}

	began := time.Now()
	got, err := r.turn(t.Context(), s, false, 5*pause)
	pgtest.Must(t, err)
	least := 10 * pgtest.Value[float64](admin, "select count(*)::float8 from passes") / time.Since(began).Seconds()
	most := 2 * 10 / pause.Seconds()
	if got.perSecond < least || got.perSecond > most || got.p99Seconds < pause.Seconds() {
		t.Errorf("got %+v, want a rate from %.0f to %.0f", got, least, most)
	}
	if !math.IsNaN(got.writtenBytes) {
		t.Errorf("%v bytes were written to no device", got.writtenBytes)
	}

	location := c.Home + "/ram"
	c.Run("/bin/mkdir", location)
	admin.Exec("CREATE TABLESPACE ram LOCATION '" + location + "'")
	s.setup = []string{"RESET temp_tablespaces"}
	_, err = r.turn(t.Context(), s, true, pause)
	if err == nil || !strings.Contains(err.Error(), "wrong tablespace") {
		t.Errorf("a turn on disk passed for one in RAM: %v", err)
	}
}
