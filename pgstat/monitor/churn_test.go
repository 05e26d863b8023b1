package monitor

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A churnLoad repeats some statements in a database of its own. Each round does so much to temp relations.
type churnLoad struct {
	name         string
	setup, round []string
	each         pgstat.Churn
	every        time.Duration

	pid    int32
	rounds atomic.Int64
}

func (l *churnLoad) start(t *testing.T, c *pgtest.Cluster) {
	if l.name != pgtest.Database {
		admin := c.Admin()
		admin.Exec("CREATE DATABASE " + l.name)
		admin.Close()
	}
	session := c.Connect(l.name, pgtest.Superuser)
	session.Exec(l.setup...)
	l.pid = session.PID
	done := make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for tick := time.Tick(l.every); t.Context().Err() == nil; <-tick {
			for _, statement := range l.round {
				if err := session.Try(statement); err != nil {
					t.Errorf("%s: %v", l.name, err)
					return
				}
			}
			l.rounds.Add(1)
		}
	}()
}

func near(got, each pgstat.Churn, rounds float64) bool {
	slack := 0.1 * each.PerSecond() * rounds
	return math.Abs(got.Created-each.Created*rounds) <= slack && math.Abs(got.Truncated-each.Truncated*rounds) <= slack &&
		math.Abs(got.Dropped-each.Dropped*rounds) <= slack && math.Abs(got.Emptied-each.Emptied*rounds) <= slack
}

func forEach(count int, statement string) string {
	return fmt.Sprintf("DO $$ BEGIN FOR i IN 1..%d LOOP EXECUTE format('%s', i); END LOOP; END $$", count, statement)
}

const wide = " (id int PRIMARY KEY, note text)" // four relations

func TestChurnIsWithinATenthByDatabaseAndSession(t *testing.T) {
	pgtest.NeedRoot(t)
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off", "max_locks_per_transaction = 256")
	const often = 50 * time.Millisecond
	loads := []*churnLoad{
		{
			name:  "restore",
			setup: []string{"CREATE TEMP TABLE idle" + wide},
			round: []string{"CREATE TABLE p" + wide, "TRUNCATE p", "DROP TABLE p"},
			every: often,
		},
		{
			name:  "growing",
			setup: []string{"CREATE TEMP TABLE t (note char(1000))"},
			round: []string{"INSERT INTO t SELECT 'x' FROM generate_series(1, 8)", "ANALYZE t"},
			every: 4 * often,
		},
		{
			name:  "checked",
			round: []string{"CREATE TEMP TABLE t (k int CHECK (k > 0))", "DROP TABLE t"},
			each:  pgstat.Churn{Created: 1, Dropped: 1},
			every: often,
		},
		{
			name:  "discarded",
			round: []string{"CREATE TEMP TABLE t" + wide, "DISCARD ALL"},
			each:  pgstat.Churn{Created: 4, Dropped: 4},
			every: often,
		},
		{
			name: "rotated", setup: []string{"CREATE TEMP TABLE a" + wide}, each: pgstat.Churn{Created: 8, Dropped: 8}, every: 2 * often,
			round: []string{"CREATE TEMP TABLE b" + wide, "DROP TABLE a", "CREATE TEMP TABLE a" + wide, "DROP TABLE b"},
		},
		{
			name:  "pooled",
			setup: []string{"CREATE TEMP TABLE a" + wide, "CREATE TEMP TABLE b (id int)"},
			each:  pgstat.Churn{Truncated: 5},
			every: often,
			round: []string{"TRUNCATE a", "INSERT INTO a VALUES (1)", "ANALYZE a", "TRUNCATE b"},
		},
		{
			name:  "staged",
			setup: []string{"CREATE TEMP TABLE t" + wide + " ON COMMIT DELETE ROWS"},
			each:  pgstat.Churn{Truncated: 4, Emptied: 4},
			every: often,
			round: []string{"INSERT INTO t VALUES (1)"},
		},
		{
			name: "many_staged", setup: []string{forEach(50, "CREATE TEMP TABLE t%s"+wide+" ON COMMIT DELETE ROWS")}, every: 4 * often,
			round: []string{"INSERT INTO t1 VALUES (1)"}, each: pgstat.Churn{Truncated: 200, Emptied: 200},
		},
	}
	wantChurn(t, c, loads...)
}

// emptiesInTurn is 1C's cycle on each of some tables. TRUNCATE does to a table that
// is new in its transaction just what fasttruncate() does: it empties the files in place.
func emptiesInTurn(name string, tables int, columns string, relations float64) *churnLoad {
	return &churnLoad{
		name: name, every: 25 * time.Millisecond, round: []string{"SELECT turn()"}, each: pgstat.Churn{Truncated: relations, Emptied: relations},
		setup: []string{"CREATE SEQUENCE turns", fmt.Sprintf(`CREATE FUNCTION turn() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
			EXECUTE format('INSERT INTO t%%s VALUES (1); ANALYZE t%%1$s; TRUNCATE t%%1$s; ANALYZE t%%1$s',
				nextval('turns') %% %d + 1); END $$`, tables),
			"BEGIN", forEach(tables, "CREATE TEMP TABLE t%s"+columns)},
	}
}

func TestEmptyingIsCountedWhateverTheNumberOfTables(t *testing.T) {
	pgtest.NeedRoot(t)
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off", "max_locks_per_transaction = 512")
	c.MountByHand("fast", "64m")
	inRAM := emptiesInTurn(pgtest.Database, 400, wide, 4)
	inRAM.setup = append([]string{"SET temp_tablespaces = fast"}, inRAM.setup...)
	wantChurn(t, c, inRAM, emptiesInTurn("few", 5, wide, 4), emptiesInTurn("keyed", 20, " (id int PRIMARY KEY)", 2),
		emptiesInTurn("plain", 5, " (id int)", 1), emptiesInTurn("many", 4000, " (id int)", 1))
}

