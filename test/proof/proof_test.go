//go:build proof

// Package proof measures how often the proof is right. Each database of a cluster is one run, with a paced load of its own.
package proof

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/fix"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

const (
	// A RAM disk saves pooled about a fifth of its CPU. It saves upsert nothing, since that stays in the temp buffers.
	pooled = "TRUNCATE t; INSERT INTO t SELECT g, 'x' FROM generate_series(1, 20) g; ANALYZE t; " +
		"SELECT count(*) FROM t, generate_series(1, 100)"
	upsert = "INSERT INTO t SELECT g, 'x' FROM generate_series(1, 300) g ON CONFLICT (id) DO UPDATE SET note = 'y'"

	before = 35 * time.Second
)

// Half of the runs get a RAM disk that they have no use for, and half a megabyte more of temp_buffers.
func TestNoRealChangeIsNoGainOrLoss(t *testing.T) {
	for name, rates := range map[string][2]float64{"the same rate": {20, 20}, "four times the rate": {8, 32}} {
		t.Run(name, func(t *testing.T) { changeNothing(t, rates) })
	}
}

func changeNothing(t *testing.T, rates [2]float64) {
	s := newSite(t, 20)
	moved, others := s.databases[:10], s.databases[10:]
	start := func(rate float64) map[string]*load {
		loads := map[string]*load{}
		for _, database := range moved {
			loads[database] = s.load(database, upsert, rate)
		}
		for _, database := range others {
			loads[database] = s.load(database, pooled, rate)
		}
		return loads
	}
	loads := start(rates[0])
	time.Sleep(before)
	s.setup(moved)
	for _, database := range others {
		target := provision.Target{Server: pgtest.Parse(t, s.ConnString(database, pgtest.Superuser)), StateDir: s.StateDir}
		plan, err := fix.PlanSetting(t.Context(), target, []string{pgtest.App}, "temp_buffers", 9*units.MiB)
		pgtest.Must(t, err)
		pgtest.Must(t, plan.Apply(t.Context(), nil))
	}
	costs := stop(loads)
	loads = start(rates[1])

	// A claim at any moment counts.
	claimed, rows := map[string]bool{}, []row{}
	for range 6 {
		time.Sleep(10 * time.Second)
		rows = s.report()
		for _, r := range rows {
			if r.Verdict == proof.Gain || r.Verdict == proof.Worse {
				claimed[r.Database] = true
				t.Logf("claimed: %s", r)
			}
		}
	}
	for _, r := range rows {
		t.Logf("%s; the kernel counted %.2f", r, loads[r.Database].cost()/costs[r.Database])
		if r.Ratio == 0 {
			t.Errorf("%s was not measured, which proves nothing", r.Database)
		}
	}
	t.Logf("%d of %d runs claimed a gain or a loss", len(claimed), len(rows))
	if len(claimed) > 1 || len(rows) != len(s.databases) {
		t.Error("at most one in twenty may")
	}
}

func TestAGainOfAFifthIsFoundWithinTwoMinutes(t *testing.T) {
	s := newSite(t, 10)
	start := func() map[string]*load {
		loads := map[string]*load{}
		for _, database := range s.databases {
			loads[database] = s.load(database, pooled, 40)
		}
		return loads
	}
	loads := start()
	time.Sleep(before)
	s.setup(s.databases)
	changed, costs := time.Now(), stop(loads)
	loads = start()

	found, held := map[string]bool{}, 0
	for time.Since(changed) < 110*time.Second && len(found) < len(s.databases) {
		time.Sleep(10 * time.Second)
		for _, r := range s.report() {
			truth := loads[r.Database].cost() / costs[r.Database]
			if r.Verdict == proof.Gain && !found[r.Database] {
				found[r.Database] = true
				t.Logf("after %.0f s: %s; the kernel counted %.2f", time.Since(changed).Seconds(), r, truth)
				if r.Low <= truth && truth <= r.High {
					held++
				}
			}
		}
	}
	var mean float64
	for _, r := range s.report() {
		mean += loads[r.Database].cost() / costs[r.Database] / float64(len(s.databases))
		if !found[r.Database] {
			t.Logf("not found: %s; the kernel counted %.2f", r, loads[r.Database].cost()/costs[r.Database])
		}
	}
	t.Logf("%d of %d runs found a gain of %.0f%%, and %d ranges held the kernel's count", len(found), len(s.databases), 100*(1-mean), held)
	if held < 9 {
		t.Error("nine in ten must do both")
	}
}

