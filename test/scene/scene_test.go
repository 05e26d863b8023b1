//go:build scene

// Package scene measures what watching costs, beside other monitors, on a
// server in the middle of an incident. Run it with make bench.
package scene

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
)

var window = flag.Duration("window", 30*time.Second, "how long each scene is watched")

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

const (
	fullSessions = 300
	fullFiles    = 500_000
	fullPgClass  = 510 << 20
)

// A scene is a server with many idle sessions and a bloated pg_class.
type scene struct {
	*pgtest.Cluster
	b             *testing.B
	sessions      []*pgtest.Session
	manyDatabases bool
}

// newScene builds one at a fraction of the full size.
func newScene(b *testing.B, divisor int, configuration ...string) *scene {
	pgtest.NeedRoot(b)
	c := pgtest.Start(b, append([]string{"max_connections = 400", "shared_buffers = 256MB", "autovacuum = off", "max_wal_size = 4GB",
		"track_activity_query_size = 16384", "full_page_writes = off"}, configuration...)...)
	s := &scene{Cluster: c, b: b}
	admin := c.Admin()
	for _, t := range tools {
		admin.Exec("CREATE ROLE " + t.role() + " LOGIN SUPERUSER")
	}
	// Dead rows of the real width, as churn leaves them, in a fraction of the time.
	admin.Exec("BEGIN", "CREATE TEMP TABLE model AS SELECT * FROM pg_class WHERE relname = 'pg_am_oid_index'")
	columns := pgtest.Value[string](admin, `select string_agg(attname, ', ' order by attnum) from pg_attribute
		where attrelid = 'pg_class'::regclass and attnum > 2`)
	for first := 1 << 30; pgtest.Value[int](admin, "select pg_relation_size('pg_class')") < fullPgClass/divisor; first += 50_000 {
		admin.Exec(
			fmt.Sprintf("INSERT INTO pg_class SELECT g, 't_' || g, %s FROM model, generate_series(%d, %d) g", columns, first, first+49_999))
	}
	admin.Exec("ROLLBACK", "SELECT count(*) FROM pg_class", "CHECKPOINT")
	admin.Close()
	for range fullSessions / divisor {
		s.sessions = append(s.sessions, c.App())
	}
	return s
}

// fill gives each session a real table and its share of empty files, named as
// its own would be. It returns what removes them again.
func (s *scene) fill(files int) (empty func()) {
	var dir string
	var slots []string
	for _, session := range s.sessions {
		session.Exec("CREATE TEMP TABLE held AS SELECT 1 id")
		path := filepath.Join(s.DataDir(), pgtest.Value[string](session, "select pg_relation_filepath('held')"))
		slot, _, _ := strings.Cut(filepath.Base(path), "_")
		dir, slots = filepath.Dir(path), append(slots, slot)
		session.Exec("SELECT * FROM held WHERE id = 1")
	}
	fd, err := unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	pgtest.Must(s.b, err)
	name := func(i int) string { return fmt.Sprintf("%s_%d", slots[i%len(slots)], 1<<30+i) }
	for i := range files - len(slots) {
		pgtest.Must(s.b, unix.Mknodat(fd, name(i), unix.S_IFREG|0o600, 0))
	}
	unix.Sync()
	return func() {
		for i := range files - len(slots) {
			pgtest.Must(s.b, unix.Unlinkat(fd, name(i), 0))
		}
		pgtest.Must(s.b, unix.Close(fd))
		for _, session := range s.sessions {
			session.Exec("DROP TABLE held")
		}
	}
}

func (s *scene) moveToRAM() {
	result := pgtest.Finish(s.b, s.Pgtempest("setup", "--yes", "--size", "12G", "--role", pgtest.App))
	if result.Code != 0 {
		s.b.Fatalf("%+v", result)
	}
	for _, session := range s.sessions {
		pgtest.Until(s.b, "the reload arrives", func() bool { return pgtest.Value[string](session, "show temp_tablespaces") != "" })
	}
}

// storm runs eight clients, whose connections last, with this pause between rounds.
func (s *scene) storm(pause time.Duration) *storm.Storm {
	var clients []storm.Client
	for range 4 {
		clients = append(
			clients,
			storm.Client{
				Name:  "pool",
				Habit: storm.Pooled(20, 100),
				Pause: pause,
			},
			storm.Client{Name: "import", Habit: storm.CreateAndDrop, Pause: pause},
		)
	}
	load := storm.Start(s.b.Context(), s.AppString(), clients...)
	pgtest.Until(s.b, "the storm has begun", func() bool { return load.Statements() > 100 })
	return load
}

// busy has every session read its table about once a second, which leaves a monitor nothing to skip.
func (s *scene) busy() (stop func()) {
	ctx, cancel := context.WithCancel(s.b.Context())
	var running sync.WaitGroup
	running.Go(func() {
		turns := time.Tick(900 * time.Millisecond / time.Duration(len(s.sessions)))
		for i := 0; ctx.Err() == nil; i++ {
			<-turns
			if err := s.sessions[i%len(s.sessions)].Try("SELECT * FROM held"); err != nil {
				s.b.Error(err)
				return
			}
		}
	})
	return func() { cancel(); running.Wait() }
}
