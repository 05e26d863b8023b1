//go:build scene

package scene

import (
	"cmp"
	"context"
	"fmt"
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
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
)

const (
	keyedTable = "CREATE TEMP TABLE t (id int PRIMARY KEY, name text, note text)"
	fillTable  = "INSERT INTO t SELECT g, md5(g::text), 'note' FROM generate_series(1, %d) g;"
	noFlush    = "SET synchronous_commit = off;"
)

func rows(n int) string { return fmt.Sprintf(fillTable, n) }

// A gainLoad is what each of two clients runs once, and then again and again.
type gainLoad struct{ name, once, again string }

var gainLoads = []gainLoad{
	{"pooled tables", keyedTable + ";", "TRUNCATE t;" + rows(100) + "ANALYZE t; SELECT count(*) FROM t;"},
	{"TRUNCATE and one row", noFlush + keyedTable + ";", "TRUNCATE t;" + rows(1)},
	{"ON COMMIT DELETE ROWS", noFlush + keyedTable + " ON COMMIT DELETE ROWS;", rows(1)},
	{"CREATE and DROP", "", keyedTable + ";" + rows(20) + "DROP TABLE t;"},
	{"drop, create, index, ANALYZE", noFlush, "DROP TABLE IF EXISTS t; CREATE TEMP TABLE t (id int, name text, note text);" +
		rows(200) + "CREATE INDEX ON t (id); ANALYZE t;"},
	{"ten cycles in a transaction", keyedTable + ";", "BEGIN;" + strings.Repeat("TRUNCATE t;"+rows(10), 10) + "COMMIT;"},
	{"churn and a heavy query", keyedTable + ";", "TRUNCATE t;" + rows(100) + "SELECT count(*) FROM t, generate_series(1, 1000);"},
	{"a table of 50,000 rows", keyedTable + ";", "TRUNCATE t;" + rows(50_000)},
	{"DELETE in place of TRUNCATE", keyedTable + ";", "DELETE FROM t;" + rows(100)},
	{"a sort that spills", "SET work_mem = '1MB';", "SELECT g FROM generate_series(1, 100000) g ORDER BY -g OFFSET 100000;"},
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
			if gain < g.Low || gain > g.High {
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
			if *gain, known = s.RAMDiskGain(database); err != nil || !known {
				b.Errorf("%s has no prediction: %v", load.name, err)
			}
			its := s.ServerTime.Value.In(database) //DEBUG
			line := fmt.Sprintf("    est=%v busy %.2f cpu %.2f churn %.0f", its.Estimated(), its.Sessions(), s.Database(database).CPU.Value, s.Database(database).Churn.Value) //DEBUG
			for cause := range cpuprofile.Other + 1 { //DEBUG
				line += fmt.Sprintf(" %s %.3f", cause.Key(), its.DueTo(cause).ShareOf(its)) //DEBUG
			} //DEBUG
			fmt.Println(line) //DEBUG
		})
	}
	looks.Wait()
	stop()
	_ = pgbench.Wait() // it was killed
	return profiled, estimated
}

func (l gainLoad) command(ctx context.Context, c *pgtest.Cluster, database string, length time.Duration) *exec.Cmd {
	script := "\\if :fresh\n" + l.once + "\n\\set fresh 0\n\\endif\n" + l.again
	seconds := fmt.Sprint(length.Seconds())
	pgbench := c.Command(ctx, "pgbench", "-n", "-f", "-", "-D", "fresh=1", "-c", "2", "-j", "2", "-T", seconds, "-U", pgtest.App, database)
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
