//go:build blind

package blind

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

// A stage is the cluster of one load.
type stage struct {
	*pgtest.Cluster
	t       *testing.T
	core    int
	clients sync.WaitGroup
	ready   chan struct{} // closed when the watch begins
	made    map[string]bool
	proofs  []func()

	disk                   string // the small one, if any
	ramPath, ramTablespace string
}

// A step is one part of a load. It may leave a proof that it did what it says.
type step func(*stage)

func plant(t *testing.T, l load, core int) *stage {
	began := time.Now()
	s := &stage{Cluster: pgtest.Start(t), t: t, core: core, ready: make(chan struct{}), made: map[string]bool{}}
	all(l.steps...)(s)
	t.Cleanup(s.clients.Wait) // before their connections are closed
	close(s.ready)
	if *plantOnly {
		t.Logf("ready in %.1f s", time.Since(began).Seconds())
	}
	return s
}

func (s *stage) prove() {
	if len(s.proofs) == 0 {
		s.t.Fatal("the load has no proof")
	}
	for _, proof := range s.proofs {
		proof()
	}
}

func (s *stage) proof(check func()) { s.proofs = append(s.proofs, check) }

// spawn runs a client until the load ends.
func (s *stage) spawn(client func(context.Context) error) {
	ctx := s.t.Context()
	s.clients.Go(func() {
		if err := client(ctx); err != nil && ctx.Err() == nil {
			s.t.Errorf("the load broke: %v", err)
		}
	})
}

func (s *stage) pgtempest(args ...string) pgtest.Result {
	cmd := s.Pgtempest(args...)
	cmd.Env = slices.DeleteFunc(cmd.Env, func(v string) bool { return strings.HasPrefix(v, "PGDATABASE=") })
	return pgtest.Finish(s.t, cmd)
}

func all(steps ...step) step {
	return func(s *stage) {
		for _, step := range steps {
			step(s)
		}
	}
}

// conf restarts the server with more settings.
func conf(lines ...string) step {
	return func(s *stage) {
		s.Configure(lines...)
		s.Stop(sandbox.Fast)
		s.Up()
	}
}

// slowWAL makes each flush of the WAL take that long.
func slowWAL(ms int) step {
	return conf("fsync = on", "commit_siblings = 0", fmt.Sprint("commit_delay = ", ms*1000))
}

// crashesWith crashes and restarts the server beneath a session that has run the statements.
func (a actor) crashesWith(statements ...string) step {
	return func(s *stage) {
		a.open(s, statements...)
		s.Stop(sandbox.Immediate)
		s.Up()
	}
}

// lasting lets the load run before the watch begins.
func lasting(seconds int) step { return func(*stage) { time.Sleep(millis(1000 * seconds)) } }

// oneCore keeps the sessions that start from now on to one core.
func oneCore(s *stage) {
	file, err := os.ReadFile(s.DataDir() + "/postmaster.pid")
	pgtest.Must(s.t, err)
	pid, err := strconv.Atoi(strings.Fields(string(file))[0])
	pgtest.Must(s.t, err)
	var cores unix.CPUSet
	cores.Set(s.core % runtime.NumCPU())
	pgtest.Must(s.t, unix.SchedSetaffinity(pid, &cores))
}

func smallDisk(mib int) step { return func(s *stage) { s.disk = s.MoveToSmallDisk(mib, 20000) } }

func (s *stage) proveFill(path string, least, most float64) {
	s.proof(func() {
		pgtest.Until(s.t, fmt.Sprintf("%s is %g to %g full", path, least, most), func() bool {
			return pgtest.RoomUpTo(s.t, path, least) <= 0 && pgtest.RoomUpTo(s.t, path, most) >= 0
		})
	})
}

