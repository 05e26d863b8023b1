//go:build scene

package scene

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
)

// BenchmarkSoakCatalogs churns two servers side by side for the length of -window. Both have
// default autovacuum, and watch vacuums the catalogs of the second.
func BenchmarkSoakCatalogs(b *testing.B) {
	const readings = 12
	cycle := func(int) []string {
		return []string{
			"CREATE TEMP TABLE t (id int PRIMARY KEY, name text, note text)",
			"INSERT INTO t VALUES (1, 'name', 'note')",
			"ANALYZE t",
			"DROP TABLE t",
		}
	}
	var admins [2]*pgtest.Session
	var loads [2]*storm.Storm
	for side := range admins {
		c := pgtest.Start(b, "shared_buffers = 128MB")
		admins[side] = c.Admin()
		if side == 1 {
			watch := c.Pgtempest("watch", "--vacuum-catalogs")
			watch.Path = os.Getenv("PGTEMPEST_PROGRAM")
			term := pgtest.NewTerminal(b, watch, 200, 24)
			defer func() {
				pgtest.Must(b, watch.Process.Signal(os.Interrupt))
				term.Wait()
				fmt.Println(term.Output())
			}()
		}
		loads[side] = storm.Start(b.Context(), c.AppString(), storm.Client{Habit: cycle}, storm.Client{Habit: cycle})
		defer loads[side].Stop()
	}
	fmt.Println("\n| After | Autovacuum alone: MiB | cycles a second | With --vacuum-catalogs: MiB | cycles a second |")
	before := [2]int64{loads[0].Statements(), loads[1].Statements()} // the first has had a head start
	for i := range readings {
		time.Sleep(*window / readings)
		fmt.Printf("| %s |", *window/readings*time.Duration(i+1))
		for side, admin := range admins {
			bytes := pgtest.Value[float64](admin,
				"select sum(pg_total_relation_size(oid))::float8 from pg_class where oid < 10000 and relkind = 'r'")
			statements := loads[side].Statements()
			fmt.Printf(" %.0f | %.0f |", bytes/(1<<20), float64(statements-before[side])/float64(len(cycle(0)))/(*window/readings).Seconds())
			before[side] = statements
		}
		fmt.Println()
	}
}