// A site is a cluster that watch records.
type site struct {
	*pgtest.Cluster
	t         *testing.T
	databases []string
}

func newSite(t *testing.T, databases int) *site {
	s := &site{Cluster: pgtest.Start(t, "synchronous_commit = off"), t: t}
	admin := s.Admin()
	for i := range databases {
		s.databases = append(s.databases, fmt.Sprintf("run%02d", i))
		admin.Exec("CREATE DATABASE " + s.databases[i])
	}
	watch := s.program("watch")
	pgtest.Must(t, watch.Start())
	t.Cleanup(func() {
		_ = watch.Process.Signal(syscall.SIGTERM)
		_ = watch.Wait()
	})
	return s
}

// program is for all databases.
func (s *site) program(args ...string) *exec.Cmd {
	cmd := s.Pgtempest(args...)
	cmd.Env = slices.DeleteFunc(cmd.Env, func(v string) bool { return strings.HasPrefix(v, "PGDATABASE=") })
	return cmd
}

func (s *site) run(args ...string) string {
	result := pgtest.Finish(s.t, s.program(args...))
	if result.Code != 0 {
		s.t.Fatalf("%v: %+v", args, result)
	}
	return result.Stdout
}

func (s *site) setup(databases []string) {
	args := []string{"setup", "--yes", "--size", "32M"}
	for _, database := range databases {
		args = append(args, "-d", database)
	}
	s.run(args...)
}

type row struct {
	Database, Change, Reason string
	Verdict                  proof.Verdict
	Ratio, Low, High         float64
}

func (r row) String() string {
	return fmt.Sprintf("%s %s: %s, %.2f (%.2f to %.2f). %s", r.Database, r.Change, r.Verdict, r.Ratio, r.Low, r.High, r.Reason)
}

func (s *site) report() []row {
	var document struct{ Proof []row }
	pgtest.Must(s.t, json.Unmarshal([]byte(s.run("report", "--json", "--from", "1h ago")), &document))
	return document.Proof
}

// A load is one connection, whose cycles come at random times.
type load struct {
	pid    int32
	atRest time.Duration
	cycles atomic.Int64
	stop   func()
}

func (s *site) load(database, cycle string, rate float64) *load {
	ctx, cancel := context.WithCancel(context.Background())
	conn, err := pgx.Connect(ctx, s.ConnString(database, pgtest.App))
	pgtest.Must(s.t, err)
	_, err = conn.Exec(ctx, "CREATE TEMP TABLE t (id int PRIMARY KEY, note text); "+cycle)
	pgtest.Must(s.t, err)
	done := make(chan struct{})
	l := &load{pid: int32(conn.PgConn().PID()), stop: func() { cancel(); <-done }}
	l.atRest, _ = postmaster.CPUUsed(l.pid)
	s.t.Cleanup(l.stop)
	go func() {
		defer close(done)
		defer conn.Close(context.Background())
		for next := time.Now(); ctx.Err() == nil; l.cycles.Add(1) {
			next = next.Add(time.Duration(rand.ExpFloat64() / rate * float64(time.Second)))
			time.Sleep(time.Until(next))
			if _, err := conn.Exec(context.Background(), cycle); err != nil {
				s.t.Errorf("%s: %v", database, err)
				return
			}
		}
	}()
	return l
}

// cost is the kernel's count of CPU for each cycle so far.
func (l *load) cost() float64 {
	used, _ := postmaster.CPUUsed(l.pid)
	return (used - l.atRest).Seconds() / float64(l.cycles.Load())
}

// stop returns the costs.
func stop(loads map[string]*load) map[string]float64 {
	costs := map[string]float64{}
	for database, l := range loads {
		costs[database] = l.cost()
		l.stop()
	}
	return costs
}
