//go:build slow

// Package spills measures how good the proposals of fix spilling are.
package spills

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/remedy"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
	"github.com/pgtempest/pgtempest/provision"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// Each statement reads the table that its %[1]s names.
var kinds = []struct{ name, statement string }{
	{"narrow sort", "SELECT count(n) FROM (SELECT id, n FROM %[1]s ORDER BY n OFFSET 0) s"},
	{"wide sort", "SELECT count(note) FROM (SELECT note FROM %[1]s ORDER BY n OFFSET 0) s"},
	{"hash join", "SELECT count(a.note || b.note) FROM %[1]s a JOIN %[1]s b USING (id)"},
	{"aggregate", "SELECT count(m) FROM (SELECT max(note) m FROM %[1]s GROUP BY n) s"},
	{"CTE", "WITH c AS MATERIALIZED (SELECT * FROM %[1]s) SELECT (SELECT count(note) FROM c), (SELECT max(id) FROM c)"},
}

// BenchmarkProposals wants each proposal to remove nine tenths of the spills, with at most four times the least memory that would.
func BenchmarkProposals(b *testing.B) {
	c := pgtest.Start(b, "work_mem = 1MB", "max_parallel_workers_per_gather = 0", "enable_mergejoin = off", "jit = off")
	app, met, cases := c.App(), 0, 0
	for _, rows := range []int{60_000, 150_000, 400_000} {
		table := fmt.Sprint("t", rows)
		app.Exec(fmt.Sprintf("CREATE TABLE %s AS SELECT g id, hashint4(g) n, repeat(md5(g::text), 4) note FROM generate_series(1, %d) g",
			table, rows), "VACUUM ANALYZE "+table)
		for _, kind := range kinds {
			statement := fmt.Sprintf(kind.statement, table)
			proposed, before := proposal(b, c, statement), written(app, statement, 1)
			removed := func(megabytes int) float64 { return 1 - written(app, statement, megabytes)/before }
			least, enough := 1, 256
			for enough-least > max(1, least/20) {
				if middle := (least + enough) / 2; removed(middle) >= 0.9 {
					enough = middle
				} else {
					least = middle
				}
			}
			share, times := removed(proposed), float64(proposed)/float64(enough)
			cases++
			if share >= 0.9 && times <= 4 {
				met++
			}
			fmt.Printf("%-12s %7d rows: %3dMB removes %3.0f%%, and is %.1f times the least\n", kind.name, rows, proposed, 100*share, times)
		}
	}
	b.ReportMetric(float64(met), "met")
	b.ReportMetric(float64(cases), "cases")
}

// proposal watches the statement as fix does, and returns the value of its plan in megabytes.
func proposal(b *testing.B, c *pgtest.Cluster, statement string) int {
	load := storm.Start(b.Context(), c.AppString(), storm.Client{Name: "report", Habit: func(int) []string { return []string{statement} }})
	target := provision.Target{Server: pgtest.Parse(b, c.AdminString()), StateDir: c.Folder.Path + "/state"}
	s, err := monitor.Take(b.Context(), monitor.Config{Server: target.Server}, pgstat.Complete, 4*time.Second)
	load.Stop()
	pgtest.Must(b, err)
	plan, err := remedy.Plan(b.Context(), target, s, diagnose.Spilling, remedy.Options{})
	pgtest.Must(b, err)
	value := regexp.MustCompile(`work_mem to (\d+)MB`).FindStringSubmatch(plan.Title)
	if value == nil {
		b.Fatalf("%s: %s", statement, plan.Title)
	}
	megabytes, _ := strconv.Atoi(value[1])
	return megabytes
}

// written is the blocks that a statement spills with some work_mem.
func written(app *pgtest.Session, statement string, megabytes int) float64 {
	app.Exec(fmt.Sprintf("SET work_mem = '%dMB'", megabytes))
	plan := pgtest.Value[string](app, "EXPLAIN (ANALYZE, BUFFERS, TIMING off, FORMAT yaml) "+statement)
	blocks, _ := strconv.ParseFloat(regexp.MustCompile(`Temp Written Blocks: (\d+)`).FindStringSubmatch(plan)[1], 64)
	return blocks
}