func TestEmptyingThatCannotBeCountedSaysSo(t *testing.T) {
	for name, columns := range map[string]string{"with no index": " (id int)", "from another host": wide} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := pgtest.Start(t)
			if columns == wide {
				c.Contain()
			}
			load := churnLoad{
				name: pgtest.Database, setup: []string{"CREATE TEMP TABLE t" + columns + " ON COMMIT DELETE ROWS"},
				round: []string{"BEGIN; INSERT INTO t VALUES (1); ANALYZE t; COMMIT"}, every: 10 * time.Millisecond,
			}
			load.start(t, c)
			m := watch(t, c.AdminString())
			follow(t, m, func(s pgstat.Snapshot) error { return holds(s.Focused().EmptyingMissed != nil, s.Focused().Churn) })
		})
	}
}

func wantChurn(t *testing.T, c *pgtest.Cluster, loads ...*churnLoad) {
	// It begins first, so that it has to follow the new databases. It is Watch with a larger budget: on a busy
	// machine these loads would spend the usual one, and old readings would be compared with the latest rounds.
	m := start(t.Context(), configOf(t, c.AdminString()), schedule.New(time.Second, schedule.NewBudget(oneSnapshotBudget), pgstat.Steady),
		pgstat.Steady)
	t.Cleanup(m.Close)
	for _, load := range loads {
		load.start(t, c)
	}
	// The truth is the rounds of the last five seconds, which a busy machine may slow.
	type moment struct {
		at     time.Time
		rounds []int64
	}
	var moments []moment
	const mustAgree = 5 // snapshots in a row, about every load
	agreed := 0
	follow(t, m, func(s pgstat.Snapshot) error {
		now := moment{at: time.Now()}
		for _, load := range loads {
			now.rounds = append(now.rounds, load.rounds.Load())
		}
		for moments = append(moments, now); len(moments) > 1 && now.at.Sub(moments[1].at) > 5*time.Second; {
			moments = moments[1:]
		}
		seconds := now.at.Sub(moments[0].at).Seconds()
		if seconds < 5 {
			return errors.New("it is too early")
		}
		for i, load := range loads {
			rounds, session := float64(now.rounds[i]-moments[0].rounds[i])/seconds, sessionOf(s, load.pid)
			database := s.Database(load.name).Churn.Value
			if load.each == (pgstat.Churn{}) && session.Churn != (pgstat.Churn{}) && now.at.Sub(session.Started) > 8*time.Second {
				t.Fatalf("%s is charged with %+v", load.name, session.Churn)
			}
			known := session.ChurnKnown && s.Database(load.name).EmptyingMissed == nil
			if rounds == 0 || !known || !near(session.Churn, load.each, rounds) || !near(database, load.each, rounds) {
				agreed = 0
				return fmt.Errorf("%s: %.1f rounds a second of %+v gave %+v and %+v", load.name, rounds, load.each, database, session.Churn)
			}
		}
		agreed++
		return holds(agreed >= mustAgree, agreed)
	})
}

func TestChurnShowsWhileItsStatementRunsAndFollowsMounts(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	m := watch(t, c.AdminString())
	follow(t, m, func(s pgstat.Snapshot) error { return is("churn", s.Focused().Churn, pgstat.Churn{}) })
	path := c.MountByHand("fast", "8m")
	block, admin := c.Admin(), c.Admin()
	block.Background("DO $$ BEGIN LOOP CREATE TEMP TABLE t" + wide + "; DROP TABLE t; COMMIT; PERFORM pg_sleep(0.02); END LOOP; END $$")
	follow(t, m, func(s pgstat.Snapshot) error {
		return holds(s.Focused().Churn.Value.Created > 20 && sessionOf(s, block.PID).Churn.Created > 20 && s.Focused().Churn.Value.Truncated < 2,
			s.Focused().Churn)
	})
	admin.Exec(fmt.Sprintf("select pg_terminate_backend(%d)", block.PID))
	pgtest.Eventually(t, func() error { return unix.Unmount(path, 0) })
}

// On older kernels, adding a watch to a large directory stalls the backends.
func TestDirectoriesAreWatchedOnceHoweverGreatTheStorm(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	dir := c.MountByHand("fast", "8m")
	var stat unix.Stat_t
	pgtest.Must(t, unix.Stat(dir, &stat))
	watchesOfDir := func() (found []string) {
		infos, _ := filepath.Glob("/proc/self/fdinfo/*") // the pattern is constant
		for _, info := range infos {
			text, _ := os.ReadFile(info) // it may have been closed
			for line := range strings.Lines(string(text)) {
				if strings.Contains(line, fmt.Sprintf(" ino:%x sdev:%x ", stat.Ino, stat.Dev)) && strings.HasPrefix(line, "inotify") {
					found = append(found, info+line)
				}
			}
		}
		return found
	}
	m := watch(t, c.AdminString())
	follow(t, m, func(s pgstat.Snapshot) error { return holds(s.Focused().Churn.Known(), s.Focused().Churn) })
	first := watchesOfDir()
	node := 0
	await(t, m, func(s pgstat.Snapshot) error {
		for range 2000 {
			node++
			name := fmt.Sprintf("%s/t9_%d", dir, node)
			pgtest.Must(t, errors.Join(unix.Mknod(name, unix.S_IFREG|0o600, 0), unix.Unlink(name)))
		}
		if now := watchesOfDir(); len(now) != 1 || !slices.Equal(now, first) {
			t.Fatalf("the watches were %q, and are %q", first, now)
		}
		return holds(node > 40_000 && s.Focused().Churn.Value.Created > 100, s.Focused().Churn)
	})
}
