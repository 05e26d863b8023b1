//go:build scene

package scene

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
)

const (
	keyedTable = "CREATE TEMP TABLE t (id int PRIMARY KEY, name text, note text)"
	fillTable  = "INSERT INTO t SELECT g, md5(g::text), 'note' FROM generate_series(1, %d) g;"
	noFlush    = "SET synchronous_commit = off;"
)

// percent is as exact as a range is shown.
func percent(share float64) float64 { return math.Round(100 * share) }

func rows(n int) string { return fmt.Sprintf(fillTable, n) }

// A gainLoad is what each client runs once, and then again and again.
type gainLoad struct {
	name        string
	clients     int
	once, again string
}

// The prediction was fitted to these loads, so they check it only against drift.
var gainLoads = []gainLoad{
	{"pooled tables", 2, keyedTable + ";", "TRUNCATE t;" + rows(100) + "ANALYZE t; SELECT count(*) FROM t;"},
	{"ON COMMIT DELETE ROWS", 2, noFlush + keyedTable + " ON COMMIT DELETE ROWS;", rows(1)},
	{"CREATE and DROP", 2, "", keyedTable + ";" + rows(20) + "DROP TABLE t;"},

	{"pooled, no wait for the WAL", 6, noFlush + keyedTable + ";", "TRUNCATE t;" + rows(30) + "ANALYZE t;"},
	{"TRUNCATE with four indexes", 1, noFlush + keyedTable + "; CREATE INDEX ON t (name); CREATE INDEX ON t (note); CREATE INDEX ON t (id);",
		"TRUNCATE t;" + rows(5)},
	{"ON COMMIT DROP", 4, noFlush, "BEGIN;" + keyedTable + " ON COMMIT DROP;" + rows(10) + "COMMIT;"},
	{"CREATE TABLE AS", 2, noFlush, "CREATE TEMP TABLE t AS SELECT generate_series(1, 500) id; SELECT sum(id) FROM t; DROP TABLE t;"},
	{
		"churn inside a function",
		3,
		"CREATE FUNCTION pg_temp.work() RETURNS void LANGUAGE plpgsql AS 'BEGIN " + keyedTable + "; DROP TABLE t; END';",
		"SELECT pg_temp.work();",
	},
	{"ON COMMIT DELETE ROWS, 300 rows", 4, keyedTable + " ON COMMIT DELETE ROWS;", "BEGIN;" + rows(300) + "SELECT max(name) FROM t; COMMIT;"},
	{"DISCARD TEMP after three tables", 2, noFlush,
		"CREATE TEMP TABLE a (id int); CREATE TEMP TABLE b (note text);" + keyedTable + ";" + rows(10) + "DISCARD TEMP;"},
	{"TRUNCATE and 3,000 rows", 2, noFlush + keyedTable + ";", "TRUNCATE t;" + rows(3000)},
	{"scans of a large temp table", 2, keyedTable + ";" + rows(150_000), "SELECT max(name) FROM t;"},
	{"updates of a small temp table", 2, keyedTable + ";" + rows(50), "UPDATE t SET note = 'new' WHERE id = 7;"},
}

// BenchmarkRealGain sets the predicted gain of a RAM disk beside the real one. Of two databases that are alike,
// one is set up. They take short turns, so that a change in the host's speed falls on both.
func BenchmarkRealGain(b *testing.B) {
	const onDisk, inRAM, turns = "plain", pgtest.Database, 5
	c := startOn(b, cmp.Or(os.Getenv("FILE_SYSTEM"), "ext4"))
	admin := c.Connect("postgres", pgtest.Superuser)
	admin.Exec("CREATE DATABASE " + onDisk)
	if result := pgtest.Finish(b, c.Pgtempest("setup", "--size", "256M", "--no-service", "--yes")); result.Code != 0 {
		b.Fatalf("%+v", result)
	}
	fmt.Println("\n| Load | Predicted from a profile | Estimated without one | Server time saved | Throughput |")
	var hits, estimateHits float64
	for _, load := range gainLoads {
		for _, database := range []string{onDisk, inRAM} {
			session := c.Connect(database, pgtest.Superuser)
			session.Exec("VACUUM", "CHECKPOINT")
			session.Close()
		}
		profiled, estimated := predict(b, c, load, onDisk)
		var saved, speedups []float64
		for range turns {
			before, after := load.turn(b, c, admin, onDisk), load.turn(b, c, admin, inRAM)
			saved, speedups = append(saved, 1-after.each/before.each), append(speedups, after.perSecond/before.perSecond)
		}
		slices.Sort(saved)
		slices.Sort(speedups)
		gain := saved[turns/2]
		judge := func(g pgstat.Gain, hits *float64) string {
			text := fmt.Sprintf("%.0f to %.0f%%", 100*g.Low, 100*g.High)
			if percent(gain) < percent(g.Low) || percent(gain) > percent(g.High) {
				return text + ", missed"
			}
			*hits++
			return text
		}
		fmt.Printf("| %s | %s | %s | %.1f%% (%.0f to %.0f) | %.2f |\n", load.name, judge(profiled, &hits), judge(estimated, &estimateHits),
			100*gain, 100*saved[0], 100*saved[turns-1], speedups[turns/2])
	}
	b.ReportMetric(hits, "hits-with-profile")
	b.ReportMetric(estimateHits, "hits-without")
	if hits < 0.8*float64(len(gainLoads)) {
		b.Errorf("only %.0f of %d gains are in the predicted range", hits, len(gainLoads))
	}
}

