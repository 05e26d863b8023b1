package monitor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/pgstat"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// configOf filters by the database that is named, as -d does.
func configOf(t *testing.T, connString string) Config {
	server := pgtest.Parse(t, connString)
	return Config{Server: server, Only: server.Database}
}

func watch(t *testing.T, connString string) *Monitor {
	config := configOf(t, connString)
	config.Interval = 100 * time.Millisecond
	m := Watch(t.Context(), config)
	t.Cleanup(m.Close)
	return m
}

// await returns the first snapshot that passes the check. It asks for fresh
// readings, so that a test does not wait for a budget.
func await(t *testing.T, m *Monitor, check func(pgstat.Snapshot) error) pgstat.Snapshot {
	t.Helper()
	var s pgstat.Snapshot
	pgtest.Eventually(t, func() error {
		m.Refresh()
		s = <-m.Snapshots()
		return check(s)
	})
	return s
}

func is[T comparable](what string, s pgstat.Reading[T], want T) error {
	if !s.Known() || s.Value != want {
		return fmt.Errorf("%s is %+v, want %+v", what, s, want)
	}
	return nil
}

func holds[T any](ok bool, about T) error {
	if !ok {
		return fmt.Errorf("not as expected: %+v", about)
	}
	return nil
}

func sessionOf(s pgstat.Snapshot, pid int32) pgstat.Session {
	if i := slices.IndexFunc(s.Sessions.Value, func(s pgstat.Session) bool { return s.PID == pid }); i >= 0 {
		return s.Sessions.Value[i]
	}
	return pgstat.Session{}
}

func waiting(waits []pgstat.Wait, name string) float64 {
	if i := slices.IndexFunc(waits, func(w pgstat.Wait) bool { return w.String() == name }); i >= 0 {
		return waits[i].Sessions
	}
	return 0
}

var (
	tempName  = regexp.MustCompile(`/t\d+_\d+[^/]*$`)
	spillName = regexp.MustCompile(`/pgsql_tmp/`)
)

// walk measures files with none of the code under test.
func walk(t *testing.T, dir string, pattern *regexp.Regexp) pgstat.Usage {
	t.Helper()
	var usage pgstat.Usage
	pgtest.Must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() && pattern.MatchString(path) {
			usage.Files++
			usage.Bytes += info.Size()
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	return usage
}

// holder opens a session with one temp table, and returns its size as the server gives it.
func holder(c *pgtest.Cluster, role string, rows int) (*pgtest.Session, int64) {
	s := c.Connect(pgtest.Database, role)
	s.Exec(fmt.Sprintf("CREATE TEMP TABLE held AS SELECT g id, repeat('x', 100) note FROM generate_series(1, %d) g", rows),
		"CREATE INDEX ON held (id)")
	return s, pgtest.Value[int64](s, "select pg_total_relation_size('held')")
}