// ramDisk runs setup for the actor's database. Afterwards {ram} in a statement is its tablespace.
func (a actor) ramDisk() step {
	return func(s *stage) {
		admin := a.admin(s)
		defer admin.Close()
		result := s.pgtempest("setup", "--yes", "--no-service", "-d", a.database, "--size", "32M")
		if result.Code != 0 {
			s.t.Fatalf("setup: %+v", result)
		}
		s.ramTablespace = pgtest.Value[string](admin, "SELECT quote_ident(spcname) FROM pg_tablespace ORDER BY oid DESC LIMIT 1")
		fstab, err := os.ReadFile(s.Fstab)
		pgtest.Must(s.t, err)
		for line := range strings.Lines(string(fstab)) {
			if fields := strings.Fields(line); len(fields) == 6 && fields[2] == "tmpfs" {
				s.ramPath = fields[1]
			}
		}
	}
}

func ramFill(least, most float64) step { return func(s *stage) { s.proveFill(s.ramPath, least, most) } }

func unmount(s *stage) { pgtest.Must(s.t, unix.Unmount(s.ramPath, 0)) }

// remount changes the RAM disk's options by hand.
func remount(options string) step {
	return func(s *stage) {
		const flags = unix.MS_REMOUNT | unix.MS_NODEV | unix.MS_NOSUID | unix.MS_NOEXEC | unix.MS_NOATIME
		pgtest.Must(s.t, unix.Mount("", s.ramPath, "", flags, options))
	}
}

// bloated adds empty pages to a catalog, then dead rows, then live rows that keep VACUUM from cutting its end off.
func (a actor) bloated(catalog string, mib int64) step {
	return func(s *stage) {
		admin := a.admin(s)
		defer admin.Close()
		path := pgtest.Value[string](admin, "SELECT pg_relation_filepath('"+catalog+"')")
		file, err := os.OpenFile(filepath.Join(s.DataDir(), path), os.O_WRONLY, 0)
		pgtest.Must(s.t, err)
		defer file.Close()
		pgtest.Must(s.t, unix.Fallocate(int(file.Fd()), 0, 0, mib<<20))
		a.once(times(200, "CREATE TEMP TABLE gone ("+columns(100)+"); DROP TABLE gone"),
			times(60, "CREATE TABLE "+catalog[3:]+"_#("+columns(10)+")"))(s)
		admin.Exec("ANALYZE " + catalog)
		a.sure(fmt.Sprintf("pg_relation_size('%s') >= %d", catalog, mib<<20))(s)
	}
}

// aged writes into the catalog what that many million transactions leave there for a table.
func (a actor) aged(table string, millions int) step {
	old := fmt.Sprintf("((txid_current() + 4294967296 - %d000000) %% 4294967296)::text::xid", millions)
	return all(
		a.root().once("UPDATE pg_class SET relfrozenxid = "+old+" WHERE relname = '"+table+"'",
			"UPDATE pg_database SET datfrozenxid = "+old+" WHERE datname = current_database()"),
		a.sure(fmt.Sprintf("max(age(relfrozenxid)) >= %d000000 FROM pg_class WHERE relpersistence = 't' AND relkind = 'r'", millions)))
}

// spillsTo sends the temp files of the actor's database to a small disk of their own.
func (a actor) spillsTo(mib int) step {
	return func(s *stage) {
		s.disk = s.SmallDisk("spills", mib, 1000)
		location := s.disk + "/pg"
		s.Run("/bin/mkdir", "-m", "700", location)
		a.root().once("CREATE TABLESPACE spills LOCATION '"+location+"'", "GRANT CREATE ON TABLESPACE spills TO PUBLIC",
			`ALTER DATABASE "`+a.database+`" SET temp_tablespaces = spills`)(s)
	}
}

// waiting proves that on average at least that many sessions wait for an event, given as a pattern.
func waiting(least float64, event string) step {
	return func(s *stage) {
		s.proof(func() {
			const samples = 30
			admin, mean := s.Admin(), 0.0
			for range samples {
				mean += pgtest.Value[float64](admin, "SELECT count(*)::float8 FROM pg_stat_activity WHERE wait_event ~ $1", event) / samples
				time.Sleep(70 * time.Millisecond)
			}
			s.t.Logf("%.1f sessions wait for %s", mean, event)
			if mean < least {
				s.t.Errorf("want %g", least)
			}
		})
	}
}