// predict looks for as long as doctor does: once as doctor, and once without a profile.
func predict(b *testing.B, c *pgtest.Cluster, load gainLoad, database string) (profiled, estimated pgstat.Gain) {
	ctx, stop := context.WithCancel(b.Context())
	pgbench := load.command(ctx, c, database, time.Minute)
	pgtest.Must(b, pgbench.Start())
	var looks sync.WaitGroup
	for effort, gain := range map[pgstat.Effort]*pgstat.Gain{pgstat.Thorough: &profiled, pgstat.Complete: &estimated} {
		config := monitor.Config{Server: pgtest.Parse(b, c.AdminString())}
		looks.Go(func() {
			s, err := monitor.Take(ctx, config, effort, 4*time.Second)
			var known bool
			*gain, known = s.RAMDiskGain(database)
			if err != nil || !known {
				b.Errorf("%s has no prediction: %v", load.name, err)
			}
		})
	}
	looks.Wait()
	stop()
	_ = pgbench.Wait() // it was killed
	return profiled, estimated
}

func (l gainLoad) command(ctx context.Context, c *pgtest.Cluster, database string, length time.Duration) *exec.Cmd {
	script := "\\if :fresh\n" + l.once + "\n\\set fresh 0\n\\endif\n" + l.again
	seconds, clients := fmt.Sprint(length.Seconds()), fmt.Sprint(l.clients)
	pgbench := c.Command(ctx, "pgbench",
		"-n", "-f", "-", "-D", "fresh=1", "-c", clients, "-j", clients, "-T", seconds, "-U", pgtest.App, database)
	pgbench.Stdin = strings.NewReader(strings.ReplaceAll(script, ";", ";\n"))
	return pgbench
}

// A pace is the server time of each round, by the server's own count, and the rounds a second.
type pace struct{ each, perSecond float64 }

func (l gainLoad) turn(b *testing.B, c *pgtest.Cluster, admin *pgtest.Session, database string) pace {
	const length = 2 * time.Second
	active := func() float64 {
		pgtest.Until(b, "the clients have gone", func() bool {
			return pgtest.Value[bool](admin, "select count(*) = 0 from pg_stat_activity where usename = $1", pgtest.App)
		})
		return pgtest.Value[float64](admin, "select active_time from pg_stat_database where datname = $1", database)
	}
	before := active()
	output, err := l.command(b.Context(), c, database, length).CombinedOutput()
	match := regexp.MustCompile(`actually processed: (\d+)`).FindSubmatch(output)
	if err != nil || match == nil {
		b.Fatalf("pgbench: %v\n%s", err, output)
	}
	rounds, err := strconv.ParseFloat(string(match[1]), 64)
	pgtest.Must(b, err)
	return pace{(active() - before) / rounds, rounds / length.Seconds()}
}

// startOn puts the data directory on a new file system.
func startOn(b *testing.B, fileSystem string) *pgtest.Cluster {
	c := pgtest.Empty(b, pgtest.BinDir(b))
	image := c.Folder.Path + "/disk.img"
	for _, command := range [][]string{
		{"truncate", "-s", "8G", image}, {"mkfs." + fileSystem, "-q", image},
		{"mount", "-n", "-o", "loop", image, c.Home}, {"chown", fmt.Sprint(c.UID), c.Home},
	} {
		if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			b.Fatalf("%s: %v\n%s", command[0], err, output)
		}
	}
	pgtest.Must(b, c.Init(b.Context()))
	c.Up()
	c.Connect("postgres", pgtest.Superuser).Exec("CREATE ROLE "+pgtest.App+" LOGIN", "CREATE DATABASE "+pgtest.Database)
	return c
}
